package affinity

import (
	"context"
	"errors"
	"fmt"
	"iter"
)

// ErrNoPin means that a key has no live pin.
var ErrNoPin = errors.New("the key has no pin")

// Lookup returns a key's live pin, without counting as a use.
func (p *Pool) Lookup(key Key) (Pin, bool) {
	e, ok := p.lookup(key)
	if !ok || key.isOfTicket() {
		return Pin{}, false
	}
	return p.pin(key, e), true
}

func (p *Pool) has(key Key) bool {
	_, ok := p.lookup(key)
	return ok
}

func (p *Pool) lookup(key Key) (entry, bool) {
	s := p.tableOf(key).lock(key)
	defer s.mu.Unlock()
	return s.live(key, p.clock.now())
}

// Pins yields the live pins in no order. Those made or dropped meanwhile may be missed.
func (p *Pool) Pins() iter.Seq[Pin] { return p.list(&p.pins) }

// Stored is [Pool.Pins] with the sessions in mode [Carried] that a [Store] keeps:
// all that another replica needs, through [Pool.Observe].
func (p *Pool) Stored() iter.Seq[Pin] {
	return func(yield func(Pin) bool) {
		for _, t := range p.tables() {
			for pin := range p.list(t) {
				if !yield(pin) {
					return
				}
			}
		}
	}
}

func (p *Pool) list(t *table) iter.Seq[Pin] {
	type keyed struct {
		key Key
		entry
	}
	return func(yield func(Pin) bool) {
		var batch []keyed
		for s := range t.unlocked() {
			now := p.clock.now()
			batch = batch[:0]
			s.mu.Lock()
			for key, e := range s.entries {
				if !s.expired(key, e, now) && (t.kind == pinTable || t.stores(e)) {
					batch = append(batch, keyed{key, e})
				}
			}
			s.mu.Unlock()
			for _, k := range batch {
				if !yield(p.pin(k.key, k.entry)) {
					return
				}
			}
		}
	}
}

// settled returns the key's entry with its shard locked, once no write of it is under way.
func (p *Pool) settled(ctx context.Context, key Key) (*shard, entry, error) {
	for ctx.Err() == nil {
		s := p.pins.lock(key)
		e, ok := s.live(key, p.clock.now())
		switch {
		case !ok:
			s.mu.Unlock()
			return nil, e, ErrNoPin
		case e.flags&pending == 0:
			return s, e, nil
		}
		s.unlockAwaiting(ctx, key)
	}
	return nil, entry{}, ctx.Err()
}

// DropPin removes a key's pin, so that its next request is placed anew. If the
// store fails, the pin stays.
func (p *Pool) DropPin(ctx context.Context, key Key) error {
	s, e, err := p.settled(ctx, key)
	if err != nil {
		return err
	}
	s.mu.Unlock()
	if err = p.storeEnd(ctx, endOf(key, e.placed)); err == nil && p.identities.expiries.Expiries != nil {
		p.report(key, e.pod, "", CauseDropped)
	}
	return err
}

// MovePin points a key's pin at the pod with the given namespace/name, which
// must be serving, and closes the key's connections to its old pod.
func (p *Pool) MovePin(ctx context.Context, key Key, pod string) error {
	return p.movePinTo(ctx, key, nil, pod, CauseOperator)
}

// Give is [Pool.MovePin] at the wish of the pod that has the key, and reports whether the key
// has moved. Unlike an end and a claim, it leaves no moment in which a request could place the key.
func (p *Pool) Give(ctx context.Context, key Key, from, to *Member) bool {
	given := p.movePinTo(ctx, key, from, to.Name(), CauseClaim) == nil
	if given {
		p.settle(ctx)
	}
	return given
}

// movePinTo takes the pin only from that member, unless it is nil.
func (p *Pool) movePinTo(ctx context.Context, key Key, from *Member, pod string, why Cause) error {
	for {
		s, e, err := p.settled(ctx, key)
		if err != nil {
			return err
		}
		v, now := p.view.Load(), p.clock.now()
		m, cause := v.serving(IDOf(pod), nil)
		switch {
		case from != nil && from.ID() != e.pod:
			err = ErrNoPin
		case m == nil:
			err = fmt.Errorf("pod %s cannot take the session: it is %s", pod, cause)
		}
		if err != nil || m.ID() == e.pod {
			s.mu.Unlock()
			return err
		}
		p.identities.count(m.ID(), pinTable, 1, now)
		if p.movePin(ctx, s, key, e, m, v, why, untold.when(p.epochs.Load()), now) {
			return nil
		}
	}
}
