package stream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/upstream/connect"
)

const (
	dialTimeout   = 5 * time.Second
	headerTimeout = 5 * time.Second
	// acceptPause is how long a listener rests when the process is out of descriptors.
	acceptPause = 100 * time.Millisecond
)

// A call is one TCP connection, from its admission to its end.
type call struct {
	*route
	door          *Door
	client, local netip.AddrPort
	named         bool // by a PROXY header
	// serverName is set for a passthrough.
	serverName string
	// early is what has been read from the client and is owed to the pod.
	early   []byte
	request affinity.Request
	choice  affinity.Choice
	// dialErr is set if an engine has dialled the choice itself, in vain.
	dialErr error
	ended   bool
	binding
}

// admit returns nil if the connection is to be refused.
func (d *Door) admit(r *route, client netip.AddrPort) *call {
	if !d.calls.Enter() {
		return nil
	}
	if !r.enter() {
		d.calls.Leave()
		return nil
	}
	return &call{route: r, door: d, client: client}
}

// bind has cut called when the call must end for its session's or its pod's sake.
func (c *call) bind(cut func()) {
	c.door.checkClient(c.route, c.client.Addr(), c.named)
	c.binding.bind(c.pool, c.request, c.choice.Member, c.DrainTimeout, cut)
}

// preamble returns the first bytes for the pod. Call it once.
func (c *call) preamble() []byte {
	c.received.Add(float64(len(c.early)))
	early := c.early
	c.early = nil
	if c.proxyVersion == 0 {
		return early
	}
	return append(proxyHeader(c.proxyVersion, affinity.TCP, c.client, c.local), early...)
}

// end may be called again after a panic.
func (c *call) end() {
	if c.ended {
		return
	}
	c.ended = true
	defer c.door.calls.Leave()
	defer c.leave()
	c.release()
}

// serve takes an accepted connection to its pod. It blocks until the engine has both.
func (c *call) serve(conn net.Conn) {
	defer panics.Stream.Recover(func() { reset(conn); c.end() })
	c.local = clientaddr.AddrOf(conn.LocalAddr())
	if c.door.proxies(c.client.Addr()) && !c.readProxyHeader(conn) {
		reset(conn)
		c.end()
		return
	}
	c.connect(conn)
}

func (c *call) readProxyHeader(conn net.Conn) bool {
	defer context.AfterFunc(c.door.ctx, func() { _ = conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(headerTimeout))
	header, err := clientaddr.ReadProxy(conn)
	if err != nil {
		c.fail(badProxyHeader, fmt.Errorf("from %s: %w", c.client.Addr(), err))
		return false
	}
	if c.early = header.Rest; header.Client.IsValid() {
		c.client, c.local, c.named = header.Client, header.Local, true
	}
	return true
}

func (c *call) connect(conn net.Conn) {
	defer panics.Stream.Recover(func() { reset(conn); c.end() })
	_ = conn.SetDeadline(time.Time{})
	dial := c.dialSession
	if c.Pod != nil {
		dial = c.dialNamedPod
	}
	pod, err := dial(c.door.ctx)
	if err == nil {
		c.door.engine.relay(c, conn, pod)
		return
	}
	c.failPick(err)
	switch {
	case c.serverName == "":
		reset(conn)
	case errors.Is(err, errNoSuchPod):
		alert(conn, unrecognizedName)
	default:
		alert(conn, internalError)
	}
	c.end()
}

func (c *call) dialSession(ctx context.Context) (pod *net.TCPConn, err error) {
	c.request = c.Policy.ForClient(c.client.Addr())
	retry := connect.Retry{Pool: c.pool, Port: c.Port, Request: c.request}
	switch {
	case c.dialErr == nil:
		c.choice, err = c.pool.Pick(ctx, c.request)
	case len(c.choice.Member.Pod().Endpoints) == 1: // else its other addresses are still to be tried
		c.choice, err = retry.Next(ctx, c.choice, c.dialErr)
	}
	if err == nil {
		pod, c.choice, err = retry.Dial(ctx, c.choice, dialTimeout)
	}
	return pod, err
}

var errNoSuchPod = errors.New("the Service has no such pod")

func (c *call) dialNamedPod(ctx context.Context) (*net.TCPConn, error) {
	m, _ := c.Pod.Find(c.pool, c.serverName, "")
	if m == nil {
		return nil, fmt.Errorf("%.100q: %w", c.serverName, errNoSuchPod)
	}
	if m.Pod().State == affinity.NotReady {
		return nil, fmt.Errorf("pod %s is not ready", m.Name())
	}
	c.request, c.choice = affinity.Request{Mode: affinity.Keyless}, affinity.Choice{Member: m}
	return connect.Dial(ctx, m, c.Port, dialTimeout)
}

// reset closes a connection so that its peer cannot take that for the end of the data.
func reset(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
