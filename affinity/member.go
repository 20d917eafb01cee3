package affinity

import (
	"context"
	"sync/atomic"
	"time"
)

// suspicion is how long a pod that could not be reached is passed over for new sessions.
const suspicion = 5 * time.Second

// A Member is one life of a pod in a pool. It ends when the pod leaves the pool
// or returns with other addresses. Addresses are reused by strangers, so
// whatever is kept for a pod, such as idle connections, belongs to its Member.
type Member struct {
	who  *identity
	pod  atomic.Pointer[Pod]
	life atomic.Pointer[life] // nil until it is asked for: most pods of a cluster get no connection

	suspectUntil             atomic.Uint32 // a tick
	lastUsed, usedWithoutPin latest
	connections              atomic.Int32
	probe                    probe
}

type life struct {
	ctx context.Context
	end context.CancelFunc
}

func (m *Member) living() *life {
	if l := m.life.Load(); l != nil {
		return l
	}
	l := new(life)
	l.ctx, l.end = context.WithCancel(context.Background())
	m.life.CompareAndSwap(nil, l)
	return m.life.Load()
}

// Name returns the pod's namespace/name.
func (m *Member) Name() string { return m.Pod().Name }

// ID returns the pod's ID.
func (m *Member) ID() PodID { return m.who.id }

// Pod returns the pod as last reported. The caller must not change it.
func (m *Member) Pod() *Pod { return m.pod.Load() }

// Context returns a context that is cancelled when the member ends.
func (m *Member) Context() context.Context { return m.living().ctx }

// Pins returns how many pins name the pod. With a shared store, that counts
// those of every replica.
func (m *Member) Pins() int { return int(m.who.sessions[pinTable].Load()) }

// Tickets returns how many sessions without a pin the pod has: those in the modes
// [Carried], [Opening] and [Direct]. With a [SharedStore], that counts those of every replica.
func (m *Member) Tickets() int { return int(m.who.sessions[ticketTable].Load()) }

// Aliases returns how many of the pod's pins are only further names of a session.
func (m *Member) Aliases() int { return int(m.who.sessions[aliasCount].Load()) }

// Sessions returns the sum of [Member.Pins] and [Member.Tickets], less [Member.Aliases].
func (m *Member) Sessions() int { return m.who.total() }

// Connections returns how many holds are open on the member.
func (m *Member) Connections() int { return int(m.connections.Load()) }

// LastUsed returns when this process last sent the member a session's request,
// or saw a held connection to it close. It is zero if neither has happened.
func (m *Member) LastUsed() time.Time { return m.lastUsed.time(m.who.clock) }

// LastUsedWithoutPin is [Member.LastUsed] for the sessions that no pin shows, so
// that nothing says when they have ended.
func (m *Member) LastUsedWithoutPin() time.Time { return m.usedWithoutPin.time(m.who.clock) }

// Suspect passes the member over for new sessions for a few seconds, unless no
// other can take them. It moves no session: only [Request.Failed] does that.
func (m *Member) Suspect() { m.suspectUntil.Store(uint32(m.who.clock.now().add(suspicion))) }

// Reached ends the suspicion.
func (m *Member) Reached() {
	if m.suspectUntil.Load() != 0 {
		m.suspectUntil.Store(0)
	}
}

// Suspected reports whether [Member.Suspect] is in force.
func (m *Member) Suspected() bool { return m.suspectedAt(m.who.clock.now()) }

func (m *Member) suspectedAt(now tick) bool { return tick(m.suspectUntil.Load()) > now }

// Used notes a request to the member that no pick chose, for [Member.LastUsed].
func (m *Member) Used() {
	now := m.who.clock.now()
	m.used(now)
	m.usedWithoutPin.advance(now)
}

func (m *Member) used(now tick) { m.lastUsed.advance(now) }

// latest is the tick at which something last happened, or zero.
type latest struct{ atomic.Uint32 }

// advance reads before it writes, so that cores share the cache line between ticks.
func (l *latest) advance(now tick) {
	if tick(l.Load()) != now {
		l.Store(uint32(now))
	}
}

func (l *latest) time(c *clock) time.Time {
	if t := tick(l.Load()); t != 0 {
		return c.time(t)
	}
	return time.Time{}
}
