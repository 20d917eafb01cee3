package affinity

import "context"

// Limited reports whether the pods' counts of sessions decide where a new one goes.
func (p *Pool) Limited() bool { return p.Balance() != Balance{} }

// needsTurn reports whether replicas must add sessions one replica at a time.
// Otherwise each could give away a pod's last place.
func (p *Pool) needsTurn() bool { return p.shared != nil && p.Limited() }

// reservePlace serves a request whose session has no name yet. A ticket that no
// client holds counts it on its pod until the response shows whether there is one.
func (p *Pool) reservePlace(ctx context.Context, k *pick, reason Reason, now tick) (step, error) {
	key := k.Key.ofTicket()
	s := p.tickets.lock(key)
	v := p.view.Load()
	e, known := s.live(key, now)
	if e.flags&pending != 0 {
		return k.awaitWrite(ctx, s, key)
	}
	if m, _ := v.serving(e.pod, k.Failed); known && m != nil {
		s.mu.Unlock()
		return k.choose(m, reason)
	}
	next, err := p.placeTicket(ctx, k, s, v, now)
	k.choice.Reason, k.choice.Ticket = reason, Ticket{}
	return next, err
}

// Finish gives back the place that a request in mode [Opening] or [Learned] may
// have reserved. Call it when the request has ended. It does not block.
func (p *Pool) Finish(r Request) { p.unreserve(r, false) }

// unreserve can also take back a new ticket, which counts again if it returns.
func (p *Pool) unreserve(r Request, ticket bool) (reservation Pin, ok bool) {
	if !ticket && r.Mode != Opening && r.Mode != Learned || !p.Limited() {
		return Pin{}, false
	}
	key, now := r.Key.ofTicket(), p.clock.now()
	s := p.tickets.lock(key)
	defer s.mu.Unlock()
	e, ok := s.live(key, now)
	if ok = ok && e.flags&(pending|established) == 0; ok {
		s.discard(key, e, now)
	}
	return endOf(key, e.placed), ok
}

// discard removes a ticket that only served to count, here and then in the store.
func (s *shard) discard(key Key, e entry, now tick) {
	if s.remove(key, e, now); s.table.stores(e) && len(s.evicted) < maxEvicted {
		s.evicted = append(s.evicted, endOf(key, e.placed))
		s.table.hasDirty.Store(true)
	}
}
