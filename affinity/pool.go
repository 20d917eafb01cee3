package affinity

import (
	"cmp"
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
	// Store, if set, has the last word on every pin.
	Store Store
	// OnMove, if set, is told of each move that this pool makes. It must not block.
	OnMove func(Move)
}

// A Pool is the pods behind one Service and the sessions on them. It is safe
// for concurrent use, and a pick never waits for an update.
type Pool struct {
	name    string
	opts    Options
	clock   clock
	roster  roster
	pins    table
	tickets table

	updating  sync.Mutex
	view      atomic.Pointer[view]
	confirmed atomic.Uint64
	balance   atomic.Pointer[Balance]
	turn      atomic.Uint64
	waiting   atomic.Int64
	unpinned  atomic.Uint64
	storeAway atomic.Bool
}

// NewPool returns a pool without pods. The name is the pool's in its [Store].
func NewPool(name string, opts Options) *Pool {
	opts.MaxPins = cmp.Or(opts.MaxPins, DefaultMaxPins)
	opts.MaxWaiting = cmp.Or(opts.MaxWaiting, DefaultMaxWaiting)
	p := &Pool{name: name, opts: opts, clock: clock{start: time.Now()}}
	p.roster = roster{clock: &p.clock, byID: map[PodID]*identity{}}
	p.pins = table{kind: pinTable, roster: &p.roster, stored: opts.Store != nil}
	p.tickets = table{kind: ticketTable, roster: &p.roster}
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
	old := p.view.Load()
	members, seats := make([]*Member, 0, len(pods)), make(map[PodID]seat, len(pods))
	for i := range pods {
		pod := &pods[i]
		id := IDOf(pod.Name)
		if _, twice := seats[id]; twice {
			continue
		}
		m := old.byID[id].member
		if m == nil || !m.Pod().sameLife(pod) {
			m = newMember(p.roster.join(pod.Name))
		}
		m.pod.Store(pod)
		members, seats[id] = append(members, m), seat{m, pod.State}
	}
	p.view.Store(newView(version, members, seats))
	close(old.stale)
	for _, m := range old.members {
		if seats[m.ID()].member != m {
			p.roster.leave(m.who)
			m.end()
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

// Sweep frees expired pins and renews those with open connections. Call it
// about once a second; it spaces out the passes over a large table by itself.
// Without it pins still expire and stay bounded, but are counted for longer.
func (p *Pool) Sweep() {
	now := p.clock.now()
	p.pins.sweep(now)
	p.tickets.sweep(now)
	p.roster.sweep(now)
}
