package affinity

import (
	"context"
	"time"
)

// A Pin is a remembered key and its pod.
type Pin struct {
	Key Key
	// Pod is the pod's namespace/name.
	Pod string
	// Placed, to the microsecond, orders the pins that one key has had.
	Placed  time.Time
	Expires time.Time
	// Version is that of a view in which the pod served; see [Pool.UpdateAt].
	Version uint64
	// Established is set once the pin has been used twice. It is then never evicted.
	Established bool
}

// A Write offers a pin to a [Store].
type Write struct {
	Pin Pin
	// Replaces, if set, lets the pin take the place of one with another pod
	// that was placed no later than this.
	Replaces time.Time
}

// A Store keeps pins beyond one process. Pools hold a copy of all their pins, so
// the store's owner must hand each pool what it has ([Pool.Restore], or
// [Pool.Observe] if replicas share it) and what other replicas change
// ([Pool.Observe], [Pool.Forget]).
//
// Requests wait for these methods, so they must fail fast. While they fail, the
// pool goes on from memory and placement, and [Pool.Flush] writes back later.
type Store interface {
	// Get returns the key's live pin.
	Get(ctx context.Context, pool string, key Key) (Pin, bool, error)
	// Put applies each write atomically, and returns the pins that then stand,
	// in order. A key without a live pin takes the offered one. A live pin with
	// the same pod keeps its Placed, and takes the greater Expires, Version and
	// Established. One with another pod stays, unless the write replaces it.
	Put(ctx context.Context, pool string, writes []Write) ([]Pin, error)
	// Delete removes each key's pin, unless it was placed later than the one given.
	Delete(ctx context.Context, pool string, pins []Pin) error
}

// A flight is a key's exchange with the store, which others for that key await.
type flight struct {
	landed   chan struct{}
	observed Pin // the newest that other replicas announced meanwhile
}

func (s *shard) unlockAwaiting(ctx context.Context, key Key) {
	f := s.flights[key]
	s.mu.Unlock()
	select {
	case <-f.landed:
	case <-ctx.Done():
	}
}

// commit offers the store the entry just made for m, in place of one placed at
// replaces, and releases the shard. It reports whether that entry stands.
func (p *Pool) commit(ctx context.Context, s *shard, key Key, e entry, m *Member, v *view, replaces int64) bool {
	if !p.pins.stored {
		s.unlockClosing(key, e.pod)
		return true
	}
	f := &flight{landed: make(chan struct{})}
	if s.flights == nil {
		s.flights = map[Key]*flight{}
	}
	s.flights[key] = f
	e.flags |= pending
	s.entries[key] = e
	s.mu.Unlock()

	p.roster.vouch(e.pod, m.Name(), v.version, time.Time{})
	w := Write{Pin: p.pin(key, e)}
	if replaces != 0 {
		w.Replaces = time.UnixMicro(replaces)
	}
	// Others wait for this answer, so it must not end with one client's patience.
	stands, err := p.opts.Store.Put(context.WithoutCancel(ctx), p.name, []Write{w})

	p.storeAway.Store(err != nil)
	now, offered := p.clock.now(), e
	s.mu.Lock()
	delete(s.flights, key)
	close(f.landed)
	e = s.entries[key]
	e.flags &^= pending
	if err == nil {
		p.vouchFor(stands[0])
		p.adopt(s, &e, stands[0], now)
	} else {
		e.flags |= unsaved
		if replaces != 0 {
			e.flags |= replacing
		}
		s.markDirty(key, &e)
	}
	if f.observed.Pod != "" && e.yieldsTo(f.observed) {
		p.adopt(s, &e, f.observed, now)
	}
	s.entries[key] = e
	s.unlockClosing(key, e.pod)
	return e.pod == offered.pod && e.placed == offered.placed
}

// isGuess reports whether the entry is a first placement that the store has not
// seen, and which therefore gives way to any pin that the store has.
func (e entry) isGuess() bool { return e.flags&(unsaved|replacing) == unsaved }

// yieldsTo reports whether a pin from the store outranks the entry.
func (e entry) yieldsTo(pin Pin) bool { return pin.Placed.UnixMicro() >= e.placed || e.isGuess() }

// adopt makes an entry agree with the store. The caller stores the entry.
func (p *Pool) adopt(s *shard, e *entry, pin Pin, now tick) {
	s.repoint(e, IDOf(pin.Pod), pin.Placed.UnixMicro(), now)
	e.expires = max(e.expires, p.clock.tick(pin.Expires))
	e.flags &^= unsaved | replacing
	if pin.Established {
		s.establish(e)
	}
}

func (p *Pool) vouchFor(pin Pin) { p.roster.vouch(IDOf(pin.Pod), pin.Pod, pin.Version, pin.Placed) }

func (p *Pool) pin(key Key, e entry) Pin {
	name, version := p.roster.describe(e.pod)
	return Pin{
		Key: key, Pod: name, Version: version, Established: e.flags&established != 0,
		Placed: time.UnixMicro(e.placed), Expires: p.clock.time(e.expires),
	}
}

// Observe takes in a pin that stands in a shared store. If the pool has not yet
// heard of its pod, the session waits for that rather than move.
func (p *Pool) Observe(pin Pin) {
	p.vouchFor(pin)
	p.install(pin)
}

// Restore takes in a pin from a store that only this process writes.
func (p *Pool) Restore(pin Pin) {
	p.roster.vouch(IDOf(pin.Pod), pin.Pod, 0, time.Time{})
	p.install(pin)
}

func (p *Pool) install(pin Pin) {
	now := p.clock.now()
	s := p.pins.lock(pin.Key)
	e, ok := s.live(pin.Key, now)
	guess := e
	switch {
	case !ok:
		// The limit is not checked: the writer did, and a pin that exists must be followed.
		e = entry{pod: IDOf(pin.Pod), placed: pin.Placed.UnixMicro(), expires: p.clock.tick(pin.Expires)}
		if pin.Established {
			e.flags = established
		}
		p.pins.size.Add(1)
		p.roster.count(e.pod, pinTable, 1, now)
		s.insert(pin.Key, e)
	case e.flags&pending != 0:
		if f := s.flights[pin.Key]; !pin.Placed.Before(f.observed.Placed) {
			f.observed = pin
		}
		s.mu.Unlock()
		return
	case e.yieldsTo(pin):
		p.adopt(s, &e, pin, now)
		s.entries[pin.Key] = e
	}
	s.unlockClosing(pin.Key, e.pod)
	if guess.flags&unsaved != 0 && guess.pod != e.pod {
		p.report(pin.Key, guess.pod, pin.Pod, CauseConflict)
	}
}

// Forget drops a pin that has left the store, unless the key has a later one.
func (p *Pool) Forget(key Key, placed time.Time) { p.forget(key, placed.UnixMicro(), false) }

// forget leaves open connections alone unless asked. They stay registered, and
// close when the key is next placed on another pod.
func (p *Pool) forget(key Key, placed int64, closeConns bool) {
	s := p.pins.lock(key)
	e, ok := s.entries[key]
	if ok = ok && e.placed <= placed && e.flags&pending == 0; ok {
		s.remove(key, e, p.clock.now())
	}
	if ok && closeConns {
		s.unlockClosing(key, 0)
	} else {
		s.mu.Unlock()
	}
}

// deleteStored releases the shard and removes the entry's copy from the store, if there is one.
func (p *Pool) deleteStored(ctx context.Context, s *shard, key Key, e entry) error {
	s.mu.Unlock()
	if !p.pins.stored {
		return nil
	}
	return p.opts.Store.Delete(ctx, p.name, []Pin{{Key: key, Placed: time.UnixMicro(e.placed)}})
}
