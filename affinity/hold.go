package affinity

import (
	"cmp"
	"time"
)

// A Hold is a session's open connection. It counts as use of the session's pin,
// and is closed if the session moves, so that a room is never split.
type Hold struct {
	member    *Member
	table     *table // nil for a connection without a session
	key       Key
	timeout   time.Duration
	close     func()
	onFailure OnFailure

	linked     bool // these three are guarded by the shard's lock
	prev, next *Hold
}

// Hold registers a connection that was opened to m for r. If the session moves
// to another pod, or already has, closeConn is called once, from any goroutine
// and perhaps before Hold returns; it must not block. The caller must call
// [Hold.Release] when the connection ends, for whatever reason.
func (p *Pool) Hold(r Request, m *Member, closeConn func()) *Hold {
	h := &Hold{member: m, key: r.Key, timeout: cmp.Or(r.Timeout, DefaultTimeout), close: closeConn, onFailure: r.waits()}
	m.connections.Add(1)
	if r.Mode == Keyless {
		return h
	}
	if r.Mode == Carried {
		h.key = r.Key.ofTicket()
	}
	h.table = p.tableOf(h.key)
	now := p.clock.now()
	s := h.table.lock(h.key)
	e, ok := s.live(h.key, now)
	if ok && e.pod != m.ID() {
		s.mu.Unlock()
		closeConn()
		return h
	}
	s.link(h)
	if ok {
		s.touch(h.key, e, h.timeout, now)
	}
	s.mu.Unlock()
	return h
}

// Release ends the hold, and starts the session's idle timeout. Call it once.
func (h *Hold) Release() {
	h.member.connections.Add(-1)
	if h.table == nil {
		return
	}
	now := h.member.who.clock.now()
	h.member.used(now)
	s := h.table.lock(h.key)
	defer s.mu.Unlock()
	if !h.linked {
		return
	}
	if e, ok := s.entries[h.key]; ok {
		s.touch(h.key, e, h.timeout, now)
	}
	s.unlink(h)
}

func (s *shard) link(h *Hold) {
	if s.holds == nil {
		s.holds = map[Key]*Hold{}
	}
	if h.next = s.holds[h.key]; h.next != nil {
		h.next.prev = h
	}
	s.holds[h.key], h.linked = h, true
}

func (s *shard) unlink(h *Hold) {
	switch {
	case h.prev != nil:
		h.prev.next = h.next
	case h.next != nil:
		s.holds[h.key] = h.next
	default:
		delete(s.holds, h.key)
	}
	if h.next != nil {
		h.next.prev = h.prev
	}
	h.prev, h.next, h.linked = nil, nil, false
}

// unlockClosing releases the shard, then closes the key's connections to any pod but its own.
func (s *shard) unlockClosing(key Key, pod PodID) {
	var strays []*Hold
	for h := s.holds[key]; h != nil; h = h.next {
		if h.member.ID() != pod {
			strays = append(strays, h)
		}
	}
	for _, h := range strays {
		s.unlink(h)
	}
	s.mu.Unlock()
	for _, h := range strays {
		h.close()
	}
}

// heldAtLeast covers the gap between two sweeps, however short a pin's timeout.
const heldAtLeast = 3 * time.Second

// renewHeld keeps held pins alive in the store and on other replicas, which
// cannot see this one's connections. That goes for tickets too: a client cannot
// be handed a fresh one over an open connection.
func (s *shard) renewHeld(now tick) {
	if !s.table.stored {
		return
	}
	for key, h := range s.holds {
		if e, ok := s.entries[key]; ok {
			if !s.table.stores(e) {
				e.flags, e.expires = e.flags|shared, 0 // so that the touch writes it
			}
			s.touch(key, e, max(h.timeout, heldAtLeast), now)
		}
	}
}
