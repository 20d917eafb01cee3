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
func (p *Pool) decideTicket(ctx context.Context, k *pick, now tick) (step, error) {
	key := k.Key.ofTicket()
	s := p.tickets.lock(key)
	confirmed, v := p.confirmed.Load(), p.view.Load()
	ticket := k.Ticket
	e, known := s.live(key, now)
	if e.flags&pending != 0 {
		return k.awaitWrite(ctx, s, key)
	}
	if end, ok := s.ended[key]; ok && ticket.Placed <= end.placed {
		k.Ticket, ticket = Ticket{}, Ticket{}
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

	k.found(ticket)
	m, cause := p.keeping(v, k, ticket.Pod, now)
	if m != nil {
		if k.peeks {
			return k.stop(s, m, ReasonTicket, nil)
		}
		k.unclosed = known && (e.flags&unclosed != 0 || e.pod != ticket.Pod)
		if s.record(key, e, known, ticket, e.timeout(k.Timeout, k.Linger), true, now); e.pod == ticket.Pod {
			s.mu.Unlock()
		} else {
			s.unlockClosing(key, ticket.Pod)
		}
		k.choice.Ticket = ticket
		return k.choose(m, ReasonTicket)
	}
	if k.Ticket.Pod != 0 { // else the client holds nothing yet, so there is nothing to move
		p.identities.noteServing(ticket.Pod, "", ticket.Version, ticket.Placed)
		cause = k.causeOf(ticket.Pod, cause)
		next, err := p.onFailure(k, ticket.Pod, ticket.Placed, cause, v, confirmed)
		switch {
		case errors.Is(err, ErrLost) && !k.peeks:
			if known {
				s.remove(key, e, now)
			}
			s.unlockClosing(key, 0)
			p.report(k.Key, ticket.Pod, "", cause)
			return done, err
		case next != done || err != nil:
			s.mu.Unlock()
			return next, err
		}
		return p.moveTicket(ctx, k, s, ticket, v, cause, now)
	}
	return p.placeTicket(ctx, k, s, v, now)
}

// placeTicket opens a session, and releases the shard. Where the counts of all
// replicas decide, the others hear of it before the request goes on.
func (p *Pool) placeTicket(ctx context.Context, k *pick, s *shard, v *view, now tick) (step, error) {
	if !k.hasTurn && p.needsTurn() {
		s.mu.Unlock()
		return awaitTurn, nil
	}
	m, err := k.admit(&p.tickets, v, p.Balance(), now)
	if err != nil || k.peeks {
		return k.stop(s, m, ReasonPlaced, err)
	}
	key := k.Key.ofTicket()
	old, known := s.entries[key]
	next := Ticket{Pod: m.ID(), Placed: max(s.firstPlaced(key), old.placed+1, k.Ticket.Placed+1), Version: v.version}
	s.record(key, old, known, next, min(k.Timeout, unconfirmed), false, now)
	m.who.sessions[ticketTable].Add(-1) // record has counted it, if there was room
	if !k.hasTurn {
		s.unlockClosing(key, next.Pod)
	} else if e, ok := s.entries[key]; !ok {
		s.mu.Unlock()
	} else if !p.commit(ctx, s, key, e, m, v, old.placed, nil) {
		return again, nil
	}
	k.choice.Ticket = next
	return k.choose(m, ReasonPlaced)
}

// moveTicket goes through the store as a pin's move does, so that every replica
// closes the session's old connections and only one counts it.
func (p *Pool) moveTicket(ctx context.Context, k *pick, s *shard, from Ticket, v *view, cause Cause, now tick) (step, error) {
	key := k.Key.ofTicket()
	switch {
	case k.mustBlock(s, key):
		s.mu.Unlock()
		return awaitStore, nil
	case p.mustAsk(k):
		return p.ask(ctx, k, s, key)
	case !k.hasTurn && p.needsTurn():
		s.mu.Unlock()
		return awaitTurn, nil
	}
	// Without a store, parallel requests on other replicas agree only by the hash.
	m, err := k.admit(&p.tickets, v, Balance{MaxSessions: p.Balance().MaxSessions}, now)
	if err != nil || k.peeks {
		return k.stop(s, m, ReasonMoved, err)
	}
	e, known := s.entries[key]
	timeout := e.timeout(k.Timeout, k.Linger)
	s.record(key, e, known, from, timeout, true, now)
	next, ours := Ticket{Pod: m.ID(), Placed: movedAfter(from.Placed), Version: v.version}, true
	if e, known = s.entries[key]; known {
		e.placed, e.flags = from.Placed, e.flags|shared
		p.tickets.extend(&e, timeout, now)
		next.Placed, ours = p.moveEntry(ctx, s, key, e, m, v, p.identities.name(from.Pod), now)
	} else { // the table is full
		m.who.sessions[ticketTable].Add(-1)
		s.unlockClosing(key, next.Pod)
	}
	if !ours {
		return again, nil
	}
	p.identities.noteServing(next.Pod, "", next.Version, next.Placed) // for requests that still bring the old ticket
	p.report(k.Key, from.Pod, m.Name(), cause)
	k.choice.Ticket = next
	return k.choose(m, ReasonMoved)
}

// record notes a session's ticket, if there is room; e is its entry, if known.
// One that has returned goes to a shared store, so that every replica counts it.
func (s *shard) record(key Key, e entry, known bool, t Ticket, timeout time.Duration, returned bool, now tick) {
	switch {
	case !known && !s.reserve(now):
		return
	case !known:
		s.table.identities.count(t.Pod, ticketTable, 1, now)
		e = s.insert(key, entry{pod: t.Pod, placed: t.Placed, expires: now.add(timeout), flags: established.when(returned)})
	case e.pod != t.Pod:
		s.repoint(&e, t.Pod, t.Placed, now)
		s.entries[key] = e
	}
	if returned {
		if s.table.shared {
			s.table.share(&e)
		}
		s.touch(key, e, timeout, now)
	}
}

// Carries reports whether the session, in mode [Carried], has been seen within its
// timeout or holds a connection: at this process or, with a shared store, at
// another. A client cannot be handed a fresh ticket over an
// open connection, so a ticket that looks idle may not be.
func (p *Pool) Carries(key Key) bool { return p.has(key.ofTicket()) }
