// Package stream is the stream door: it carries TCP connections, UDP flows and
// TLS that it does not end between clients and their pods.
package stream

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/limits/fairshare"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// DefaultFlowTimeout stands in for a zero [Options.FlowTimeout].
const DefaultFlowTimeout = 2 * time.Minute

// Options are a door's fixed settings. Only Pools is required.
type Options struct {
	Pools snapshot.Pools
	// Bind is the address to listen on; the zero value is all of them.
	Bind    netip.Addr
	Trusted clientaddr.Trusted
	Direct  clientaddr.Direct
	// ProxyProtocol makes trusted peers begin with a PROXY header.
	ProxyProtocol bool
	// MaxConnections and MaxFlows bound TCP and UDP. No pool gets all of either.
	// Zero is the door's share of the process's [budget.Budget].
	MaxConnections, MaxFlows int
	// FlowTimeout ends a UDP flow that has been silent both ways.
	FlowTimeout time.Duration
	// AccessLog, if set, gets a line of JSON for each connection and flow. It must not block.
	AccessLog io.Writer
	Log       *slog.Logger
	Metrics   prometheus.Registerer
}

// A Door serves a snapshot's streams and passthroughs.
type Door struct {
	opts    Options
	workers []*worker
	turn    atomic.Uint32
	meters  *meters
	doubts  *clientaddr.Reporter

	mu     sync.Mutex
	ports  map[portKey]*port
	closed bool
	hosts  atomic.Pointer[hostTable]

	// calls and flows are what a shutdown waits for. Flows enter once they are no longer brief.
	calls, flows  fairshare.Gate
	waitsForFlows atomic.Bool

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
}

// New returns a door without ports. End it with [Door.Shutdown].
func New(opts Options) *Door { return newDoor(opts, false) }

func newDoor(opts Options, portable bool) *Door {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	b := budget.Process()
	opts.MaxConnections = cmp.Or(opts.MaxConnections, b.StreamConnections)
	opts.MaxFlows = cmp.Or(opts.MaxFlows, b.Flows)
	opts.FlowTimeout = cmp.Or(opts.FlowTimeout, DefaultFlowTimeout)
	d := &Door{opts: opts, meters: newMeters(opts), ports: map[portKey]*port{}}
	d.doubts = clientaddr.NewReporter("stream", opts.Log, opts.Metrics)
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.startWorkers(portable)
	return d
}

// Apply opens and closes ports to match the snapshot. It returns a finding for
// those that it could not open, and tries them again at the next call. Open TCP
// connections go on as they were.
func (d *Door) Apply(s *snapshot.Snapshot) []finding.Finding {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	defer d.meters.dropUnused()
	d.hosts.Store(d.newHostTable(s.Passthroughs, s.Site.Hosts))
	return d.applyPorts(s.Streams)
}

// Shutdown stops accepting, and gives TCP connections until ctx ends. UDP is
// served for as long as they are, or longer after [Door.EndLongConnections]. It fails if it had to cut any.
func (d *Door) Shutdown(ctx context.Context) error {
	d.closePorts(affinity.TCP)
	err := d.calls.Drain(ctx)
	if d.waitsForFlows.Load() {
		err = cmp.Or(err, d.flows.Drain(ctx))
	}
	d.closePorts(affinity.UDP)
	d.cancel()
	_ = d.calls.Drain(context.Background())
	d.work.Wait()
	for _, w := range d.workers {
		w.Stop()
	}
	return err
}

func (d *Door) closePorts(protocol affinity.Protocol) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for key, p := range d.ports {
		if key.protocol == protocol {
			p.close()
			delete(d.ports, key)
		}
	}
}

// checkClient reports a session that goes by an address which may be a proxy's.
func (d *Door) checkClient(r *route, client netip.Addr, named bool) {
	if r.Policy.Has(snapshot.ClientIP) {
		clients := clientaddr.Clients{Trusted: d.opts.Trusted, Direct: d.opts.Direct}
		d.doubts.Report(clients.Judge(clientaddr.Source{Addr: client, Named: named}), client, r.Pool)
	}
}

// proxies reports whether the peer must name its client in a PROXY header.
func (d *Door) proxies(addr netip.Addr) bool {
	return d.opts.ProxyProtocol && d.opts.Trusted.Contains(addr)
}
