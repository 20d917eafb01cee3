// Package drain says what is left on a pod, and holds a terminating pod until
// its sessions have gone quiet.
package drain

import (
	"time"

	"limpet.dev/limpet/affinity"
)

// Gone is the state of a pod that no pool lists.
const Gone = "gone"

// A Load is what a pod carries.
type Load struct {
	Pod string `json:"pod"`
	// State is ready, draining, not-ready or gone.
	State string `json:"state"`
	// Sessions is the sum of Pins and Cookies, less the Aliases: pins that are further names of a session.
	Sessions    int `json:"sessions"`
	Pins        int `json:"pins"`
	Aliases     int `json:"aliases,omitempty"`
	Cookies     int `json:"cookies"`
	Connections int `json:"connections"`
	// IdleSeconds is the time since a session last used the pod, or -1 if none has.
	IdleSeconds float64 `json:"idleSeconds"`
	// Ended is set if the pod has been used, and only by sessions whose pins have all gone.
	Ended bool `json:"ended,omitempty"`
	// KnownSeconds is how far back that knowledge goes: the youngest replica's age.
	KnownSeconds int `json:"knownSeconds"`
	// Cordoned is set for a pod that drains only because its node is cordoned.
	Cordoned bool `json:"cordoned,omitempty"`
	// Refusing is set for a pod that is listed, but that a request has lately given up dialling.
	Refusing bool `json:"refusing,omitempty"`
	// HeldUntil is the cap of a held pod, and HeldSeconds the time left to it.
	HeldUntil   time.Time `json:"heldUntil,omitzero"`
	HeldSeconds int       `json:"heldSeconds,omitempty"`
}

var processStart = time.Now()

func unused(pod, state string) Load {
	return Load{Pod: pod, State: state, IdleSeconds: -1, KnownSeconds: int(time.Since(processStart).Seconds())}
}

// OfMember returns a pod's load in one pool.
func OfMember(m *affinity.Member) Load {
	l := unused(m.Name(), m.Pod().State.String())
	l.Pins, l.Cookies, l.Connections = m.Pins(), m.Tickets(), m.Connections()
	l.Refusing = m.Refusing()
	l.Aliases = min(m.Aliases(), l.Pins) // they are read at different moments
	l.Sessions = l.Pins - l.Aliases + l.Cookies
	if l.Cordoned, l.HeldUntil = m.Pod().Cordoned, m.Pod().Leave.From; !l.HeldUntil.IsZero() {
		l.HeldSeconds = int(max(time.Until(l.HeldUntil), 0).Seconds())
	}
	if used := m.LastUsed(); !used.IsZero() {
		l.IdleSeconds = max(time.Since(used), 0).Truncate(100 * time.Millisecond).Seconds()
		l.Ended = l.Pins == 0 && m.LastUsedWithoutPin().IsZero()
	}
	return l
}

// Of returns the load of the pod with that namespace/name, over all its pools.
func Of(pools []*affinity.Pool, pod string) Load {
	total, id := unused(pod, Gone), affinity.IDOf(pod)
	for _, pool := range pools {
		if m := pool.Member(id); m != nil {
			total = total.plus(OfMember(m))
		}
	}
	return total
}

// plus adds the pod's load in another pool.
func (l Load) plus(other Load) Load {
	l.Pins, l.Aliases, l.Cookies = l.Pins+other.Pins, l.Aliases+other.Aliases, l.Cookies+other.Cookies
	return l.with(other)
}

// uses keeps only when the pod was last used, as of a later time. A connection that was open is taken to have closed then.
func (l Load) uses(later time.Duration) Load {
	past := unused(l.Pod, Gone)
	if l.IdleSeconds >= 0 {
		if l.Connections > 0 {
			l.IdleSeconds = 0
		}
		past.IdleSeconds, past.Ended = l.IdleSeconds+later.Seconds(), l.Ended && l.Connections == 0
	}
	return past
}

// Merge adds another replica's view of the pod. Replicas see many of the same
// sessions, so the count is the least that it can be; it is zero only if all are.
func (l Load) Merge(other Load) Load {
	if other.Pins > l.Pins {
		l.Pins, l.Aliases = other.Pins, other.Aliases
	}
	l.Cookies = max(l.Cookies, other.Cookies)
	return l.with(other)
}

// with takes the state that admits more sessions, and the later use.
func (l Load) with(other Load) Load {
	l.Sessions = l.Pins - l.Aliases + l.Cookies
	l.Ended = l.Pins == 0 && (l.Ended || other.Ended) && !l.mayBeInUse() && !other.mayBeInUse()
	l.Connections += other.Connections
	l.KnownSeconds = min(l.KnownSeconds, other.KnownSeconds)
	l.Cordoned, l.Refusing = l.Cordoned || other.Cordoned, l.Refusing || other.Refusing
	if other.HeldUntil.After(l.HeldUntil) {
		l.HeldUntil, l.HeldSeconds = other.HeldUntil, other.HeldSeconds
	}
	if admits[other.State] > admits[l.State] {
		l.State = other.State
	}
	if other.IdleSeconds >= 0 && (l.IdleSeconds < 0 || other.IdleSeconds < l.IdleSeconds) {
		l.IdleSeconds = other.IdleSeconds
	}
	return l
}

func (l Load) mayBeInUse() bool { return l.IdleSeconds >= 0 && !l.Ended }

var admits = map[string]int{Gone: 0, affinity.NotReady.String(): 1, affinity.Draining.String(): 2, affinity.Ready.String(): 3}

// Empty reports whether the pod takes no new sessions and has none left or, if
// quiet is positive, none that may be live has used it for that long. A replica that has just
// started counts no cookie session yet, so its word is not taken for quiet,
// unless the pod could not serve one anyway.
func (l Load) Empty(quiet time.Duration) bool {
	if l.State == affinity.Ready.String() || l.Connections > 0 {
		return false
	}
	if quiet <= 0 || l.State == affinity.NotReady.String() && l.Sessions == 0 && l.IdleSeconds < 0 {
		return l.Sessions == 0 && l.Pins == 0
	}
	return float64(l.KnownSeconds) >= quiet.Seconds() && (!l.mayBeInUse() || l.IdleSeconds >= quiet.Seconds())
}
