package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/websocket"
)

const (
	protocol          = portforward.PortForwardProtocolV1Name
	webSocketProtocol = "SPDY/3.1+" + protocol
	protocolHeader    = "X-Stream-Protocol-Version"
	maxErrorBytes     = 4 << 10
)

// An upgrader opens tunnels: SPDY within a WebSocket where it can, else bare SPDY.
type upgrader struct {
	config func() *rest.Config
	// fellBack is when bare SPDY last worked after a WebSocket had not. It
	// saves a failed handshake for each tunnel, but not for ever.
	fellBack atomic.Pointer[time.Time]
}

func (u *upgrader) wantsWebSocket() bool {
	if strings.EqualFold(os.Getenv("KUBECTL_PORT_FORWARD_WEBSOCKETS"), "false") {
		return false
	}
	since := u.fellBack.Load()
	return since == nil || time.Since(*since) > time.Minute
}

func (u *upgrader) open(ctx context.Context, pod Pod) (*link, error) {
	for _, name := range []string{pod.Namespace, pod.Name} {
		if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
			return nil, fmt.Errorf("%q is not a pod's namespace/name", pod.Namespace+"/"+pod.Name)
		}
	}
	config := u.config()
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	target := server.JoinPath("/api/v1/namespaces", pod.Namespace, "pods", pod.Name, "portforward").String()

	began := time.Now()
	var l *link
	var refusal error
	if u.wantsWebSocket() {
		// A server that has WebSockets still refuses one to a user who may only
		// create pods/portforward. And only the second attempt shows a 401 to a
		// credential plugin, which then renews its token.
		var connected bool
		if l, connected, refusal = handshake(ctx, config, target, upgradeWebSocket); !connected && refusal != nil {
			return nil, refusal
		}
	}
	if l == nil {
		if l, _, err = handshake(ctx, config, target, upgradeSPDY); err != nil {
			return nil, err
		}
		if refusal != nil {
			u.fellBack.Store(&began)
		}
	}
	l.handshake = time.Since(began)
	l.reachable = func(ctx context.Context) bool {
		other, err := u.open(ctx, pod)
		if err == nil {
			other.kill(errRetired)
		}
		return err == nil || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsTooManyRequests(err)
	}
	return l, nil
}

type upgradeFunc func(ctx context.Context, config *rest.Config, target string) (io.ReadWriter, error)

// handshake runs an upgrade so that the context can end it, and reports whether
// it came as far as a socket.
func handshake(ctx context.Context, config *rest.Config, target string, upgrade upgradeFunc) (l *link, connected bool, err error) {
	var socket net.Conn
	keep := func() bool { return true }
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		keep()
		socket = info.Conn
		keep = context.AfterFunc(ctx, func() { closeSocket(info.Conn) })
	}})
	wire, err := upgrade(traced, config, target)
	if !keep() {
		return nil, false, context.Cause(ctx)
	}
	if err != nil {
		if socket != nil {
			closeSocket(socket)
		}
		return nil, socket != nil, err
	}
	return newLink(wire, socket), true, nil
}

// closeSocket never waits, as closing TLS does for a peer that has stopped reading.
func closeSocket(socket net.Conn) {
	if tls, ok := socket.(interface{ NetConn() net.Conn }); ok {
		socket = tls.NetConn()
	}
	_ = socket.Close()
}

func upgradeWebSocket(ctx context.Context, config *rest.Config, target string) (io.ReadWriter, error) {
	transport, holder, err := websocket.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	conn, err := websocket.Negotiate(transport, holder, request, webSocketProtocol)
	if err != nil {
		return nil, err
	}
	return portforward.NewTunnelingConnection("limpet", conn), nil
}

func upgradeSPDY(ctx context.Context, config *rest.Config, target string) (io.ReadWriter, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	base := &http.Transport{TLSClientConfig: tlsConfig, Proxy: config.Proxy, Protocols: new(http.Protocols)}
	base.Protocols.SetHTTP1(true)
	if base.Proxy == nil {
		base.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	defer base.CloseIdleConnections()
	transport, err := rest.HTTPWrappersForConfig(config, base)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}, protocolHeader: {protocol}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	wire, upgraded := response.Body.(io.ReadWriter)
	switch {
	case response.StatusCode != http.StatusSwitchingProtocols:
		err = statusError(response, request.URL)
	case !upgraded || response.Header.Get(protocolHeader) != protocol:
		err = errors.New("the server does not speak " + protocol)
	default:
		return wire, nil
	}
	_ = response.Body.Close()
	return nil, err
}

// statusError reads the API server's Status, or the plain text of a kubelet or a proxy.
func statusError(response *http.Response, target *url.URL) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil || status.Kind != "Status" {
		status = metav1.Status{
			Status:  metav1.StatusFailure,
			Code:    int32(response.StatusCode),
			Message: fmt.Sprintf("%s answered %s: %.200s", target.Host, response.Status, strings.TrimSpace(string(body))),
		}
	}
	return &apierrors.StatusError{ErrStatus: status}
}
