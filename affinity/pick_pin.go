package affinity

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// decidePin serves the modes Pinned and Learned. The functions that it calls
// take the shard locked, and release it.
func (p *Pool) decidePin(ctx context.Context, k *pick, now tick) (Choice, step, error) {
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
	m, cause := p.keeping(v, k, e.pod, now)
	if m != nil {
		s.touch(k.Key, e, k.Timeout, now)
		s.mu.Unlock()
		return Choice{Member: m, Reason: ReasonPinned}, done, nil
	}

	next, err := p.onFailure(k, e.pod, e.placed, cause, v, confirmed)
	if errors.Is(err, ErrUnavailable) || next != done {
		s.touch(k.Key, e, k.Timeout, now) // a session that keeps asking is not idle
		s.mu.Unlock()
		return Choice{}, next, err
	}
	if p.pins.stored && !k.mayBlock {
		s.mu.Unlock()
		return Choice{}, awaitStore, nil
	}
	if err != nil {
		// If the store is away its copy outlives ours, and is lost once more later.
		// The peers' copies must go now, or the next request would be given one.
		if p.deleteStored(ctx, s, k.Key, e) != nil {
			p.offerToPeers(context.WithoutCancel(ctx), Pin{Key: k.Key, Placed: time.UnixMicro(e.placed)})
		}
		p.forget(k.Key, e.placed, true)
		p.report(k.Key, e.pod, "", cause)
		return Choice{}, done, err
	}
	if p.mustAsk(k) {
		return p.ask(ctx, k, s, k.Key)
	}
	if m, err = p.admitPin(v, k, now); err != nil {
		s.touch(k.Key, e, k.Timeout, now)
		s.mu.Unlock()
		return Choice{}, done, err
	}
	p.pins.extend(&e, k.Timeout, now)
	if !p.movePin(ctx, s, k.Key, e, m, v, cause, now) {
		return Choice{}, again, nil
	}
	return Choice{Member: m, Reason: ReasonMoved}, done, nil
}

// awaitWrite releases the shard of a key that the store has yet to answer for.
func (k *pick) awaitWrite(ctx context.Context, s *shard, key Key) (Choice, step, error) {
	if !k.mayBlock {
		s.mu.Unlock()
		return Choice{}, awaitStore, nil
	}
	s.unlockAwaiting(ctx, key)
	return Choice{}, again, nil
}

func (p *Pool) placePin(ctx context.Context, k *pick, s *shard, v *view, now tick) (Choice, step, error) {
	if p.pins.stored && !k.mayBlock {
		s.mu.Unlock()
		return Choice{}, awaitStore, nil
	}
	if p.mustAsk(k) {
		return p.ask(ctx, k, s, k.Key)
	}
	if k.Mode == Pinned && s.reserve(now) {
		first := k
		if p.frozen.Load() != nil {
			first = nil
		}
		m, err := p.admitPin(v, k, now)
		if err == nil {
			if !p.createPin(ctx, s, k.Key, m, v, k.Timeout, first, now) {
				return Choice{}, again, nil
			}
			return Choice{Member: m, Reason: ReasonPlaced}, done, nil
		}
		p.pins.size.Add(-1)
		if !p.pins.stored || k.asked {
			s.mu.Unlock()
			return Choice{}, done, err
		}
	}
	if p.pins.stored && !k.asked { // another replica's pin may still be on its way here
		return p.ask(ctx, k, s, k.Key)
	}
	return p.serveUnpinned(k, s, v, now)
}

// serveUnpinned follows the key's open connections, so that a room is not split.
// Else only the plain hash gives the same pod next time.
func (p *Pool) serveUnpinned(k *pick, s *shard, v *view, now tick) (_ Choice, _ step, err error) {
	var m *Member
	if h := s.holds[k.Key]; h != nil {
		m, _ = v.serving(h.member.ID(), k.Failed)
	}
	if m == nil {
		m, err = v.choose(k.Key, Balance{}, k.Failed, now)
	}
	if err != nil {
		s.mu.Unlock()
		return Choice{}, done, err
	}
	s.unlockClosing(k.Key, m.ID())
	if k.Mode == Pinned {
		p.unpinned.Add(1)
	}
	return Choice{Member: m, Reason: ReasonUnpinned}, done, nil
}

// createPin pins a key that is reserved and counted on m. It reports whether
// that pin stands.
func (p *Pool) createPin(ctx context.Context, s *shard, key Key, m *Member, v *view, timeout time.Duration, first *pick, now tick) bool {
	e := entry{pod: m.ID(), placed: firstPlaced()}
	p.pins.extend(&e, timeout, now)
	s.insert(key, e)
	return p.commit(ctx, s, key, e, m, v, 0, first)
}

// movePin is [Pool.moveEntry], and reports the move.
func (p *Pool) movePin(ctx context.Context, s *shard, key Key, e entry, m *Member, v *view, cause Cause, now tick) bool {
	_, ours := p.moveEntry(ctx, s, key, e, m, v, now)
	if ours {
		p.report(key, e.pod, m.Name(), cause)
	}
	return ours
}

// moveEntry points an entry at m, which already counts it. It returns the move's
// time, and whether the move stands and is this replica's.
func (p *Pool) moveEntry(ctx context.Context, s *shard, key Key, e entry, m *Member, v *view, now tick) (placed int64, ours bool) {
	old := e
	p.identities.count(old.pod, s.table.kind, -1, now)
	e.pod, e.placed = m.ID(), movedAfter(old.placed)
	s.establish(&e)
	s.entries[key] = e
	return e.placed, p.commit(ctx, s, key, e, m, v, old.placed, nil)
}

// Learn pins a key that m has handed out, unless the key has a live pin to a
// pod that has not gone. It returns once the pin is in the store, so call it before
// the response is released. It reports whether the key is now pinned to m.
func (p *Pool) Learn(ctx context.Context, key Key, m *Member, timeout time.Duration) bool {
	timeout = cmp.Or(timeout, DefaultTimeout)
	for ctx.Err() == nil {
		now := p.clock.now()
		s := p.pins.lock(key)
		switch e, ok := s.live(key, now); {
		case ok && e.flags&pending != 0:
			s.unlockAwaiting(ctx, key)
		case ok && e.pod != m.ID() && p.hasGone(e):
			p.pins.extend(&e, timeout, now)
			p.identities.count(m.ID(), pinTable, 1, now)
			if p.movePin(ctx, s, key, e, m, p.view.Load(), CauseGone, now) {
				return true
			}
		case ok:
			s.mu.Unlock()
			return e.pod == m.ID()
		case s.reserve(now):
			p.identities.count(m.ID(), pinTable, 1, now)
			if p.createPin(ctx, s, key, m, p.view.Load(), timeout, nil, now) {
				return true
			}
		default:
			s.mu.Unlock()
			p.unpinned.Add(1)
			return false
		}
	}
	return false
}

func (p *Pool) hasGone(e entry) bool {
	confirmed, v := p.confirmed.Load(), p.view.Load()
	return v.byID[e.pod].member == nil && !p.identities.behind(e.pod, e.placed, max(v.version, confirmed))
}
