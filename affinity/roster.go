package affinity

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A replica that is behind leaves sessions alone for at most this long after
	// they were placed. Versions can run backwards (a restored or rebuilt
	// cluster), and sessions must not wait for ever on one that never comes.
	maxLag = 5 * time.Minute
	// Without versions, lag is only a guess, so the benefit of the doubt is short.
	maxUnversionedLag = 30 * time.Second
)

// An identity is what a pool knows of a pod's name, through all its lives and absences.
type identity struct {
	id       PodID
	clock    *clock
	sessions [2]atomic.Int64 // by tableKind

	// The rest is guarded by roster.mu.
	name    string // empty while only tickets name the pod
	members int    // lives in the pool now
	heard   bool   // whether it has ever been in the pool
	idle    tick   // when it last left the pool or lost a session
	version uint64 // the newest view in which a replica gave it a session
	vouched time.Time
}

// A roster holds the identities that are in the pool, have sessions, or had
// either within maxLag.
type roster struct {
	clock  *clock
	mu     sync.Mutex
	byID   map[PodID]*identity
	rested tick // no sweep before this
}

// locked returns the pod's identity, making it if needed.
func (r *roster) locked(id PodID, name string) *identity {
	who := r.byID[id]
	if who == nil {
		who = &identity{id: id, clock: r.clock, idle: r.clock.now()}
		r.byID[id] = who
	}
	if name != "" {
		who.name = name
	}
	return who
}

func (r *roster) join(name string) *identity {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := r.locked(IDOf(name), name)
	who.members++
	who.heard = true
	return who
}

func (r *roster) leave(who *identity) {
	r.mu.Lock()
	defer r.mu.Unlock()
	who.members--
	who.idle = r.clock.now()
}

func (r *roster) count(id PodID, kind tableKind, delta int64, now tick) {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := r.locked(id, "")
	who.sessions[kind].Add(delta)
	who.idle = now
}

// vouch notes that some replica saw the pod serve, at that time and in a view of that version.
func (r *roster) vouch(id PodID, name string, version uint64, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := r.locked(id, name)
	who.version = max(who.version, version)
	if at.After(who.vouched) {
		who.vouched = at
	}
}

// behind reports whether a pod that cannot serve in our view, of the given
// version, does serve in a newer one.
func (r *roster) behind(id PodID, version uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := r.byID[id]
	switch {
	case who == nil || who.vouched.IsZero():
		return false
	case who.version != 0 && version != 0:
		return who.version > version && time.Since(who.vouched) < maxLag
	default:
		// A pod that had its last session before we started has gone; it is not still to come.
		return !who.heard && who.vouched.After(r.clock.start) && time.Since(who.vouched) < maxUnversionedLag
	}
}

func (r *roster) describe(id PodID) (name string, version uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if who := r.byID[id]; who != nil {
		return who.name, who.version
	}
	return "", 0
}

func (r *roster) sweep(now tick) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now < r.rested {
		return
	}
	r.rested = now.add(maxLag / 5) // a pass visits every pod, and nothing waits for its result
	for id, who := range r.byID {
		unused := who.members == 0 && who.sessions[pinTable].Load() == 0 && who.sessions[ticketTable].Load() == 0
		if unused && who.idle.add(maxLag) <= now {
			delete(r.byID, id)
		}
	}
}
