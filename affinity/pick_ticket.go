package affinity

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// unconfirmed is how long a new ticket counts as a session unless it comes
// back. Many clients keep no cookies, and would otherwise fill every pod.
const unconfirmed = time.Minute

// decideTicket serves the mode Carried. The ticket decides; the table counts
// sessions, and keeps one that has moved from following an older ticket back.
func (p *Pool) decideTicket(ctx context.Context, k *pick, now tick) (Choice, step, error) {
	key := k.Key.ofTicket()
	s := p.tickets.lock(key)
	confirmed, v := p.confirmed.Load(), p.view.Load()
	ticket := k.Ticket
	e, known := s.live(key, now)
	if e.flags&pending != 0 {
		return k.awaitWrite(ctx, s, key)
	}
	if known && e.placed > ticket.Placed {
		if ticket.Placed = e.placed; e.pod != ticket.Pod {
			ticket.Pod = e.pod
			_, ticket.Version = p.identities.describe(e.pod, e.placed, v.version)
			if m, _ := v.serving(e.pod, nil); m != nil { // the move may be known from a ticket alone
				ticket.Version = cmp.Or(ticket.Version, v.version)
			}
		}
	}

	m, cause := p.keeping(v, k, ticket.Pod, now)
	if m != nil {
		s.record(key, e, known, ticket, k.Timeout, true, now)
		s.unlockClosing(key, ticket.Pod)
		return Choice{Member: m, Reason: ReasonTicket, Ticket: ticket}, done, nil
	}
	if k.Ticket.Pod != 0 { // else the client holds nothing yet, so there is nothing to move
		p.identities.noteServing(ticket.Pod, "", ticket.Version, ticket.Placed)
		next, err := p.onFailure(k, ticket.Pod, ticket.Placed, cause, v, confirmed)
		switch {
		case errors.Is(err, ErrLost):
			if known {
				s.remove(key, e, now)
			}
			s.unlockClosing(key, 0)
			p.report(k.Key, ticket.Pod, "", cause)
			return Choice{}, done, err
		case next != done || err != nil:
			s.mu.Unlock()
			return Choice{}, next, err
		}
		return p.moveTicket(ctx, k, s, ticket, v, cause, now)
	}

	m, err := p.tickets.admit(v, key, p.Balance(), k.Failed, now)
	if err != nil {
		s.mu.Unlock()
		return Choice{}, done, err
	}
	next := Ticket{Pod: m.ID(), Placed: max(firstPlaced(), ticket.Placed+1), Version: v.version}
	s.record(key, e, known, next, min(k.Timeout, unconfirmed), false, now)
	m.who.sessions[ticketTable].Add(-1) // record has counted it, if there was room
	s.unlockClosing(key, next.Pod)
	return Choice{Member: m, Reason: ReasonPlaced, Ticket: next}, done, nil
}

// moveTicket goes through the store as a pin's move does, so that every replica
// closes the session's old connections and only one counts it.
func (p *Pool) moveTicket(ctx context.Context, k *pick, s *shard, from Ticket, v *view, cause Cause, now tick) (Choice, step, error) {
	key := k.Key.ofTicket()
	switch {
	case p.tickets.stored && !k.mayBlock:
		s.mu.Unlock()
		return Choice{}, awaitStore, nil
	case p.mustAsk(k):
		return p.ask(ctx, k, s, key)
	}
	// Without a store, parallel requests on other replicas agree only by the hash.
	m, err := p.tickets.admit(v, key, Balance{MaxSessions: p.Balance().MaxSessions}, k.Failed, now)
	if err != nil {
		s.mu.Unlock()
		return Choice{}, done, err
	}
	e, known := s.entries[key]
	s.record(key, e, known, from, k.Timeout, true, now)
	next, ours := Ticket{Pod: m.ID(), Placed: movedAfter(from.Placed), Version: v.version}, true
	if e, known = s.entries[key]; known {
		e.placed, e.flags = from.Placed, e.flags|shared
		p.tickets.extend(&e, k.Timeout, now)
		next.Placed, ours = p.moveEntry(ctx, s, key, e, m, v, now)
	} else { // the table is full
		m.who.sessions[ticketTable].Add(-1)
		s.unlockClosing(key, next.Pod)
	}
	if !ours {
		return Choice{}, again, nil
	}
	p.identities.noteServing(next.Pod, "", next.Version, next.Placed) // for requests that still bring the old ticket
	p.report(k.Key, from.Pod, m.Name(), cause)
	return Choice{Member: m, Reason: ReasonMoved, Ticket: next}, done, nil
}

// record notes a session's ticket, if there is room; e is its entry, if known.
func (s *shard) record(key Key, e entry, known bool, t Ticket, timeout time.Duration, returned bool, now tick) {
	switch {
	case known:
		if e.pod != t.Pod {
			s.repoint(&e, t.Pod, t.Placed, now)
			s.entries[key] = e
		}
		if returned {
			s.touch(key, e, timeout, now)
		}
	case s.reserve(now):
		e = entry{pod: t.Pod, placed: t.Placed, expires: now.add(timeout)}
		if returned {
			e.flags = established
		}
		s.table.identities.count(t.Pod, ticketTable, 1, now)
		s.insert(key, e)
	}
}

// Carries reports whether the session, in mode [Carried], has been seen within its
// timeout or holds a connection: at this process or, with a shared store, for
// more than a second at another. A client cannot be handed a fresh ticket over an
// open connection, so a ticket that looks idle may not be.
func (p *Pool) Carries(key Key) bool {
	key = key.ofTicket()
	s := p.tickets.lock(key)
	defer s.mu.Unlock()
	_, ok := s.live(key, p.clock.now())
	return ok
}
