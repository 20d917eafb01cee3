package stream

import (
	"bytes"
	"container/list"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/datagram"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// A flowTable is the flows of one listening socket. They are all on its worker.
type flowTable struct {
	door   *Door
	port   *port
	bound  netip.AddrPort
	worker *worker
	socket eventloop.UDPServer
	flows  map[datagram.Path]*flow
	// brief has, from the oldest, the flows that are no more than a question and
	// an answer. They make room for new ones; the others never do.
	brief   list.List
	scratch []byte
}

func (t *flowTable) now() time.Duration { return t.worker.Now() }

// receive passes on datagrams from clients. It never waits.
func (t *flowTable) receive(packets []datagram.Packet) {
	now, next := t.now(), 0
	defer panics.Stream.Recover(func() { t.receive(packets[next:]) }) // it costs one datagram
	for _, p := range packets {
		next++
		f := t.flows[p.Path]
		if f != nil && !f.current() {
			f.end()
			f = nil
		}
		if f == nil || f.inbound != nil {
			if f, p.Data = t.flowFor(f, p); f == nil {
				continue
			}
		}
		f.used(now, 1)
		f.received.Add(float64(len(p.Data)))
		f.fromClient += int64(len(p.Data))
		f.send(p.Data)
	}
}

// flowFor returns the flow of a datagram that has none, or that comes from a
// proxy, and its payload. A proxy must name the client in a flow's first
// datagram, and may in the others.
func (t *flowTable) flowFor(f *flow, p datagram.Packet) (*flow, []byte) {
	client, local := p.Peer, t.bound
	if p.Local.IsValid() {
		local = netip.AddrPortFrom(p.Local, t.bound.Port())
	}
	if !t.door.proxies(client.Addr()) {
		return t.start(p.Path, client, local, nil), p.Data
	}
	if f != nil {
		if payload, same := bytes.CutPrefix(p.Data, f.inbound); same || !bytes.HasPrefix(p.Data, []byte(clientaddr.V2Start)) {
			return f, payload
		}
	}
	header, err := clientaddr.ParseProxy(p.Data)
	if err == nil && !bytes.HasPrefix(p.Data, []byte(clientaddr.V2Start)) {
		err = errors.New("UDP needs version 2 of the PROXY header")
	}
	if err != nil {
		t.port.route.Load().fail(badProxyHeader, fmt.Errorf("from %s: %w", client.Addr(), err))
		return nil, nil
	}
	size := len(p.Data) - len(header.Rest)
	if header.Client.IsValid() {
		client, local = header.Client, header.Local
	}
	if f != nil && f.client == client {
		return f, p.Data[size:]
	}
	if f != nil { // the proxy has given its port to another client
		f.end()
	}
	return t.start(p.Path, client, local, bytes.Clone(p.Data[:size])), p.Data[size:]
}

// start returns nil if there can be no flow.
func (t *flowTable) start(path datagram.Path, client, local netip.AddrPort, inbound []byte) *flow {
	from := t.port.route.Load()
	r := from
	if r.backends != nil {
		r = r.choose(client.Addr(), nil)
	}
	if err := r.refusal(); err != nil {
		from.fail(closedHost, err)
		return nil
	}
	if t.worker.endsFlows() {
		r.errors[dropped].Inc()
		return nil
	}
	if oldest := t.brief.Front(); oldest != nil && r.share.Crowded() {
		oldest.Value.(*flow).end()
	}
	if !r.enter() {
		return nil
	}
	t.door.checkClient(r, client.Addr(), inbound != nil)
	f := &flow{
		route: r, table: t, path: path, client: client, request: r.Policy.ForClient(client.Addr()),
		inbound: inbound, outbound: proxyHeader(r.proxyVersion, affinity.UDP, client, local), record: record{began: t.now()},
	}
	t.flows[path], f.brief = f, t.brief.PushBack(f)
	if f.begin(); f.ended {
		return nil
	}
	return f
}

// endStale ends the flows that the port's present route would not have opened.
func (t *flowTable) endStale() {
	r := t.port.route.Load()
	for _, f := range t.flows {
		if !f.sameWay(r) {
			f.end()
		}
	}
}

func (t *flowTable) endAll() {
	for _, f := range t.flows {
		f.end()
	}
}
