package affinity

import (
	"context"
	"time"
)

const (
	// EndLasts is how long the end of a session is remembered, so that a replica
	// that missed it cannot write the pin back.
	EndLasts = 5 * time.Minute
	// maxEnded bounds the ends that a shard remembers. A shared store has them all.
	maxEnded = 1024
)

// A tombstone records that a key's sessions up to the one placed then have ended.
type tombstone struct {
	placed  int64
	expires tick
	dirty   bool // the store has yet to hear of it
}

// End ends the request's session at every replica, if m has it or is nil, and
// reports whether it did. Open connections stay. The key's next request begins a
// new session. If the store is away, [Pool.Flush] tells it later.
func (p *Pool) End(ctx context.Context, r Request, m *Member) bool {
	key := r.sessionKey()
	if p.shared != nil && r.hasSession() && !p.has(key) {
		_, _ = p.fetch(ctx, key) // another replica's pin may still be on its way here
	}
	end, ok := p.endHere(r, m)
	if ok {
		p.announceEnd(ctx, end)
		p.settle(ctx)
	}
	return ok
}

// EndLater is [Pool.End] for callers that must not block. Other replicas hear of
// it at the next [Pool.Flush].
func (p *Pool) EndLater(r Request, m *Member) bool {
	_, ok := p.endHere(r, m)
	return ok
}

func (p *Pool) endHere(r Request, m *Member) (end Pin, ok bool) {
	if !r.hasSession() {
		return Pin{}, false
	}
	key, now := r.sessionKey(), p.clock.now()
	s := p.tableOf(key).lock(key)
	defer s.mu.Unlock()
	e, ok := s.live(key, now)
	if !ok || !r.mayEnd(e) || m != nil && e.pod != m.ID() {
		return Pin{}, false
	}
	s.end(key, e.placed, true, now)
	return endOf(key, e.placed), true
}

func endOf(key Key, placed int64) Pin { return Pin{Key: key, Placed: time.UnixMicro(placed)} }

// announceEnd tells the store, or else the peers, who would hand the pin out again.
func (p *Pool) announceEnd(ctx context.Context, end Pin) {
	if ctx = context.WithoutCancel(ctx); p.storeEnd(ctx, end) != nil {
		p.offerToPeers(ctx, end)
	}
}

func (p *Pool) storeEnd(ctx context.Context, end Pin) (err error) {
	switch {
	case p.shared != nil:
		_, err = p.shared.Put(ctx, p.name, []Write{{Pin: end}})
	case p.opts.Store != nil:
		err = p.opts.Store.Delete(ctx, p.name, []Pin{end})
	}
	if err == nil {
		p.takeEnd(end, false)
	}
	return err
}

// takeEnd takes in an end, of which the store has heard unless dirty is set.
func (p *Pool) takeEnd(end Pin, dirty bool) {
	s := p.tableOf(end.Key).lock(end.Key)
	defer s.mu.Unlock()
	s.end(end.Key, end.Placed.UnixMicro(), dirty, p.clock.now())
}

// end removes the key's entry, unless that is of a later session, and leaves a
// tombstone. An entry whose write is under way is removed when that returns.
func (s *shard) end(key Key, placed int64, dirty bool, now tick) {
	switch e, ok := s.entries[key]; {
	case ok && e.placed > placed, s.ended[key].placed > placed:
		return
	case ok && e.flags&pending == 0:
		s.remove(key, e, now)
	}
	if s.ended == nil {
		s.ended = map[Key]tombstone{}
	}
	if _, known := s.ended[key]; !known && len(s.ended) >= maxEnded {
		s.dropTombstone()
	}
	t := tombstone{placed: placed, expires: now.add(EndLasts), dirty: dirty && s.table.stored}
	s.ended[key] = t
	s.nextSweep = min(s.nextSweep, t.expires)
	if t.dirty {
		s.dirtyEnds = true
		s.table.hasDirty.Store(true)
	}
}

// dropTombstone prefers one that the store has.
func (s *shard) dropTombstone() {
	var victim Key
	for key, t := range s.ended {
		if victim = key; !t.dirty {
			break
		}
	}
	delete(s.ended, victim)
}

// refuses reports whether a pin placed then is of a session that has ended. Whoever
// sent it has missed the end, so the store is told again.
func (s *shard) refuses(key Key, placed int64, now tick) bool {
	t, ok := s.ended[key]
	if ok = ok && placed <= t.placed; ok {
		s.end(key, t.placed, true, now)
	}
	return ok
}

// takeDirtyEnds returns the ends that the store has yet to hear of.
func (s *shard) takeDirtyEnds() (ends []Pin) {
	if !s.dirtyEnds {
		return nil
	}
	s.dirtyEnds = false
	for key, t := range s.ended {
		if t.dirty {
			ends, t.dirty = append(ends, endOf(key, t.placed)), false
			s.ended[key] = t
		}
	}
	return ends
}

func (s *shard) sweepEnds(now tick) {
	for key, t := range s.ended {
		if t.expires <= now && !t.dirty {
			delete(s.ended, key)
		} else {
			s.nextSweep = min(s.nextSweep, t.expires)
		}
	}
	if len(s.ended) == 0 {
		s.ended = nil
	}
}

// firstPlaced returns the time of a new session. One that follows an end is dated
// as a move, so that it outranks the ended pin wherever that lingers, and whatever
// the clocks of two replicas say.
func (s *shard) firstPlaced(key Key) int64 {
	if t, ok := s.ended[key]; ok {
		return movedAfter(t.placed)
	}
	return time.Now().UnixMicro() &^ 1
}
