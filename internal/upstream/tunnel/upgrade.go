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
	"slices"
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

// An upgrader opens tunnels: bare SPDY, or SPDY within a WebSocket. Bare SPDY is
// quicker, because the API server only copies its bytes, but some proxies pass only WebSockets.
type upgrader struct {
	config func() *rest.Config
	// webSocketFirst follows what last worked, which saves a failed handshake for each tunnel.
	webSocketFirst atomic.Bool
}

// webSocketSetting is kubectl's: "false" forbids WebSockets, and "true" puts them first.
func webSocketSetting() string { return strings.ToLower(os.Getenv("KUBECTL_PORT_FORWARD_WEBSOCKETS")) }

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
	l, err := u.negotiate(ctx, config, target)
	if err != nil {
		return nil, err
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

// negotiate tries one protocol, and the other if that is refused. If both are, the
// error is SPDY's: a server refuses a WebSocket to a user who may only create pods/portforward.
func (u *upgrader) negotiate(ctx context.Context, config *rest.Config, target string) (*link, error) {
	order := []bool{false, true} // whether each attempt is a WebSocket
	switch setting := webSocketSetting(); {
	case setting == "false":
		order = order[:1]
	case setting == "true", u.webSocketFirst.Load():
		slices.Reverse(order)
	}
	var refusal error
	for _, webSocket := range order {
		upgrade := upgradeSPDY
		if webSocket {
			upgrade = upgradeWebSocket
		}
		l, connected, err := handshake(ctx, config, target, upgrade)
		switch {
		case err == nil:
			u.webSocketFirst.Store(webSocket)
			return l, nil
		case connected && errors.Is(err, errTimeout): // a proxy may leave an upgrade that it does not know unanswered
			u.webSocketFirst.Store(!webSocket)
			return nil, err
		case !connected, ctx.Err() != nil:
			return nil, err
		case webSocket:
		case apierrors.IsUnauthorized(err): // only SPDY shows this to a credential plugin, which then renews its token
			return nil, err
		default:
			refusal = err
		}
	}
	return nil, refusal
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
		return nil, socket != nil, context.Cause(ctx)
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
