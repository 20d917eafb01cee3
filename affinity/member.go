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
	life context.Context
	end  context.CancelFunc

	suspectUntil atomic.Uint32 // a tick
	lastUsed     atomic.Uint32 // a tick
	connections  atomic.Int64
	probe        probe
}

func newMember(who *identity) *Member {
	m := &Member{who: who}
	m.life, m.end = context.WithCancel(context.Background())
	return m
}

// Name returns the pod's namespace/name.
func (m *Member) Name() string { return m.Pod().Name }

// ID returns the pod's ID.
func (m *Member) ID() PodID { return m.who.id }

// Pod returns the pod as last reported. The caller must not change it.
func (m *Member) Pod() *Pod { return m.pod.Load() }

// Context returns a context that is cancelled when the member ends.
func (m *Member) Context() context.Context { return m.life }

// Pins returns how many pins name the pod. With a shared store, that counts
// those of every replica.
func (m *Member) Pins() int { return int(m.who.sessions[pinTable].Load()) }

// Tickets returns how many sessions in mode [Carried] this process knows on the pod.
func (m *Member) Tickets() int { return int(m.who.sessions[ticketTable].Load()) }

// Sessions returns the sum of [Member.Pins] and [Member.Tickets].
func (m *Member) Sessions() int { return m.Pins() + m.Tickets() }

// Connections returns how many holds are open on the member.
func (m *Member) Connections() int { return int(m.connections.Load()) }

// LastUsed returns when this process last sent the member a session's request,
// or saw a held connection to it close. It is zero if neither has happened.
func (m *Member) LastUsed() time.Time {
	if t := tick(m.lastUsed.Load()); t != 0 {
		return m.who.clock.time(t)
	}
	return time.Time{}
}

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

// used reads before it writes, so that cores share the cache line between ticks.
func (m *Member) used(now tick) {
	if tick(m.lastUsed.Load()) != now {
		m.lastUsed.Store(uint32(now))
	}
}
