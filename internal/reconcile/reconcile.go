// Package reconcile applies a source's changes to a running process: an endpoint
// change swaps one pool, and any other gives the doors a new snapshot.
package reconcile

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/pools"
)

// retryEvery is how soon doors try again what they could not do, such as bind a port.
const retryEvery = 3 * time.Second

// Options configure an [Engine]. Its functions are called one at a time.
type Options struct {
	Compile  compile.Options
	Pools    *pools.Registry
	Unshared Unshared
	// Owners, if set, shares with other replicas who serves each host and port.
	Owners ownership.Store
	// Apply gives the doors a snapshot, and returns what they could not do.
	Apply func(*snapshot.Snapshot) []finding.Finding
	// Report, if set, is given the result and every finding when either changes.
	Report  func(*compile.Result, []finding.Finding)
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// An Engine keeps the pools and the doors in step with the objects.
type Engine struct {
	opts     Options
	owners   *ownership.Keeper
	ready    chan struct{}
	once     sync.Once // closes ready
	resolve  chan struct{}
	reloads  prometheus.Counter
	findings atomic.Pointer[[]finding.Finding]
	current  atomic.Pointer[snapshot.Snapshot]

	mu     sync.Mutex
	set    objects.Set
	result *compile.Result
	// edited are the Services that have changed since result. Their pools wait for
	// the next, since their slices may name ports that only it knows.
	edited map[finding.Ref]bool
	// aliases has, for the pool of each ExternalName Service, the name that its pods come from.
	aliases  map[string]string
	version  uint64
	complete bool
	several  bool // replicas that share no pins
	problems problems
}

// New returns an engine that has no objects yet.
func New(opts Options) *Engine {
	opts.Compile.Certificates = new(compile.CertificateCache)
	e := &Engine{opts: opts, ready: make(chan struct{}), resolve: make(chan struct{}, 1), edited: map[finding.Ref]bool{}}
	e.aliases, e.problems.byPool = map[string]string{}, map[string][]finding.Finding{}
	e.findings.Store(new([]finding.Finding))
	e.owners = ownership.NewKeeper(opts.Owners, opts.Log)
	e.register(opts.Metrics)
	return e
}

// Ready is closed once the doors have their first complete snapshot.
func (e *Engine) Ready() <-chan struct{} { return e.ready }

// Snapshot returns what the doors serve, or nil before [Engine.Ready].
func (e *Engine) Snapshot() *snapshot.Snapshot { return e.current.Load() }

// Findings returns every present problem. The caller must not change the slice.
func (e *Engine) Findings() []finding.Finding { return *e.findings.Load() }

// Run follows the source until ctx ends or the source fails.
func (e *Engine) Run(ctx context.Context, source objects.Source) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tasks.Go(func() { e.retryDoors(ctx) })
	tasks.Go(func() { e.followExternalNames(ctx) })
	tasks.Go(func() { e.owners.Run(ctx) })
	tasks.Go(func() { e.followOwners(ctx) })
	return source.Run(ctx, e.consume)
}

func (e *Engine) consume(batch objects.Batch) []finding.Ref {
	e.mu.Lock()
	defer e.mu.Unlock()
	routes := e.absorb(batch) || e.result == nil
	if routes {
		e.compile(batch)
	}
	if routes || !e.complete {
		// Until the Secrets that a result names are here, the doors keep the one before.
		if e.complete = e.result == nil || batch.Covers(e.result.Secrets); e.complete && e.result != nil {
			e.applyToDoors(batch)
			e.reloads.Inc()
		}
	}
	e.problems.set(&e.problems.source, batch.Findings)
	e.checkReplicas(routes)
	e.publish()
	e.noteReady()
	if e.result == nil {
		return nil
	}
	return e.result.Secrets
}

func (e *Engine) noteReady() {
	if e.Snapshot() != nil {
		e.once.Do(func() { close(e.ready) })
	}
}

// beside runs work whose time grows with the cluster, and keeps the pools up to
// date meanwhile. The work must not use the engine's state.
func (e *Engine) beside(batch objects.Batch, work func()) {
	if batch.Meanwhile == nil {
		work()
		return
	}
	done := make(chan struct{})
	go func() { defer close(done); work() }()
	for next := range batch.Meanwhile(done) {
		e.absorb(next)
	}
	<-done
}

// compile leaves every pool up to date, so that no route is served before its pods are known.
func (e *Engine) compile(batch objects.Batch) {
	var result *compile.Result
	set := e.set.WithoutPods()
	e.beside(batch, func() {
		options := e.opts.Compile
		options.Held = e.owners.Held()
		if result = compile.Isolated(set, options); result.Snapshot == nil {
			return
		}
		e.owners.Settled(result.Claims)
		e.opts.Pools.Retain(namedPools(result))
		for _, service := range result.Snapshot.Services {
			e.opts.Pools.Pool(service.Pool).SetBalance(service.Balance)
		}
	})
	if e.problems.set(&e.problems.routes, result.Findings); result.Snapshot == nil {
		if result = e.result; result == nil { // else the last routes stay, and their pools go on
			return
		}
	}

	s := stale{services: e.edited, podBackends: map[finding.Ref]bool{}}
	before := e.podBackends()
	e.result, e.edited, e.problems.changed = result, map[finding.Ref]bool{}, true
	for _, pod := range slices.Concat(before, result.PodBackends) {
		if hasRef(before, pod) != hasRef(result.PodBackends, pod) {
			s.podBackends[pod] = true
		}
	}
	e.updatePools(s)
	e.forgetUnusedNames()
	select {
	case e.resolve <- struct{}{}:
	default:
	}
}

func (e *Engine) applyToDoors(batch objects.Batch) {
	var findings []finding.Finding
	next := e.result.Snapshot
	e.beside(batch, func() {
		defer panics.Apply.Recover(func() {
			findings = []finding.Finding{panics.Finding(finding.Place{}, "a door may still have its last routes")}
		})
		findings = e.opts.Apply(next)
		e.current.Store(next)
	})
	e.problems.set(&e.problems.doors, findings)
}

func (e *Engine) retryDoors(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryEvery):
		}
		e.tryDoorsAgain()
	}
}

func (e *Engine) tryDoorsAgain() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.problems.doors) > 0 && e.complete {
		e.applyToDoors(objects.Batch{})
		e.publish()
		e.noteReady()
	}
}
