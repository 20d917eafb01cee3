// Package httpgw is the HTTP door: it owns the listening sockets, takes each
// connection through its handshakes, and hands it to a worker of package relay.
// What becomes of a request is for package rules to say.
package httpgw

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/door/httpgw/relay"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/limits/grace"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// The timeouts of [Options] that are left zero.
const (
	DefaultHeaderTimeout = 10 * time.Second
	DefaultIdleTimeout   = 75 * time.Second
	DefaultStallTimeout  = 60 * time.Second
)

// DefaultBodyLimit stands in for a zero [Options.BodyLimit].
const DefaultBodyLimit = 4 << 30

// Options are what stays the same from one snapshot to the next. Only Rules is required.
type Options struct {
	Rules   *rules.Rules
	Trusted clientaddr.Trusted
	// ProxyHTTP and ProxyHTTPS make trusted peers of [Door.Serve] begin with a PROXY header.
	ProxyHTTP, ProxyHTTPS bool
	// Intercept may take a connection to [Door.Serve] before its TLS handshake. It
	// is given what has been read, and if it does not take it, returns all that has.
	Intercept func(conn net.Conn, read []byte, client, local netip.AddrPort) (rest []byte, taken bool)

	// MaxConnections bounds the clients. By default it is what descriptors and memory allow.
	MaxConnections int
	// HeaderTimeout bounds the handshakes and a request's head, IdleTimeout the time
	// between requests, and StallTimeout a client's pause in sending a body or in
	// reading.
	HeaderTimeout, IdleTimeout, StallTimeout time.Duration
	// BodyDir takes the buffered request bodies that outgrow memory, up to BodyLimit bytes
	// in all. By default it is the system's temporary directory.
	BodyDir   string
	BodyLimit int64

	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// A Door serves HTTP on any number of listeners.
type Door struct {
	opts    Options
	limits  limits
	slots   *connlimit.Table
	shares  *relay.Shares
	workers []*relay.Worker
	turn    atomic.Uint32
	refused *prometheus.CounterVec
	// refusing bounds the connections that are being told that the door is full.
	refusing chan struct{}

	main    *site // of Serve
	applied *snapshot.Snapshot

	mu        sync.Mutex
	listeners []*listener // of Serve
	extra     map[netip.AddrPort]*listener
	closing   bool
	tasks     sync.WaitGroup
	stop      sync.Once
}

// New starts a door's workers, one for each processor. [Door.Shutdown] stops them.
func New(opts Options) *Door {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	workers := runtime.GOMAXPROCS(0)
	limits := limitsFor(opts, budget.Process(), workers)
	d := &Door{
		opts: opts, limits: limits, refusing: make(chan struct{}, maxRefusing),
		slots: connlimit.New(limits.connections), shares: relay.NewShares(limits.connections, limits.streams),
		main:  newSite(opts.Rules, &snapshot.Site{}),
		extra: map[netip.AddrPort]*listener{},
	}
	for range workers {
		d.workers = append(d.workers, relay.Start(limits.worker, d.shares, d.admitHTTP2))
	}
	d.registerMetrics()
	return d
}

// Apply serves a snapshot from the next request on, and opens and closes its
// listeners. It reports those that it cannot open, and tries them again next time.
func (d *Door) Apply(s *snapshot.Snapshot) []finding.Finding {
	changed := s != d.applied
	if changed {
		d.main.router.Store(d.main.router.Load().Next(&s.Site))
		d.shares.Divided.Store(servesSeveralPools(s))
	}
	findings := d.applyListeners(s.Listeners, changed)
	d.applied = s // only now, so that after a panic the same snapshot is applied in full
	routers := d.routers()
	d.opts.Rules.Retain(routers...)
	return append(findings, brokenRules(routers)...)
}

func (d *Door) routers() []*rules.Router {
	d.mu.Lock()
	defer d.mu.Unlock()
	routers := []*rules.Router{d.main.router.Load()}
	for _, l := range d.extra {
		routers = append(routers, l.site.router.Load())
	}
	return routers
}

// IOPath names how the workers do their I/O. They differ only if the kernel refused some of them.
func (d *Door) IOPath() string {
	var paths []string
	for _, w := range d.workers {
		paths = append(paths, w.IOPath())
	}
	return strings.Join(slices.Compact(paths), ",")
}

// Serve accepts connections until [Door.Shutdown], and then returns nil. It closes l.
func (d *Door) Serve(l net.Listener, tls bool) error {
	defer l.Close()
	e := &listener{Listener: l, site: d.main, tls: tls, proxied: d.opts.ProxyHTTP}
	if tls {
		e.proxied, e.intercept = d.opts.ProxyHTTPS, d.opts.Intercept != nil
	}
	d.mu.Lock()
	if d.closing {
		d.mu.Unlock()
		return nil
	}
	d.listeners = append(d.listeners, e)
	d.tasks.Add(1)
	wait := d.start(e)
	d.mu.Unlock()
	defer d.tasks.Done()
	return wait()
}

// EndLongConnections makes the [Door.Shutdown] that follows end tunnels, event streams and
// gRPC streams, each at its own moment of the window and as gently as its protocol allows.
func (d *Door) EndLongConnections(window grace.Window) {
	for _, w := range d.workers {
		w.EndLongConnections(window)
	}
}

// closeIdleEvery is how often closing listeners look for connections that have become idle.
const closeIdleEvery = 20 * time.Millisecond

// Shutdown stops accepting, closes idle connections and lets requests finish. When
// ctx ends it closes those that are left, and returns ctx's error.
func (d *Door) Shutdown(ctx context.Context) error {
	d.mu.Lock()
	if !d.closing {
		d.closing = true
		for _, l := range slices.AppendSeq(d.listeners, maps.Values(d.extra)) {
			l.close()
		}
	}
	d.mu.Unlock()

	var err error
	for d.slots.Dismiss(err != nil, eventloop.Now()) > 0 {
		err = ctx.Err()
		time.Sleep(closeIdleEvery)
	}
	d.stop.Do(func() {
		d.tasks.Wait()
		d.slots.Dismiss(true, eventloop.Now()) // those accepted at the last moment
		for _, w := range d.workers {
			w.Stop()
		}
	})
	return err
}

func (d *Door) nextWorker() *relay.Worker { return d.workers[d.turn.Add(1)%uint32(len(d.workers))] }
