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
	// backlog is how soon a replica that has begun to catch up has done so.
	backlog = 2 * time.Second
)

// An identity is what a pool knows of a pod's name, through all its lives and absences.
type identity struct {
	id       PodID
	clock    *clock
	sessions [3]atomic.Int64 // by tableKind
	stopped  atomic.Int64    // when this replica last saw it stop serving, in Unix microseconds

	// The rest is guarded by identities.mu.
	name    string // empty while only tickets name the pod
	members int    // lives in the pool now
	idle    tick   // when it last left the pool or lost a session
	// version is the newest view in which a replica gave it a session, and servedAt is
	// when. They change together, so that a version from another history ages out.
	version  uint64
	servedAt int64
}

// total counts each of the pod's sessions once.
func (who *identity) total() int {
	return int(who.sessions[pinTable].Load() - who.sessions[aliasCount].Load() + who.sessions[ticketTable].Load())
}

// An identityTable holds the identities that are in the pool, have sessions, or had
// either within maxLag.
type identityTable struct {
	clock    *clock
	started  time.Time // see Options.Started
	expiries poolExpiries
	mu       sync.Mutex
	byID     map[PodID]*identity
	rested   tick // no sweep before this
}

// locked returns the pod's identity, making it if needed.
func (r *identityTable) locked(id PodID, name string) *identity {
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

func (r *identityTable) join(name string) *identity {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := r.locked(IDOf(name), name)
	who.members++
	return who
}

func (r *identityTable) leave(who *identity) {
	r.mu.Lock()
	defer r.mu.Unlock()
	who.members--
	who.idle = r.clock.now()
}

func (r *identityTable) count(id PodID, kind tableKind, delta int64, now tick) {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := r.locked(id, "")
	who.sessions[kind].Add(delta)
	who.idle = now
}

func age(unixMicro int64) time.Duration { return time.Since(time.UnixMicro(unixMicro)) }

// noteServing notes that some replica saw the pod serve, at that time and in a view of that version.
func (r *identityTable) noteServing(id PodID, name string, version uint64, at int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := r.locked(id, name)
	if at > who.servedAt && (version >= who.version || !r.recent(who.servedAt)) || version > who.version && r.recent(at) {
		who.version, who.servedAt = version, at
	}
}

// recent reports whether a view of that time can be newer than this replica's.
func (r *identityTable) recent(at int64) bool {
	return time.UnixMicro(at).After(r.started) && age(at) < maxLag
}

// behind reports whether a pod that cannot serve in our view, of the given
// version, does serve in a newer one. placed is that of the session that asks.
func (r *identityTable) behind(id PodID, placed int64, version uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	who := r.byID[id]
	switch {
	case who == nil || who.servedAt == 0:
		return false
	case who.version == 0 || version == 0:
		// Only a session that was placed after our last news of its pod shows that there is more.
		start := r.started
		if start.IsZero() {
			start = r.clock.start
		}
		const rounding = 1000 // a move's time is rounded up
		return placed > max(start.UnixMicro(), who.stopped.Load()+rounding) && age(placed) < maxUnversionedLag
	case who.stopped.Load() > who.servedAt:
		return who.version > version && r.recent(who.servedAt) && age(who.stopped.Load()) < backlog
	default:
		return who.version > version && r.recent(who.servedAt)
	}
}

func (r *identityTable) name(id PodID) string {
	name, _ := r.describe(id, 0, 0)
	return name
}

// describe returns the pod's name, and the version to record with a session that was
// placed then. A later session gets none above own, our view's, or a version from
// another history would live on in it.
func (r *identityTable) describe(id PodID, placed int64, own uint64) (name string, version uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch who := r.byID[id]; {
	case who == nil:
		return "", 0
	case placed > who.servedAt:
		return who.name, min(who.version, own)
	default:
		return who.name, who.version
	}
}

func (r *identityTable) sweep(now tick) {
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
