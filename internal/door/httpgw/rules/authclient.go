package rules

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/upstream"
	"limpet.dev/limpet/internal/upstream/connect"
)

const authDialTimeout = 5 * time.Second

// An authClient keeps the connections to auth services and mirrors. A pod's end with its member.
type authClient struct {
	conns upstream.Pool[authPeer]

	mu      sync.Mutex
	watched map[*affinity.Member]bool
}

// An authPeer is a pod's port or, without a member, a host.
type authPeer struct {
	member   *affinity.Member
	port     string
	host     string // with any port
	loopback bool
	protocol snapshot.BackendProtocol
	tls      snapshot.TLSID
}

func newAuthClient() *authClient { return &authClient{watched: map[*affinity.Member]bool{}} }

func (c *authClient) toHost(ctx context.Context, req *message.Request, auth *snapshot.ExternalAuth) (*http.Response, error) {
	p := authPeer{host: auth.Host, loopback: auth.Loopback}
	if auth.TLS != nil {
		p.protocol = snapshot.HTTP1TLS
	}
	return c.send(ctx, req, p, auth.TLS)
}

func (c *authClient) toPod(ctx context.Context, sub *Exchange) (*http.Response, error) {
	c.watch(sub.Member)
	return c.send(ctx, sub.req.Head, authPeer{member: sub.Member, port: sub.Port, protocol: sub.Protocol}, sub.TLS())
}

// watch has the member's connections closed when it ends.
func (c *authClient) watch(m *affinity.Member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.watched[m] {
		c.watched[m] = true
		context.AfterFunc(m.Context(), func() {
			c.mu.Lock()
			delete(c.watched, m)
			c.mu.Unlock()
			c.conns.CloseIdle(func(p authPeer) bool { return p.member == m })
		})
	}
}

func (c *authClient) send(ctx context.Context, req *message.Request, p authPeer, t *snapshot.ClientTLS) (*http.Response, error) {
	r := standardRequest(ctx, req, p.protocol.HasTLS())
	r.Close = LogsIn(req.Header) // or the service would take later requests for this user's
	return c.roundTrip(r, p, t)
}

// roundTrip asks once more if the connection ends without an answer, as one does that the
// service has just closed for being idle. Asking for a verdict changes nothing, but a
// POST or PATCH might.
func (c *authClient) roundTrip(r *http.Request, p authPeer, t *snapshot.ClientTLS) (*http.Response, error) {
	p.tls = t.ID()
	replayable := r.Method != http.MethodPost && r.Method != http.MethodPatch
	for resends := 0; ; resends++ {
		if r.GetBody != nil {
			r.Body, _ = r.GetBody()
		}
		answer, err := c.conns.RoundTrip(p, r, p.protocol, func(ctx context.Context) (net.Conn, error) { return p.dial(ctx, t) })
		_, undialled := errors.AsType[upstream.DialError](err)
		switch {
		case err == nil || undialled || r.Context().Err() != nil || resends == upstream.MaxResends:
			return answer, err
		case errors.Is(err, upstream.ErrUnprocessed):
		case replayable:
			replayable = false
			c.conns.CloseIdle(func(other authPeer) bool { return other == p })
		default:
			return nil, err
		}
	}
}

func (p authPeer) dial(ctx context.Context, t *snapshot.ClientTLS) (conn net.Conn, err error) {
	if p.member == nil {
		conn, err = connect.DialHost(ctx, p.address(), p.loopback, authDialTimeout)
	} else {
		conn, err = connect.Dial(ctx, p.member, p.port, authDialTimeout)
	}
	if err != nil || !p.protocol.HasTLS() {
		return conn, err
	}
	secure, err := upstream.Handshake(ctx, conn, t, p.protocol, 2*authDialTimeout)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

func (p authPeer) address() string {
	u, port := url.URL{Host: p.host}, "80"
	if u.Port() != "" {
		port = u.Port()
	} else if p.protocol.HasTLS() {
		port = "443"
	}
	return net.JoinHostPort(u.Hostname(), port)
}

func (c *authClient) closeIdle() { c.conns.CloseIdle(func(authPeer) bool { return true }) }

// standardRequest copies every byte: a transport may use them after it has returned.
func standardRequest(ctx context.Context, req *message.Request, useTLS bool) *http.Request {
	u := &url.URL{Scheme: "http", Host: "auth", RawPath: string(req.Path), RawQuery: strings.TrimPrefix(string(req.Query), "?")}
	if u.Path = string(text.AppendDecoded(nil, u.RawPath, text.Everything)); useTLS {
		u.Scheme = "https"
	}
	header := http.Header{}
	for _, f := range req.Header {
		header.Add(string(f.Name), string(f.Value))
	}
	if cookies := header.Values("Cookie"); len(cookies) > 1 {
		header.Set("Cookie", strings.Join(cookies, "; "))
	}
	if header["User-Agent"] == nil {
		header.Set("User-Agent", "") // else Go names itself
	}
	return (&http.Request{Method: string(req.Method), URL: u, Host: string(req.Host), Header: header}).WithContext(ctx)
}
