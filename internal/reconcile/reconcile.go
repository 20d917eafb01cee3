// Package reconcile applies a source's changes to a running process: an endpoint
// change swaps one pool, and any other that is used gives the doors a new snapshot.
package reconcile

import (
	"context"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/internal/compile"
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

// An Engine keeps the pools and the doors in step with the objects. One goroutine, that
// of [Engine.Run], makes every decision, so its state needs no lock.
type Engine struct {
	opts     Options
	source   objects.Source
	owners   *ownership.Keeper
	names    *resolver
	ready    chan struct{}
	once     sync.Once // closes ready
	reloads  prometheus.Counter
	findings atomic.Pointer[[]finding.Finding]
	current  atomic.Pointer[snapshot.Snapshot]

	// set has every change of pods that has been taken. The others wait in queue.
	set            objects.Set
	queue          queue
	started        bool // the first batch has been taken
	version        uint64
	sourceFindings []finding.Finding

	compiler *compile.Incremental
	result   *compile.Result
	// changed are the objects in set that compiler has yet to be told of.
	changed []finding.Ref
	// named is what the pools were last told to retain, and wanted what the source was last asked for.
	named  map[string]bool
	wanted []finding.Ref
	// reads are the objects that result was made from. It is nil if the last compile failed.
	reads *objects.Reads
	// maxReads bounds them, since only a compile of everything forgets any.
	maxReads int
	busy     time.Duration // spent on the latest snapshot
	// stale are the Services and Pod backends whose pools are out of date.
	stale map[finding.Ref]bool
	// edited are the Services that have changed since result. Their pools wait for
	// the next, since their slices may name ports that only it knows.
	edited map[finding.Ref]bool
	// aliases has, for the pool of each ExternalName Service, the name that its pods come from.
	aliases  map[string]string
	several  bool // replicas that share no pins
	problems problems
}

// New returns an engine that has no objects yet.
func New(source objects.Source, opts Options) *Engine {
	e := &Engine{
		opts: opts, source: source, owners: ownership.NewKeeper(opts.Owners, opts.Log), names: newResolver(), ready: make(chan struct{}),
		compiler: compile.NewIncremental(opts.Compile), stale: map[finding.Ref]bool{}, edited: map[finding.Ref]bool{}, aliases: map[string]string{},
		problems: problems{byPool: map[string][]finding.Finding{}},
	}
	e.findings.Store(new([]finding.Finding))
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
func (e *Engine) Run(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return e.source.Run(ctx) })
	tasks.Go(func() error { e.owners.Run(ctx); return nil })
	tasks.Go(func() error { e.names.run(ctx); return nil })

	retry := time.Tick(retryEvery)
	for ctx.Err() == nil {
		var due <-chan time.Time
		if !e.queue.empty() {
			due = time.After(time.Until(e.queue.due(false)))
		}
		select {
		case <-ctx.Done():
			return tasks.Wait()
		case <-e.source.Changed():
		case <-due:
		case <-e.owners.Changed():
			// Another replica may have given a host or port to another namespace than
			// this one did, as when two claims reached them in different orders.
			if e.owners.Overruled() {
				e.queue.force()
			}
		case answer := <-e.names.answers:
			e.resolved(answer)
		case <-retry:
			if len(e.problems.doors) > 0 {
				e.applyToDoors()
			}
		}
		e.step(ctx)
	}
	return tasks.Wait()
}

// step does all that is due.
func (e *Engine) step(ctx context.Context) {
	e.take()
	if !e.queue.empty() && !time.Now().Before(e.queue.due(len(e.stale) > 0)) {
		if e.updateRoutes(ctx); ctx.Err() != nil {
			return // Secrets that were on their way would show as missing
		}
	}
	e.updatePools()
	e.checkReplicas(false)
	if e.queue.empty() {
		e.problems.set(&e.problems.source, e.sourceFindings)
	}
	e.publish()
	if e.Snapshot() != nil {
		e.once.Do(func() {
			debug.FreeOSMemory() // the first list and compile leave as much garbage as they keep
			close(e.ready)
		})
	}
}

// take puts the source's changes of pods in the set, and the others in the queue.
func (e *Engine) take() {
	batch, ok := e.source.Take()
	if !ok {
		return
	}
	if !e.started {
		e.started = true
		e.queue.force()
	}
	now := time.Now()
	for _, change := range batch.Changes {
		if objects.OfPods(change.Ref.Kind) {
			e.changePods(change)
		} else {
			e.queue.add(change, now)
		}
	}
	e.version, e.sourceFindings = batch.Version, batch.Findings
}

// beside runs work whose time grows with the cluster, and keeps the pools up to
// date meanwhile. The work must not use the engine's state.
func (e *Engine) beside(work func()) {
	began, done := time.Now(), make(chan struct{})
	e.updatePools()
	go func() { defer close(done); work() }()
	e.followPods(done, nil)
	e.busy += time.Since(began)
}

// followPods keeps the pools up to date until either channel is closed.
func (e *Engine) followPods(done, abandoned <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-abandoned:
			return
		case <-e.source.Changed():
			e.take()
			e.updatePools()
		case answer := <-e.names.answers:
			e.resolved(answer)
		}
	}
}
