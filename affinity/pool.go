package affinity

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Defaults for the zero values of [Options] and [Request].
const (
	DefaultMaxPins    = 1_000_000
	DefaultMaxWaiting = 1024
	DefaultTimeout    = 3 * time.Hour
)

// Options are a pool's fixed settings. The zero value keeps pins in memory.
type Options struct {
	// MaxPins bounds the pool's pins, at no more than 150 bytes each, and
	// separately the tickets that it counts. If negative, nothing is pinned.
	MaxPins int
	// MaxWaiting bounds the requests that wait for a pod at one time.
	MaxWaiting int
	// Store, if set, has the last word on every pin. It may be a [SharedStore].
	Store Store
	// Peers, if set, stand in for a shared Store while it is away.
	Peers Peers
	// Accepts, if set, reports whether a pod that is not ready still takes
	// connections. While it does, its sessions wait for it, up to [ReadinessGrace].
	Accepts func(context.Context, *Pod) bool
	// Returns, if set, reports whether a pod of that name can come back once it has gone.
	Returns func(name string) bool
	// Started, if set, is a time before this replica first read its source. Its
	// views are no older than that, whatever version an earlier pin has.
	Started time.Time
	// OnMove, if set, is told of each move that this pool makes. It must not block.
	OnMove func(Move)
}

// A Pool is the pods behind one Service and the sessions on them. It is safe
// for concurrent use, and a pick never waits for an update.
type Pool struct {
	name       string
	opts       Options
	shared     SharedStore // nil unless opts.Store is one
	clock      clock
	identities identityTable
	pins       table
	tickets    table

	updating  sync.Mutex
	view      atomic.Pointer[view]
	confirmed atomic.Uint64
	balance   atomic.Pointer[Balance]
	turn      atomic.Uint64
	waiting   atomic.Int64
	unpinned  atomic.Uint64
	epochs    atomic.Bool
	frozen    atomic.Pointer[[]PodID]

	turns, settling rounds
	origins         origins
}

// NewPool returns a pool without pods. The name is the pool's in its [Store].
func NewPool(name string, opts Options) *Pool {
	opts.MaxPins = cmp.Or(opts.MaxPins, DefaultMaxPins)
	opts.MaxWaiting = cmp.Or(opts.MaxWaiting, DefaultMaxWaiting)
	p := &Pool{name: name, opts: opts, clock: clock{start: time.Now()}}
	p.identities = identityTable{clock: &p.clock, started: opts.Started, byID: map[PodID]*identity{}}
	if store, ok := opts.Store.(SharedStore); ok && store.Shared() {
		p.shared = store
		p.turns.running, p.settling.running = make(chan struct{}, 1), make(chan struct{}, 1)
	}
	for kind, t := range p.tables() {
		t.kind, t.identities = tableKind(kind), &p.identities
		t.stored, t.shared = opts.Store != nil, p.shared != nil
	}
	p.Tighten(opts.MaxPins)
	p.view.Store(newView(0, nil, nil))
	p.balance.Store(&Balance{})
	return p
}

// Name returns the pool's name.
func (p *Pool) Name() string { return p.name }

// Update replaces the pool's pods. Their order does not matter; of two with one
// name, the first counts. The pool keeps the slice.
func (p *Pool) Update(pods []Pod) { p.UpdateAt(0, pods) }

// UpdateAt is [Pool.Update] for replicas that follow one source with rising
// versions. By them, a replica that lags can tell a pod that it has not yet
// heard of from one that has gone, and leaves its sessions alone. Zero is no version.
func (p *Pool) UpdateAt(version uint64, pods []Pod) {
	p.updating.Lock()
	defer p.updating.Unlock()
	old, now := p.view.Load(), p.clock.elapsed()
	members, listings := make([]*Member, 0, len(pods)), make(map[PodID]listing, len(pods))
	for i := range pods {
		pod := &pods[i]
		id := IDOf(pod.Name)
		if _, twice := listings[id]; twice {
			continue
		}
		s := old.byID[id]
		if s.member == nil || !s.member.Pod().sameLife(pod) {
			s = listing{&Member{who: p.identities.join(pod.Name)}, pod.State, now}
		} else if s.state != pod.State {
			s.state, s.since = pod.State, now
			s.member.probe.refused.Store(false)
		}
		s.member.pod.Store(pod)
		members, listings[id] = append(members, s.member), s
	}
	v := newView(version, members, listings)
	if len(v.open) > 0 {
		if v.openSince = old.openSince; len(old.open) == 0 {
			v.openSince = now
		}
	}
	p.view.Store(v)
	for id, was := range old.byID {
		if was.state != NotReady && listings[id].state == NotReady {
			was.member.who.stopped.Store(time.Now().UnixMicro())
		}
	}
	if frozen := p.frozen.Load(); old.byID == nil && frozen != nil && len(*frozen) == 0 {
		p.Freeze(p.OpenAt(time.Now()))
	}
	close(old.stale)
	for _, m := range old.members {
		if listings[m.ID()].member != m {
			p.identities.leave(m.who)
			m.living().end()
		}
	}
}

// Tighten sets the pool's bound to n or [Options.MaxPins], whichever is less, so
// that pools can share a memory budget. Established pins stay, even above it.
func (p *Pool) Tighten(n int) {
	limit := int64(min(n, p.opts.MaxPins))
	p.pins.limit.Store(limit)
	p.tickets.limit.Store(limit)
}

// Confirm says that the pods last given still hold at a later version.
func (p *Pool) Confirm(version uint64) { p.confirmed.Store(version) }

// Members returns the pool's members, in every state, sorted by name. The
// caller must not change the slice.
func (p *Pool) Members() []*Member { return p.view.Load().members }

// Changed returns a channel that is closed at the next update.
func (p *Pool) Changed() <-chan struct{} { return p.view.Load().stale }

// Member returns the member with that ID, or nil.
func (p *Pool) Member(id PodID) *Member { return p.view.Load().byID[id].member }

// ByLabel returns the member with that name, given without its namespace, or
// else the only one with that hostname, or nil.
func (p *Pool) ByLabel(label string) *Member { return p.view.Load().labelled(label) }

// ByOrdinal returns the only member whose name ends in a dash and those digits, or nil.
func (p *Pool) ByOrdinal(digits string) *Member { return p.view.Load().numbered(digits) }

// Stats are a pool's figures at one moment.
type Stats struct {
	Pins    int
	Tickets int
	Waiting int
	// Evicted counts pins, used once, that made room for newer ones.
	Evicted uint64
	// Unpinned counts picks served by placement alone because the table was full.
	Unpinned uint64
}

// Stats returns the pool's figures.
func (p *Pool) Stats() Stats {
	return Stats{
		Pins:     int(p.pins.size.Load()),
		Tickets:  int(p.tickets.size.Load()),
		Waiting:  int(p.waiting.Load()),
		Evicted:  p.pins.evicted.Load(),
		Unpinned: p.unpinned.Load(),
	}
}

// Sweep frees expired pins, renews those with open connections, and carries out each [Leave]. Call it
// about once a second; it spaces out the passes over a large table by itself.
// Without it pins still expire and stay bounded, but are counted for longer.
func (p *Pool) Sweep() {
	now := p.clock.now()
	p.closeLeaving(now)
	p.pins.sweep(now)
	p.tickets.sweep(now)
	p.identities.sweep(now)
	p.sweepOrigins(now)
}
