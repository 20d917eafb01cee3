package relay

import (
	"context"
	"crypto/tls"
	"net/netip"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/fairshare"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/eventloop"
	"limpet.dev/limpet/internal/upstream"
	"limpet.dev/limpet/internal/upstream/connect"
)

// A pod is what one worker keeps for one member, and it ends with the member.
type pod struct {
	w       *Worker
	member  *affinity.Member
	share   *share
	ports   []*port
	active  []*exchange
	overdue *fairshare.Share
	endedAt time.Duration
	unwatch func() bool
}

func (w *Worker) podOf(m *affinity.Member, pool *affinity.Pool) *pod {
	p := w.pods[m]
	if p == nil {
		p = &pod{w: w, member: m, share: w.shares.join(pool), overdue: w.overdue.Share()}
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

// overloaded reports whether the pod has its share of overdue exchanges: as many as
// there is room left for. So pods that hang never fill the room, and a quarter of
// the connections are not part of it.
func (p *pod) overloaded() bool {
	return p.overdue.Exceeds(1)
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

// A port is the connections to one port of a pod, in one protocol and with one set of TLS settings.
type port struct {
	pod      *pod
	name     string
	protocol snapshot.BackendProtocol
	tls      *snapshot.ClientTLS
	addr     netip.AddrPort
	checked  *affinity.Pod // the report that addr is from
	usedAt   time.Duration
	retired  bool

	idle   []*podConn            // the last was used last
	logins map[*podConn]struct{} // idle too, but each is one client's
	muxes  []*podMux
}

func (p *pod) port(name string, protocol snapshot.BackendProtocol, settings *snapshot.ClientTLS, upgrade bool) *port {
	switch { // only HTTP/1.1 can switch protocols
	case upgrade && protocol == snapshot.H2C:
		protocol = snapshot.HTTP1
	case upgrade && protocol == snapshot.H2TLS:
		protocol = snapshot.HTTP1TLS
	}
	report, now := p.member.Pod(), p.w.loop.Now()
	for i, port := range p.ports {
		if port.name != name || port.protocol != protocol || port.tls != settings && port.tls.ID() != settings.ID() {
			continue
		}
		if port.usedAt = now; port.checked == report {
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
	// Each renewal of a certificate leaves a port behind.
	p.ports = slices.DeleteFunc(p.ports, func(old *port) bool {
		if now-old.usedAt > podIdleTimeout {
			old.retire()
		}
		return old.retired
	})
	addr, _ := report.Addr(name)
	added := &port{pod: p, name: name, protocol: protocol, tls: settings, addr: addr, checked: report, usedAt: now}
	p.ports = append(p.ports, added)
	return added
}

// retire closes each connection as soon as it is not in use.
func (p *port) retire() {
	p.retired = true
	p.closeIdle()
}

func (p *port) closeIdle() {
	idle := p.idle
	p.idle = nil
	for _, c := range idle {
		c.close()
	}
	for c := range p.logins {
		c.evict()
	}
	for _, c := range slices.Clone(p.muxes) {
		if len(c.streams) == 0 {
			c.close(errUnwanted)
		}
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

// speaksHTTP2 is false of a pod that was offered it with TLS, and named no protocol.
func (h handshaken) speaksHTTP2(protocol snapshot.BackendProtocol) bool {
	return protocol == snapshot.H2C || protocol == snapshot.H2TLS && h.secure.ConnectionState().NegotiatedProtocol == "h2"
}

// dial blocks. The timeout applies to the connection, and again to the handshake.
func (p *port) dial(ctx context.Context, timeout time.Duration) (handshaken, error) {
	tcp, err := connect.Dial(ctx, p.pod.member, p.name, timeout)
	if err != nil {
		return handshaken{}, err
	}
	h := handshaken{conn: &eventloop.Conn{Conn: tcp}}
	if !p.protocol.HasTLS() {
		return h, nil
	}
	if h.secure, err = upstream.Handshake(ctx, h.conn, p.tls, p.protocol, timeout); err != nil {
		_ = tcp.Close()
		return handshaken{}, err
	}
	return h, nil
}
