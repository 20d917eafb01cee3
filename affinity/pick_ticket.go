package affinity

import (
	"errors"
	"time"
)

// unconfirmed is how long a new ticket counts as a session unless it comes
// back. Many clients keep no cookies, and would otherwise fill every pod.
const unconfirmed = time.Minute

// decideTicket serves the mode Carried. The ticket decides; the table counts
// sessions, and keeps one that has moved from following an older ticket back.
func (p *Pool) decideTicket(k *pick, now tick) (Choice, step, error) {
	s := p.tickets.lock(k.Key)
	confirmed, v := p.confirmed.Load(), p.view.Load()
	ticket := k.Ticket
	e, known := s.live(k.Key, now)
	if known && e.pod != ticket.Pod && e.placed > ticket.Placed {
		ticket = Ticket{Pod: e.pod, Placed: e.placed}
	}

	balance, timeout := p.Balance(), min(k.Timeout, unconfirmed)
	reason, cause := ReasonPlaced, Cause("")
	if ticket.Pod != 0 {
		var m *Member
		if m, cause = v.serving(ticket.Pod, k.Failed); m != nil {
			s.record(k.Key, e, known, ticket, k.Timeout, true, now)
			s.unlockClosing(k.Key, ticket.Pod)
			return Choice{Member: m, Reason: ReasonTicket, Ticket: ticket}, done, nil
		}
	}
	if k.Ticket.Pod != 0 { // else the client holds nothing yet, so there is nothing to move
		p.roster.vouch(ticket.Pod, "", ticket.Version, time.UnixMicro(ticket.Placed))
		if next, err := p.onFailure(k, ticket.Pod, cause, v, confirmed); next != done || err != nil {
			lost := errors.Is(err, ErrLost)
			if !lost {
				s.mu.Unlock()
				return Choice{}, next, err
			}
			if known {
				s.remove(k.Key, e, now)
			}
			s.unlockClosing(k.Key, 0)
			p.report(k.Key, ticket.Pod, "", cause)
			return Choice{}, done, err
		}
		// Parallel requests on other replicas must agree, and only the hash does.
		balance.Placement, timeout, reason = Hash, k.Timeout, ReasonMoved
	}

	m, err := p.tickets.admit(v, k.Key, balance, k.Failed, now)
	if err != nil {
		s.mu.Unlock()
		return Choice{}, done, err
	}
	next := Ticket{Pod: m.ID(), Placed: after(ticket.Placed), Version: v.version}
	s.record(k.Key, e, known, next, timeout, reason == ReasonMoved, now)
	m.who.sessions[ticketTable].Add(-1) // record has counted it, if there was room
	s.unlockClosing(k.Key, next.Pod)
	if reason == ReasonMoved {
		p.report(k.Key, ticket.Pod, m.Name(), cause)
	}
	return Choice{Member: m, Reason: reason, Ticket: next}, done, nil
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
		s.table.roster.count(t.Pod, ticketTable, 1, now)
		s.insert(key, e)
	}
}

// Carries reports whether this process has seen the session, in mode [Carried],
// within its timeout, or holds a connection of it. A client cannot be handed a
// fresh ticket over an open connection, so a ticket that looks idle may not be.
func (p *Pool) Carries(key Key) bool {
	s := p.tickets.lock(key)
	defer s.mu.Unlock()
	_, ok := s.live(key, p.clock.now())
	return ok
}
