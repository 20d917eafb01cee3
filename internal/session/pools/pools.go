// Package pools owns a process's pools: it makes them, keeps them swept and
// flushed, and reports on them.
package pools

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/session/journal"
)

const (
	sweepEvery   = time.Second
	confirmEvery = 250 * time.Millisecond
	flushEvery   = 50 * time.Millisecond
	// A sweep takes every lock of the pins, so one that lasts this long has met a lock that a panic left.
	longestSweep = 20 * time.Second
)

// Options configure a [Registry].
type Options struct {
	// These are the [affinity.Options] of every pool.
	MaxPins, MaxWaiting int
	Store               affinity.Store
	Peers               affinity.Peers
	Accepts             func(context.Context, *affinity.Pod) bool
	// Memory, if positive, is the bytes that all pools' pins and tickets may take together.
	Memory int64
	// Journal gets its Store, Member and Log from the registry.
	Journal journal.Options
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// A Registry holds a pool for each Service, and for each Service that has gone
// but still has pins, in case it is applied again.
type Registry struct {
	opts     Options
	started  time.Time
	version  atomic.Uint64
	moves    *prometheus.CounterVec
	journal  *journal.Journal
	expiries affinity.Expiries

	mu     sync.RWMutex
	frozen bool
	share  int // the pins that each pool may have within Options.Memory
	byName map[string]*affinity.Pool
	named  map[string]bool  // true if a door uses the pool
	all    []*affinity.Pool // nil when stale
}

// New returns an empty registry.
func New(opts Options) *Registry {
	r := &Registry{opts: opts, started: time.Now(), byName: map[string]*affinity.Pool{}, moves: newMovesTotal(), share: opts.maxShare()}
	if opts.Memory > 0 && opts.MaxPins > max(r.share, affinity.DefaultMaxPins) {
		opts.Log.Warn("the memory limit keeps a pool below --max-pins; raise it in proportion", "max_pins", opts.MaxPins, "room_for", r.share)
	}
	r.journal = r.newJournal()
	opts.Metrics.MustRegister(r.moves, collector{r})
	return r
}

// Pool returns the named pool, making it if needed.
func (r *Registry) Pool(name string) *affinity.Pool {
	if pool := r.Find(name); pool != nil {
		return pool
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName[name] == nil {
		r.byName[name], r.all = affinity.NewPool(name, affinity.Options{
			MaxPins: r.opts.MaxPins, MaxWaiting: r.opts.MaxWaiting, Store: r.opts.Store, OnMove: r.moved,
			Peers: r.opts.Peers, Accepts: r.opts.Accepts, Returns: returns, Started: r.started,
		}), nil
		r.byName[name].Remember(&r.expiries)
		if r.frozen {
			r.byName[name].Freeze(nil)
		}
		if r.opts.Memory > 0 {
			r.byName[name].Tighten(r.share)
		}
	}
	return r.byName[name]
}

// Find returns the named pool, or nil.
func (r *Registry) Find(name string) *affinity.Pool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byName[name]
}

// All returns every pool, by name. The caller must not change the slice.
func (r *Registry) All() []*affinity.Pool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.all == nil {
		r.all = slices.SortedFunc(maps.Values(r.byName), func(a, b *affinity.Pool) int { return strings.Compare(a.Name(), b.Name()) })
	}
	return r.all
}

// InUse returns the pools that a door sends traffic to or that hold pins, by
// name. A cluster's other Services are of no interest in metrics or listings.
func (r *Registry) InUse() []*affinity.Pool {
	all := r.All()
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(all), func(p *affinity.Pool) bool { return !r.inUse(p) })
}

func (r *Registry) inUse(p *affinity.Pool) bool { return r.named[p.Name()] || p.Stats().Pins > 0 }

// Retain names the pools that must stay, with true for those that a door uses.
// The registry keeps the map.
func (r *Registry) Retain(named map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.named = named
}

// Confirm says that every pool is up to date at that version of the source.
func (r *Registry) Confirm(version uint64) { r.version.Store(version) }

// Run maintains the pools until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	tasks.Go(func() { every(ctx, sweepEvery, func() { panics.MustReturn(longestSweep, r.sweep) }) })
	tasks.Go(func() { r.journal.Run(ctx) })
	var confirmed uint64
	tasks.Go(func() {
		every(ctx, confirmEvery, func() {
			if version := r.version.Load(); version != confirmed {
				confirmed = version
				for _, pool := range r.All() {
					pool.Confirm(version)
				}
			}
		})
	})
	if r.opts.Store != nil {
		tasks.Go(func() { every(ctx, flushEvery, func() { r.Flush(ctx) }) })
	}
	tasks.Wait()
}

// Flush writes every pool's pending pins. The store reports its own failures,
// and what fails is kept for the next flush.
func (r *Registry) Flush(ctx context.Context) {
	for _, pool := range r.All() {
		_ = pool.Flush(ctx)
	}
}

func (r *Registry) sweep() {
	all := r.All()
	for _, pool := range all {
		pool.Sweep()
	}
	r.shareMemory(all)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pool := range all {
		if _, named := r.named[pool.Name()]; !named && r.named != nil && pool.Stats().Pins == 0 {
			pool.Update(nil) // its owner can no longer find it to end its members
			delete(r.byName, pool.Name())
			r.all = nil
			r.moves.DeletePartialMatch(prometheus.Labels{"pool": pool.Name()})
		}
	}
}

func every(ctx context.Context, interval time.Duration, task func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			task()
		case <-ctx.Done():
			return
		}
	}
}
