package affinity

import (
	"context"
	"errors"
	"time"
)

// decidePin serves the modes Pinned and Learned. The functions that it calls
// take the shard locked, and release it.
func (p *Pool) decidePin(ctx context.Context, k *pick, now tick) (step, error) {
	s := p.pins.lock(k.Key)
	// Loaded under the lock, the view is no older than the one that placed the pin.
	confirmed, v := p.confirmed.Load(), p.view.Load()
	e, ok := s.live(k.Key, now)
	if !ok {
		return p.placePin(ctx, k, s, v, now)
	}
	if e.flags&pending != 0 {
		return k.awaitWrite(ctx, s, k.Key)
	}
	k.found(Ticket{Pod: e.pod, Placed: e.placed})
	if e.flags&handshake != 0 && !k.Handshake && !k.peeks {
		e.flags &^= handshake
		s.markDirty(k.Key, &e)
		s.entries[k.Key] = e
	}
	timeout := e.timeout(k.Timeout, k.Linger)
	m, cause := p.keeping(v, k, e.pod, now)
	if m != nil {
		k.unclosed = e.flags&unclosed != 0
		k.use(s, e, timeout, now)
		s.mu.Unlock()
		return k.choose(m, ReasonPinned)
	}

	cause = k.causeOf(e.pod, cause)
	next, err := p.onFailure(k, e.pod, e.placed, cause, v, confirmed)
	if errors.Is(err, ErrUnavailable) || next != done {
		k.use(s, e, timeout, now) // a session that keeps asking is not idle
		s.mu.Unlock()
		return next, err
	}
	if k.mustBlock(s, k.Key) {
		s.mu.Unlock()
		return awaitStore, nil
	}
	if err != nil && k.peeks {
		return k.stop(s, nil, "", err)
	}
	if err != nil {
		s.end(k.Key, e.placed, true, now)
		s.unlockClosing(k.Key, 0)
		p.announceEnd(ctx, endOf(k.Key, e.placed))
		p.report(k.Key, e.pod, "", cause)
		return done, err
	}
	if p.mustAsk(k) {
		return p.ask(ctx, k, s, k.Key)
	}
	if !k.hasTurn && p.needsTurn() {
		s.mu.Unlock()
		return awaitTurn, nil
	}
	if m, err = p.admitPin(v, k, now); err != nil {
		k.use(s, e, timeout, now)
		s.mu.Unlock()
		return done, err
	}
	if k.peeks {
		return k.stop(s, m, ReasonMoved, nil)
	}
	p.pins.extend(&e, timeout, now)
	if !p.movePin(ctx, s, k.Key, e, m, v, cause, 0, now) {
		return again, nil
	}
	return k.choose(m, ReasonMoved)
}

// awaitWrite releases the shard of a key that the store has yet to answer for.
func (k *pick) awaitWrite(ctx context.Context, s *shard, key Key) (step, error) {
	if !k.mayBlock {
		s.mu.Unlock()
		return awaitStore, nil
	}
	s.unlockAwaiting(ctx, key)
	return again, nil
}

func (p *Pool) placePin(ctx context.Context, k *pick, s *shard, v *view, now tick) (step, error) {
	if k.mustBlock(s, k.Key) {
		s.mu.Unlock()
		return awaitStore, nil
	}
	if p.mustAsk(k) {
		return p.ask(ctx, k, s, k.Key)
	}
	if k.Mode == Pinned && !k.hasTurn && p.needsTurn() {
		s.mu.Unlock()
		return awaitTurn, nil
	}
	if k.Mode == Pinned && k.reserve(s, now) {
		first := k
		if p.frozen.Load() != nil {
			first = nil
		}
		m, err := p.admitPin(v, k, now)
		if k.peeks {
			return k.stop(s, m, ReasonPlaced, err)
		}
		if err == nil {
			e := p.newPin(s, k.Key, m, k.Timeout, 0, now)
			k.unclosed = e.flags&unclosed != 0 || s.holds[k.Key] != nil
			if !p.commit(ctx, s, k.Key, e, m, v, 0, first) {
				return again, nil
			}
			p.placed(k.Key, m)
			return k.choose(m, ReasonPlaced)
		}
		p.pins.size.Add(-1)
		if !p.pins.stored || k.asked {
			s.mu.Unlock()
			return done, err
		}
	}
	if p.pins.stored && !k.asked { // another replica's pin may still be on its way here
		return p.ask(ctx, k, s, k.Key)
	}
	if k.Mode == Learned && p.Limited() && s.holds[k.Key] == nil { // the response may begin a new session
		s.mu.Unlock()
		return p.reservePlace(ctx, k, ReasonUnpinned, now)
	}
	return p.serveUnpinned(k, s, v, now)
}

// serveUnpinned follows the key's open connections, so that a room is not split.
// Else only the plain hash gives the same pod next time.
func (p *Pool) serveUnpinned(k *pick, s *shard, v *view, now tick) (_ step, err error) {
	m := k.to
	if h := s.holds[k.Key]; h != nil && m == nil {
		m, _ = v.serving(h.member.ID(), k.Failed)
	}
	if m == nil {
		m, err = v.choose(k.Key, Balance{}, k.Failed, now)
	}
	if err != nil || k.peeks {
		return k.stop(s, m, ReasonUnpinned, err)
	}
	s.unlockClosing(k.Key, m.ID())
	if k.Mode == Pinned {
		p.unpinned.Add(1)
	}
	return k.choose(m, ReasonUnpinned)
}

// newPin inserts a key that is reserved and counted on m.
func (p *Pool) newPin(s *shard, key Key, m *Member, timeout time.Duration, marks flags, now tick) entry {
	e := entry{pod: m.ID(), placed: s.firstPlaced(key), flags: marks &^ alias, life: p.lifeOf(m)}
	s.setAlias(&e, marks&alias != 0, now)
	p.pins.extend(&e, timeout, now)
	return s.insert(key, e)
}

// movePin is [Pool.moveEntry], and reports the move. marks is untold if no request
// is about to tell the pod.
func (p *Pool) movePin(ctx context.Context, s *shard, key Key, e entry, m *Member, v *view, cause Cause, marks flags, now tick) bool {
	e.flags = e.flags&^untold | marks
	_, ours := p.moveEntry(ctx, s, key, e, m, v, p.identities.name(e.pod), now)
	if ours {
		p.report(key, e.pod, m.Name(), cause)
	}
	return ours
}

// moveEntry points an entry at m, which already counts it. It returns the move's
// time, and whether the move stands and is this replica's.
func (p *Pool) moveEntry(ctx context.Context, s *shard, key Key, e entry, m *Member, v *view, from string, now tick) (placed int64, ours bool) {
	replaces := e.placed
	// After the pod's last stop too, or a clock that was set back would make it seem to restart for ever.
	s.repoint(&e, m.ID(), movedAfter(max(replaces, m.who.stopped.Load())), now)
	m.who.sessions[s.table.kind].Add(-1) // repoint has counted it too
	if e.life = p.lifeOf(m); e.life != 0 {
		p.origins.note(key, e.placed, from)
	}
	if s.establish(&e); s.table.stored {
		e.flags |= shared
	}
	s.entries[key] = e
	return e.placed, p.commit(ctx, s, key, e, m, v, replaces, nil)
}
