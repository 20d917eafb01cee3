package relay

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/connect"
	"limpet.dev/limpet/internal/door/httpgw/eventloop"
	"limpet.dev/limpet/internal/snapshot"
)

// A pod is what one worker keeps for one member, and it ends with the member.
type pod struct {
	w       *Worker
	member  *affinity.Member
	share   *share
	ports   []*port
	active  []*exchange
	overdue int
	endedAt time.Duration
	unwatch func() bool
}

func (w *Worker) podOf(m *affinity.Member, pool *affinity.Pool) *pod {
	p := w.pods[m]
	if p == nil {
		p = &pod{w: w, member: m, share: w.shares.join(pool)}
		p.unwatch = context.AfterFunc(m.Context(), func() { w.loop.Post(p.end) })
		w.pods[m] = p
	}
	return p
}

// end closes the idle connections, and starts the drain timeout of the others.
func (p *pod) end() {
	if p.endedAt != 0 {
		return
	}
	p.unwatch()
	p.share.leave()
	delete(p.w.pods, p.member)
	p.endedAt = p.w.loop.Now()
	for _, port := range p.ports {
		port.retire()
	}
	for _, x := range p.active {
		x.setTimer()
	}
}

// swamped reports whether the pod has its share of overdue exchanges: as many as
// there is room left for. So pods that hang never fill the room, and a quarter of
// the connections are not part of it.
func (p *pod) swamped() bool {
	return p.overdue > 0 && p.overdue >= p.w.limits.Connections*3/4-p.w.overdue
}

func (p *pod) add(x *exchange) {
	x.home, x.place = p, len(p.active)
	p.active = append(p.active, x)
	x.recount()
}

func (p *pod) remove(x *exchange) {
	last := len(p.active) - 1
	p.active[x.place], p.active[last].place = p.active[last], x.place
	p.active[last], p.active = nil, p.active[:last]
	x.home = nil
	x.recount()
}

// A port is the connections to one port of a pod, in one protocol.
type port struct {
	pod      *pod
	name     string
	protocol snapshot.BackendProtocol
	addr     netip.AddrPort
	checked  *affinity.Pod // the report that addr is from
	retired  bool

	idle []*podConn // the last was used last

	transport *http.Transport
	streams   int
	closeAll  context.CancelFunc
}

func (p *pod) port(name string, protocol snapshot.BackendProtocol, upgrade bool) *port {
	switch { // only HTTP/1.1 can switch protocols
	case upgrade && protocol == snapshot.H2C:
		protocol = snapshot.HTTP1
	case upgrade && protocol == snapshot.H2TLS:
		protocol = snapshot.HTTP1TLS
	}
	report := p.member.Pod()
	for i, port := range p.ports {
		if port.name != name || port.protocol != protocol {
			continue
		}
		if port.checked == report {
			return port
		}
		if addr, _ := report.Addr(name); addr == port.addr {
			port.checked = report
			return port
		}
		port.retire() // the Service's targetPort has changed
		p.ports = slices.Delete(p.ports, i, i+1)
		break
	}
	addr, _ := report.Addr(name)
	added := &port{pod: p, name: name, protocol: protocol, addr: addr, checked: report}
	p.ports = append(p.ports, added)
	return added
}

func (p *port) speaksHTTP2() bool { return p.protocol == snapshot.H2C || p.protocol == snapshot.H2TLS }

// retire closes each connection as soon as it is not in use.
func (p *port) retire() {
	p.retired = true
	p.closeIdle()
	if p.transport != nil && p.streams == 0 {
		p.closeAll()
	}
}

func (p *port) closeIdle() {
	idle := p.idle
	p.idle = nil
	for _, c := range idle {
		c.close()
	}
}

// makeRoomForDial keeps idle connections from using up the descriptors.
func (w *Worker) makeRoomForDial() {
	if w.podConns < w.limits.Connections {
		return
	}
	for _, p := range w.pods {
		for _, port := range p.ports {
			port.closeIdle()
		}
	}
}

// handshaken is a new connection to a pod. secure, if set, is the TLS over it.
type handshaken struct {
	conn   *eventloop.Conn
	secure *tls.Conn
}

// dial blocks. The timeout applies to the connection, and again to the handshake.
func (p *port) dial(ctx context.Context, timeout time.Duration) (handshaken, error) {
	tcp, err := connect.Dial(ctx, p.pod.member, p.name, timeout)
	if err != nil {
		return handshaken{}, err
	}
	h := handshaken{conn: &eventloop.Conn{Conn: tcp}}
	if p.protocol == snapshot.HTTP1 || p.protocol == snapshot.H2C {
		return h, nil
	}
	// Pods have no names that a certificate could be checked against.
	config := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"http/1.1"}}
	if p.protocol == snapshot.H2TLS {
		config.NextProtos = []string{"h2"}
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	h.secure = tls.Client(h.conn, config)
	if err := h.secure.HandshakeContext(ctx); err != nil {
		_ = tcp.Close()
		return handshaken{}, fmt.Errorf("TLS handshake with the pod: %w", err)
	}
	return h, nil
}
