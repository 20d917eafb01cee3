package affinity

import "time"

// refusalLasts is how long a failed dial says something about a pod that nobody dials again.
const refusalLasts = time.Minute

// Refused notes that a request has given up dialling the member. Unlike [Member.Suspect], it changes no pick.
func (m *Member) Refused() {
	if now, until := m.who.clock.now(), m.suspectUntil.Load(); tick(until) < now {
		m.suspectUntil.CompareAndSwap(until, uint32(now))
	}
}

// Refusing reports whether a request has given up dialling the member within about
// the last minute, and no dial has reached it since.
func (m *Member) Refusing() bool {
	until := tick(m.suspectUntil.Load())
	return until != 0 && until.add(refusalLasts) > m.who.clock.now()
}
