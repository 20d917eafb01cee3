package stream

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync/atomic"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/datagram"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// CodePortUnavailable is the finding for a port that could not be opened.
const CodePortUnavailable finding.Code = "port-unavailable"

type portKey struct {
	addr     netip.Addr // if it is not the door's own
	listen   uint16
	protocol affinity.Protocol
}

// A port is one stream's listening sockets.
type port struct {
	addr   netip.AddrPort
	route  atomic.Pointer[route]
	tables []*flowTable
	stops  []func()
}

func (p *port) close() {
	for _, stop := range p.stops {
		stop()
	}
}

func (d *Door) applyPorts(streams []snapshot.Stream) []finding.Finding {
	wanted := make(map[portKey]bool, len(streams))
	for _, s := range streams {
		wanted[portKey{s.Addr, s.Listen, s.Protocol}] = true
	}
	for key, p := range d.ports {
		if !wanted[key] {
			p.close()
			delete(d.ports, key)
			d.opts.Log.Info("closed", "door", "stream", "addr", p.addr, "protocol", key.protocol)
		}
	}
	failures := map[finding.Ref][]error{}
	for _, s := range streams {
		key, r := portKey{s.Addr, s.Listen, s.Protocol}, d.portRoute(&s)
		if p := d.ports[key]; p != nil {
			if old := p.route.Swap(r); !old.sameWay(r) {
				for _, t := range p.tables {
					t.worker.Post(t.endStale)
				}
			}
			continue
		}
		p, err := d.open(key, r)
		if err != nil {
			failures[s.Owner] = append(failures[s.Owner], fmt.Errorf("port %d/%s cannot be opened: %w", s.Listen, s.Protocol, err))
			continue
		}
		d.ports[key] = p
		d.opts.Log.Info("listening", "door", "stream", "addr", p.addr, "protocol", s.Protocol, "pool", s.Target.Pool)
	}
	var findings []finding.Finding
	for owner, errs := range failures {
		findings = append(findings, unavailable(owner, errs))
	}
	return finding.Sort(findings)
}

// unavailable makes one finding of an object's ports, which may be a whole range.
func unavailable(owner finding.Ref, errs []error) finding.Finding {
	f := finding.Finding{
		Code: CodePortUnavailable, Severity: finding.Error, Place: finding.Place{Object: owner}, Cause: errs[0].Error(),
		Fix: "choose another port, or stop what is using it; check that --stream-bind is an address of this machine",
	}
	if owner.Kind == "Service" {
		f.Field = "metadata.annotations[limpet.dev/listen]"
	}
	if len(errs) > 1 {
		f.Cause += fmt.Sprintf(" (nor can %d more)", len(errs)-1)
	}
	if errors.Is(errs[0], os.ErrPermission) {
		f.Fix = "listen on a port from 1024 up, as in 2000:80, or give Limpet CAP_NET_BIND_SERVICE"
	}
	return f
}

func (d *Door) open(key portKey, r *route) (*port, error) {
	p := &port{}
	p.route.Store(r)
	addr := netip.AddrPortFrom(cmp.Or(key.addr, d.opts.Bind), key.listen)
	switch key.protocol {
	case affinity.TCP:
		return p, d.openTCP(p, addr)
	case affinity.UDP:
		return p, d.openUDP(p, addr)
	default:
		return nil, errors.New("only TCP and UDP are carried")
	}
}

func (d *Door) openTCP(p *port, addr netip.AddrPort) error {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // its sockets lack options that the loop sets
	l, err := config.Listen(d.ctx, "tcp", net.TCPAddrFromAddrPort(addr).String())
	if err != nil {
		return err
	}
	p.addr = clientaddr.AddrOf(l.Addr())
	w := d.nextWorker()
	accepted := func(conn eventloop.Accepted) { d.accept(w, p, conn) }
	failed := func(err error) { p.route.Load().fail(overloaded, err) }
	var stop func()
	w.Do(func() { stop, err = w.Listen(l.(*net.TCPListener), accepted, failed) })
	p.stops = []func(){func() { w.Do(stop) }}
	return err
}

func (d *Door) openUDP(p *port, addr netip.AddrPort) error {
	sockets, err := datagram.Listen(addr)
	if err != nil {
		return err
	}
	p.addr = sockets[0].Addr()
	for _, s := range sockets {
		t := &flowTable{door: d, worker: d.nextWorker(), port: p, bound: s.Addr(), flows: map[datagram.Path]*flow{}}
		var serveErr error
		t.worker.Do(func() { t.socket, serveErr = t.worker.ServeUDP(s, t.receive) })
		stop := func() { t.worker.Do(func() { defer t.socket.Close(); t.endAll() }) }
		if err = errors.Join(err, serveErr); serveErr == nil {
			p.tables, p.stops = append(p.tables, t), append(p.stops, stop)
		}
	}
	if err != nil {
		p.close()
	}
	return err
}
