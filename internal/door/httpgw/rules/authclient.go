package rules

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/connect"
	"limpet.dev/limpet/internal/snapshot"
)

const authDialTimeout = 5 * time.Second

// An authClient keeps the connections to auth services. A pod's end with its member.
type authClient struct {
	mu         sync.Mutex
	transports map[authPeer]*http.Transport
}

// An authPeer is a pod's port or, without a member, any host.
type authPeer struct {
	member   *affinity.Member
	port     string
	protocol snapshot.BackendProtocol
	loopback bool
}

// A dialError is from before any byte was sent to a pod.
type dialError struct{ error }

func newAuthClient() *authClient { return &authClient{transports: map[authPeer]*http.Transport{}} }

func (c *authClient) toHost(loopback bool) *http.Transport {
	return c.transport(authPeer{loopback: loopback})
}

func (c *authClient) toPod(m *affinity.Member, port string, protocol snapshot.BackendProtocol) *http.Transport {
	return c.transport(authPeer{member: m, port: port, protocol: protocol})
}

func (c *authClient) transport(p authPeer) *http.Transport {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.transports[p]; t != nil {
		return t
	}
	t := &http.Transport{
		DialContext: p.dial,
		// Like ingress-nginx: auth services in a cluster rarely have a public certificate.
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
		TLSHandshakeTimeout:    2 * authDialTimeout,
		DisableCompression:     true,
		MaxIdleConns:           256,
		MaxIdleConnsPerHost:    64,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: 64 << 10,
		Protocols:              new(http.Protocols),
	}
	t.Protocols.SetHTTP1(p.protocol == snapshot.HTTP1 || p.protocol == snapshot.HTTP1TLS)
	t.Protocols.SetHTTP2(p.protocol == snapshot.H2TLS)
	t.Protocols.SetUnencryptedHTTP2(p.protocol == snapshot.H2C)
	c.transports[p] = t
	if p.member != nil {
		context.AfterFunc(p.member.Context(), func() {
			c.mu.Lock()
			delete(c.transports, p)
			c.mu.Unlock()
			t.CloseIdleConnections()
		})
	}
	return t
}

func (p authPeer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if p.member == nil {
		d := net.Dialer{Timeout: authDialTimeout, Control: p.permit}
		return d.DialContext(ctx, network, address)
	}
	conn, err := connect.Dial(ctx, p.member, p.port, authDialTimeout)
	if err != nil {
		return nil, dialError{err}
	}
	return conn, nil
}

// permit sees each address after its lookup, so no DNS answer gets around it.
func (p authPeer) permit(_, address string, _ syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil || connect.Forbidden(to.Addr()) || to.Addr().IsLoopback() && !p.loopback {
		return fmt.Errorf("an auth service may not be at %s", address)
	}
	return nil
}

func (c *authClient) closeIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.transports {
		t.CloseIdleConnections()
	}
}
