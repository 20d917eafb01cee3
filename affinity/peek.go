package affinity

import (
	"context"
	"time"
)

// An Outlook is what a pick would do now.
type Outlook struct {
	// Member and Reason are those of the [Choice]. Member is nil if the request
	// would wait or fail, and if it has no key, since any pod may then take it.
	Member *Member
	Reason Reason
	// Waits says that the request would wait for its session's pod, and Behind that
	// this is because the pool has yet to hear of that pod.
	Waits, Behind bool

	// Pod is the one that the session has, or zero if there is no session. PodName is
	// empty if this process never knew the name.
	Pod     PodID
	PodName string
	// Placed is when the session came to that pod. Expires is set for a pin.
	Placed, Expires time.Time
}

// Peek takes a request through the decision of [Pool.Pick], and stops where that would
// wait for a pod or change a session. It makes, prolongs, moves and ends none, and counts
// nothing. Like a pick it may ask the store, the other replicas and [Options.Accepts].
func (p *Pool) Peek(ctx context.Context, r Request) (Outlook, error) {
	k := pick{Request: r, mayBlock: true, hasTurn: true, peeks: true}
	for ctx.Err() == nil {
		k.choice = Choice{}
		next, err := p.decide(ctx, &k)
		switch {
		case next == again:
		case next == awaitReady && !p.accepts(ctx, k.awaited):
			k.refusing = k.awaited
		default:
			return p.outlook(&k, next, err)
		}
	}
	return Outlook{}, ctx.Err()
}

func (p *Pool) outlook(k *pick, next step, err error) (Outlook, error) {
	o := Outlook{Member: k.choice.Member, Reason: k.choice.Reason, Waits: next != done, Behind: next == awaitView}
	if t := k.choice.Ticket; t.Pod != 0 && o.Reason != ReasonPlaced {
		o.Pod, o.PodName, o.Placed = t.Pod, p.identities.name(t.Pod), time.UnixMicro(t.Placed)
		if pin, ok := p.Lookup(k.Key); ok && k.Mode != Carried {
			o.Expires = pin.Expires
		}
	}
	if o.Waits && p.waiting.Load() >= int64(p.opts.MaxWaiting) {
		o.Waits, err = false, ErrBusy
	}
	return o, err
}

// TicketOf returns the ticket of a session in mode [Carried], if the pool counts that session.
func (p *Pool) TicketOf(key Key) (Ticket, bool) {
	e, ok := p.lookup(key.ofTicket())
	return Ticket{Pod: e.pod, Placed: e.placed}, ok
}

// found notes the pod that a session has, for [Pool.Peek].
func (k *pick) found(t Ticket) {
	if k.peeks {
		k.choice.Ticket = t
	}
}

// use counts the request as a use of its pin.
func (k *pick) use(s *shard, e entry, timeout time.Duration, now tick) {
	if !k.peeks {
		s.touch(k.Key, e, timeout, now)
	}
}

// reserve is [shard.reserve]. A peek only asks whether that would find room.
func (k *pick) reserve(s *shard, now tick) bool {
	if !k.peeks {
		return s.reserve(now)
	}
	t := s.table
	switch size, limit := t.size.Load(), t.limit.Load(); {
	case size != limit: // above the limit, one eviction is not enough
		return size < limit
	case s.newcomers > 0:
		return true
	}
	for other := range t.unlocked() {
		if other != s && other.mu.TryLock() {
			evictable := other.newcomers > 0
			if other.mu.Unlock(); evictable {
				return true
			}
		}
	}
	return false
}

// stop releases the shard, and ends a pick that has failed, or a peek where a pick would begin to change the session.
func (k *pick) stop(s *shard, m *Member, reason Reason, err error) (step, error) {
	s.mu.Unlock()
	if err != nil {
		return done, err
	}
	return k.choose(m, reason)
}
