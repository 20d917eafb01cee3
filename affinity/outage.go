package affinity

import (
	"context"
	"slices"
	"time"
)

// Peers are a pool's other replicas, which settle its pins while their store is away.
type Peers interface {
	// Offer calls [Pool.Offer] at each replica that it can reach, and returns the
	// pins that stand there, and whether every replica that serves has answered.
	// Requests wait for it.
	Offer(ctx context.Context, pool string, pin Pin) (stand []Pin, all bool)
}

// Freeze gives new pins, by the hash, only to these pods, for as long as one of
// them can take them. Call it when a shared store is lost, with [Pool.OpenAt]:
// replicas then agree on a new key even if pods are added. It does not bind a key
// for which all [Peers] answer, since they can settle it. A pool that has had no
// update yet takes the pods of its first.
func (p *Pool) Freeze(pods []PodID) {
	sorted := slices.Sorted(slices.Values(pods))
	p.frozen.Store(&sorted)
}

// Thaw ends [Pool.Freeze].
func (p *Pool) Thaw() { p.frozen.Store(nil) }

// Frozen returns the pods of [Pool.Freeze], if that is in force. The caller must not change the slice.
func (p *Pool) Frozen() ([]PodID, bool) {
	if pods := p.frozen.Load(); pods != nil {
		return *pods, true
	}
	return nil, false
}

// OpenAt returns the pods that have taken new sessions from that time until now.
func (p *Pool) OpenAt(t time.Time) (pods []PodID) {
	v := p.view.Load()
	for _, m := range v.open {
		if v.byID[m.ID()].since <= t.Sub(p.clock.start) {
			pods = append(pods, m.ID())
		}
	}
	return pods
}

// Reprieve lets no pin expire for the next d. Call it while a shared store is
// away: the renewals of other replicas cannot arrive.
func (p *Pool) Reprieve(d time.Duration) {
	for _, t := range p.tables() {
		t.reprieve.Store(uint32(p.clock.now().add(d)))
	}
}

// admitPin chooses a pin's member, and counts the pin on it. Without a store to
// settle a race, the hash is the only rule on which replicas agree.
func (p *Pool) admitPin(v *view, k *pick, now tick) (*Member, error) {
	b := p.Balance()
	pods, frozen := p.Frozen()
	if frozen {
		b.Placement = Hash
	}
	if frozen && !k.peersAnswered && k.to == nil {
		excluded := slices.Clone(k.Failed)
		for _, m := range v.open {
			if _, ok := slices.BinarySearch(pods, m.ID()); !ok {
				excluded = append(excluded, m)
			}
		}
		if m, err := p.pins.admit(v, k, b, excluded, now); err == nil {
			return m, nil
		}
	}
	return k.admit(&p.pins, v, b, now)
}

// placeAgain is for a pending pin whose write met the start of an outage. It gets
// the pod that other replicas now would give it, and a time that outranks the
// write, which may still arrive.
func (p *Pool) placeAgain(s *shard, k *pick) Pin {
	now := p.clock.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[k.Key]
	p.identities.count(e.pod, pinTable, -1, now)
	switch m, err := p.admitPin(p.view.Load(), k, now); {
	case err != nil:
		p.identities.count(e.pod, pinTable, 1, now)
	case m.ID() != e.pod:
		e.pod, e.life, e.placed = m.ID(), p.lifeOf(m), e.placed+2 // no more a move than before
		s.entries[k.Key] = e
	}
	return p.pin(k.Key, e)
}

// mustAsk reports whether another replica may know more of a key than this one has heard.
func (p *Pool) mustAsk(k *pick) bool {
	return !k.asked && p.opts.Peers != nil && (p.frozen.Load() != nil || p.mayBeHeldElsewhere(k))
}

// mayBeHeldElsewhere reports whether the key may have expired here only because
// the replica with its last connection cannot renew it.
func (p *Pool) mayBeHeldElsewhere(k *pick) bool {
	return k.Linger > 0 && p.shared != nil && p.shared.Replicas().Silent
}

// ask releases the shard and takes in what the store, or else the peers, have for a key.
func (p *Pool) ask(ctx context.Context, k *pick, s *shard, key Key) (step, error) {
	s.mu.Unlock()
	k.asked = true
	if found, err := p.fetch(ctx, key); !found && (err != nil || p.frozen.Load() != nil || p.mayBeHeldElsewhere(k)) {
		var stand []Pin
		stand, k.peersAnswered = p.offerToPeers(ctx, Pin{Key: key})
		for _, pin := range stand {
			p.Offer(pin)
		}
	}
	return again, nil
}

// fetch takes in the store's pin for a key.
func (p *Pool) fetch(ctx context.Context, key Key) (found bool, err error) {
	pin, found, err := p.opts.Store.Get(ctx, p.name, key)
	if found = found && err == nil; found {
		p.Observe(pin)
	}
	return found, err
}

func (p *Pool) offerToPeers(ctx context.Context, pin Pin) (stand []Pin, all bool) {
	if p.opts.Peers == nil {
		return nil, false
	}
	return p.opts.Peers.Offer(ctx, p.name, pin)
}

// Offer takes in a pin that another replica could not store, and returns the live
// one that stands here. A pin with nothing but its key outranks none, so it only asks.
//
// Two replicas that decide at once each record their pin before they offer it, so
// each sees the other's, and both choose the same.
func (p *Pool) Offer(pin Pin) (stands Pin, ok bool) {
	if pin.Pod == "" && !pin.Placed.IsZero() {
		p.takeEnd(pin, true)
	}
	now := p.clock.now()
	s := p.tableOf(pin.Key).lock(pin.Key)
	e, ok := s.live(pin.Key, now)
	if pin.Pod == "" || s.refuses(pin.Key, pin.Placed.UnixMicro(), now) || ok && (e.flags&pending != 0 || !pin.prevails(e.placed, e.pod)) {
		s.mu.Unlock()
	} else {
		if p.notePin(pin); ok {
			p.adopt(s, &e, pin, now)
		} else {
			// Without the store, the writer's evictions do not arrive, so room is made here.
			if s.reserve(now) {
				s.table.size.Add(-1)
			}
			e, ok = p.insertPin(s, pin, now), true
		}
		s.markDirty(pin.Key, &e)
		s.entries[pin.Key] = e
		s.unlockClosing(pin.Key, e.pod)
	}
	if ok {
		stands = p.pin(pin.Key, e)
	}
	return stands, ok && stands.Pod != ""
}

// prevails reports whether a pin outranks another of its key, when no store has judged
// them. The later wins only if it is a move, and the pods' IDs decide a tie.
func (pin Pin) prevails(other int64, otherPod PodID) bool {
	placed := pin.Placed.UnixMicro()
	if placed == other {
		return IDOf(pin.Pod) > otherPod
	}
	return placed > other && isMove(placed) || placed < other && !isMove(other)
}
