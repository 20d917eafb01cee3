package affinity

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"time"
)

// A Hold is a session's open connection. It counts as use of the session's pin,
// and is closed if the session moves, so that a room is never split.
type Hold struct {
	member          *Member
	table           *table // nil for a connection without a session
	key             Key
	timeout, linger time.Duration
	direct          bool
	pinned          bool // its session had a pin when it opened
	close           func()
	onFailure       OnFailure

	linked     bool // these are guarded by the shard's lock
	prev, next *Hold
}

// Hold registers a connection that was opened to m for r. If the session moves
// to another pod, or already has, closeConn is called once, from any goroutine
// and perhaps before Hold returns; it must not block. The caller must call
// [Hold.Release] when the connection ends, for whatever reason.
func (p *Pool) Hold(r Request, m *Member, closeConn func()) *Hold {
	h := &Hold{member: m, key: r.sessionKey(), timeout: cmp.Or(r.Timeout, DefaultTimeout), linger: r.Linger, close: closeConn, onFailure: r.waits()}
	m.connections.Add(1)
	if r.Mode == Direct {
		p.holdDirect(h)
	}
	if !r.hasSession() {
		return h
	}
	h.table = p.tableOf(h.key)
	now := p.clock.now()
	s := h.table.lock(h.key)
	e, ok := s.live(h.key, now)
	h.pinned = ok && h.table.kind == pinTable
	if s.link(h); ok && e.pod != m.ID() {
		s.beginClosing(h)
		s.mu.Unlock()
		closeConn()
		return h
	}
	if ok {
		if h.linger > 0 && e.flags&connected == 0 && r.mayEnd(e) {
			e.flags, e.expires = e.flags|connected, 0 // so that the touch shortens it
			s.nextSweep = min(s.nextSweep, now.add(h.linger))
		}
		s.touch(h.key, e, e.timeout(h.timeout, h.linger), now)
	}
	s.mu.Unlock()
	return h
}

// holdDirect counts a connection by a ticket of its own, which expires if this replica dies.
func (p *Pool) holdDirect(h *Hold) {
	binary.BigEndian.PutUint64(h.key[:], rand.Uint64())
	h.key, h.table, h.timeout, h.direct = h.key.ofTicket(), &p.tickets, unconfirmed, true
	s := h.table.lock(h.key)
	defer s.mu.Unlock()
	s.record(h.key, entry{}, false, Ticket{Pod: h.member.ID(), Placed: s.firstPlaced(h.key)}, h.timeout, false, p.clock.now())
	s.link(h)
}

// Release ends the hold, and starts the session's idle timeout. Call it once.
func (h *Hold) Release() {
	h.member.connections.Add(-1)
	if h.table == nil {
		return
	}
	now := h.member.who.clock.now()
	if h.member.used(now); !h.pinned {
		h.member.usedWithoutPin.advance(now)
	}
	s := h.table.lock(h.key)
	defer s.mu.Unlock()
	switch e, ok := s.entries[h.key]; {
	case ok && h.direct:
		s.discard(h.key, e, now)
	case ok && h.linked:
		s.touch(h.key, e, e.timeout(h.timeout, h.linger), now)
	}
	if h.linked {
		s.unlink(h)
	} else {
		s.endClosing(h)
	}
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
			s.table.share(&e)
			s.touch(key, e, max(e.timeout(h.timeout, h.linger), heldAtLeast), now)
		}
	}
}
