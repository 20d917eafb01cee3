// Package connlimit bounds a server's connections. When it is full, a newcomer gets the
// place of one that does no work, so that floods and slow clients keep nobody out.
package connlimit

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Phase is what a connection is doing. Those of a lower phase lose their slots first.
type Phase uint8

// The phases.
const (
	Arriving Phase = iota // a handshake or a request's head is incomplete
	Leaving               // its last response is on the way out
	Stalled               // an exchange waits for the client to send or to read
	Idle                  // between requests
	Busy                  // never loses its slot
)

const phaseBits = 3

// StallPatience is how long a stalled client is safe.
const StallPatience = 2 * time.Second

// patience is how long each phase is safe.
var patience = [Busy]time.Duration{Arriving: 250 * time.Millisecond, Leaving: time.Second, Stalled: StallPatience, Idle: time.Second}

const (
	// A search looks at every slot, so it frees this share of them, and one that
	// finds none is not repeated at once.
	searchShare = 16
	searchPause = 50 * time.Millisecond
)

// A Table is the HTTP door's slots. It never closes a busy connection, and a request
// updates its slot without a lock. It is safe for concurrent use.
type Table struct {
	limit int

	mu         sync.Mutex
	slots      map[*Slot]struct{}
	taken      int // the weight of the slots whose connections have not been told to go
	nextSearch time.Duration
}

// A Slot is one connection's place.
type Slot struct {
	table *Table
	group *Group
	state atomic.Int64 // since<<phaseBits | phase

	evict   func(force bool) // these are guarded by the table's lock
	evicted bool
	told    bool // that its group closes
	weight  int
}

// A Group is connections that close together: those of one listener.
type Group struct{ closing atomic.Bool }

// Close marks the group, for [Table.Dismiss] and [Group.Closing].
func (g *Group) Close() { g.closing.Store(true) }

// Closing reports whether connections should end after their current request.
func (g *Group) Closing() bool { return g.closing.Load() }

// New returns a table of limit slots.
func New(limit int) *Table { return &Table{limit: limit, slots: map[*Slot]struct{}{}} }

// Len returns how many slots are taken.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.slots)
}

// Take returns a slot, or nil, and how many connections were shed for it. evict
// closes the connection: with force at once, else if it is between requests.
func (t *Table) Take(g *Group, now time.Duration, evict func(force bool)) (s *Slot, shed int) {
	t.mu.Lock()
	victims, ok := t.claim(1, now)
	if ok {
		s = &Slot{table: t, group: g, evict: evict, weight: 1}
		s.Enter(Arriving, now)
		t.slots[s] = struct{}{}
	}
	t.mu.Unlock()
	for _, evict := range victims {
		evict(true)
	}
	return s, len(victims)
}

// Weigh makes the connection count as n, if there is room, since it may need the memory of n.
func (s *Slot) Weigh(n int, now time.Duration) (ok bool, shed int) {
	var victims []func(bool)
	t := s.table
	t.mu.Lock()
	if _, present := t.slots[s]; present && !s.evicted {
		victims, ok = t.claim(n-s.weight, now)
		if ok && s.evicted { // the search chose this very slot
			t.taken, ok = t.taken-(n-s.weight), false
		} else if ok {
			s.weight = n
		}
	}
	t.mu.Unlock()
	for _, evict := range victims {
		evict(true)
	}
	return ok, len(victims)
}

func (t *Table) claim(weight int, now time.Duration) (victims []func(bool), ok bool) {
	if t.taken+weight > t.limit && now >= t.nextSearch {
		if victims = t.search(now); len(victims) == 0 {
			t.nextSearch = now + searchPause
		}
	}
	if ok = t.taken+weight <= t.limit; ok {
		t.taken += weight
	}
	return victims, ok
}

func (t *Table) search(now time.Duration) (victims []func(bool)) {
	type candidate struct {
		slot  *Slot
		phase Phase
		since time.Duration
	}
	var found []candidate
	for s := range t.slots {
		if phase, since := s.phase(); phase != Busy && now-since >= patience[phase] && !s.evicted {
			found = append(found, candidate{s, phase, since})
		}
	}
	slices.SortFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.phase, b.phase), cmp.Compare(a.since, b.since))
	})
	for _, c := range found[:min(len(found), t.limit/searchShare+1)] {
		if c.phase != found[0].phase {
			break
		}
		c.slot.evicted = true
		t.taken -= c.slot.weight
		victims = append(victims, c.slot.evict)
	}
	return victims
}

// arrivalGrace is how long a closing group waits for a request that has begun to arrive.
const arrivalGrace = 2 * time.Second

// Dismiss closes connections of closing groups: with force all, else those with no
// request. Those with one are told once, since HTTP/2 passes that on. It returns how many there were to begin with.
func (t *Table) Dismiss(force bool, now time.Duration) (open int) {
	var victims []func(bool)
	t.mu.Lock()
	for s := range t.slots {
		if !s.group.Closing() {
			continue
		}
		open++
		phase, since := s.phase()
		if force || phase == Idle || phase == Arriving && now-since > arrivalGrace || phase >= Stalled && !s.told {
			s.told = true
			victims = append(victims, s.evict)
		}
	}
	t.mu.Unlock()
	for _, evict := range victims {
		evict(force)
	}
	return open
}

// Enter notes that the connection has been in a phase since that time.
func (s *Slot) Enter(phase Phase, since time.Duration) {
	s.state.Store(int64(since)<<phaseBits | int64(phase))
}

// Renew restarts the patience of a connection whose client is still reading its last response.
// Only the goroutine that calls [Slot.Enter] may call it.
func (s *Slot) Renew(now time.Duration) {
	phase, _ := s.phase()
	s.Enter(phase, now)
}

func (s *Slot) phase() (Phase, time.Duration) {
	state := s.state.Load()
	return Phase(state & (1<<phaseBits - 1)), time.Duration(state >> phaseBits)
}

// Closing reports whether the slot's group is.
func (s *Slot) Closing() bool { return s.group.Closing() }

// OnEvict replaces the function that closes the connection.
func (s *Slot) OnEvict(evict func(force bool)) {
	s.table.mu.Lock()
	s.evict = evict
	evicted := s.evicted
	s.table.mu.Unlock()
	if evicted {
		evict(true)
	}
}

// Leave frees the slot. A second call does nothing.
func (s *Slot) Leave() {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, present := t.slots[s]; present && !s.evicted {
		t.taken -= s.weight
	}
	delete(t.slots, s)
}
