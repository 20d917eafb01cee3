package affinity

import (
	"cmp"
	"context"
	"time"
)

// KeyOf returns the key under which the pool keeps a value that may be both named
// and learned. That is its [ValueKey], unless it is already pinned under its
// [LearnedKey], or is learned while some replica looks only there. If an earlier
// release has pinned it under both, each session keeps its own pod.
func (p *Pool) KeyOf(value []byte, learned bool) Key {
	key := ValueKey(value)
	if !learned && p.has(key) {
		return key
	}
	former := LearnedKey(value)
	if p.has(former) || learned && p.shared != nil && p.shared.Replicas().NeedLearnedKeys && !p.has(key) {
		return former
	}
	return key
}

// Learn pins a key that m has handed out, unless the key has a live pin to a
// pod that has not gone. It returns once the pin is in the store, so call it before
// the response is released. It reports whether the key is now pinned to m.
func (p *Pool) Learn(ctx context.Context, key Key, m *Member, timeout time.Duration) bool {
	return p.learn(ctx, Request{Mode: Keyless, Timeout: timeout}, key, m, 0)
}

// LearnFrom is [Pool.Learn] for the keys that m hands out in its response to r.
// They are names of r's session, which goes on counting once: under the first of
// them that is pinned to m. That key is returned.
func (p *Pool) LearnFrom(ctx context.Context, r Request, m *Member, keys ...Key) (first Key, ok bool) {
	for _, key := range keys {
		if ok {
			p.learn(ctx, Request{Mode: Keyless, Timeout: r.Timeout}, key, m, alias)
		} else if ok = p.learn(ctx, r, key, m, handshake.when(r.Handshake)); ok {
			first = key
		}
	}
	return first, ok
}

// Claim is [Pool.Learn] for a session that the pod from, in its response to r,
// wants on the pod to. It reports false also if that one does not serve.
func (p *Pool) Claim(ctx context.Context, r Request, key Key, from, to *Member) bool {
	if m, _ := p.view.Load().serving(to.ID(), nil); m == nil || key.isOfTicket() {
		return false
	}
	if r.Mode != Opening {
		r.Mode = Keyless // a claim is another session than the request's
	}
	var marks flags
	if from != to && p.epochs.Load() {
		marks = untold
	}
	return p.learn(ctx, r, key, to, marks)
}

// learn gives a new pin the place in the counts that r had.
func (p *Pool) learn(ctx context.Context, r Request, key Key, m *Member, marks flags) bool {
	timeout := cmp.Or(r.Timeout, DefaultTimeout)
	m.used(p.clock.now())
	if marks&alias == 0 && p.needsTurn() && !p.has(key) {
		defer p.takeTurn(ctx)()
	}
	for ctx.Err() == nil {
		now := p.clock.now()
		s := p.pins.lock(key)
		switch e, ok := s.live(key, now); {
		case ok && e.flags&pending != 0:
			s.unlockAwaiting(ctx, key)
		case ok && e.pod != m.ID() && p.hasGone(e):
			p.pins.extend(&e, timeout, now)
			p.identities.count(m.ID(), pinTable, 1, now)
			if p.movePin(ctx, s, key, e, m, p.view.Load(), CauseGone, marks&untold, now) {
				return true
			}
		case ok:
			s.mu.Unlock()
			return e.pod == m.ID()
		case s.reserve(now):
			p.identities.count(m.ID(), pinTable, 1, now)
			e = p.newPin(s, key, m, timeout, marks, now)
			s.beginWrite(key, &e)
			s.mu.Unlock()
			// Before the write, or the session would count twice while that lasts.
			save := p.giveWay(r, m)
			r.Mode = Keyless
			s.mu.Lock()
			ours := p.commit(ctx, s, key, s.entries[key], m, p.view.Load(), 0, nil)
			if save != nil && p.needsTurn() {
				save(context.WithoutCancel(ctx))
			}
			if ours {
				p.placed(key, m)
				return true
			}
		default:
			s.mu.Unlock()
			p.unpinned.Add(1)
			m.usedWithoutPin.advance(now)
			return false
		}
	}
	return false
}

// giveWay stops counting r's session on m under the name that r had. If it
// changes anything, save tells the store ahead of the next flush.
func (p *Pool) giveWay(r Request, m *Member) (save func(context.Context)) {
	if reservation, ok := p.unreserve(r, r.Mode == Carried); ok {
		return func(ctx context.Context) { _ = p.opts.Store.Delete(ctx, p.name, []Pin{reservation}) }
	}
	if r.Mode != Pinned && r.Mode != Learned {
		return nil
	}
	now := p.clock.now()
	s := p.pins.lock(r.Key)
	defer s.mu.Unlock()
	e, ok := s.live(r.Key, now)
	if !ok || e.pod != m.ID() || e.flags&(alias|pending) != 0 {
		return nil
	}
	s.setAlias(&e, true, now)
	s.markDirty(r.Key, &e)
	s.entries[r.Key] = e
	return func(ctx context.Context) { _ = p.write(ctx, []Write{p.renewal(r.Key, e)}) }
}

func (p *Pool) hasGone(e entry) bool {
	confirmed, v := p.confirmed.Load(), p.view.Load()
	return v.byID[e.pod].member == nil && !p.identities.behind(e.pod, e.placed, max(v.version, confirmed))
}
