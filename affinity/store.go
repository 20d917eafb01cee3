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
	// Placed, to the microsecond, orders the pins that one key has had. It is odd for a move.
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
// Sessions in mode [Carried] are stored too, once they have moved or hold a connection.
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
// first is the request of a first placement that was made before any outage.
func (p *Pool) commit(ctx context.Context, s *shard, key Key, e entry, m *Member, v *view, replaces int64, first *pick) bool {
	if !s.table.stored {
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

	w := Write{Pin: p.pin(key, e)}
	if w.Pin.Version = v.version; replaces != 0 {
		w.Replaces = time.UnixMicro(replaces)
	}
	// Others wait for this answer, so it must not end with one client's patience.
	ctx = context.WithoutCancel(ctx)
	answers, err := p.opts.Store.Put(ctx, p.name, []Write{w})
	p.storeAway.Store(err != nil)
	stands := w.Pin
	if err == nil {
		stands = answers[0]
	} else {
		if first != nil && p.frozen.Load() != nil {
			stands = p.placeAgain(s, first)
		}
		others, _ := p.offerToPeers(ctx, stands)
		for _, other := range others {
			if prevails(other.Placed.UnixMicro(), stands.Placed.UnixMicro()) {
				stands = other
			}
		}
	}
	// A store keeps the time of an older pin with the same pod.
	ours := stands.Pod == w.Pin.Pod && (stands.Placed.Equal(w.Pin.Placed) || !stands.Placed.After(w.Replaces))

	now := p.clock.now()
	s.mu.Lock()
	delete(s.flights, key)
	close(f.landed)
	e = s.entries[key]
	e.flags &^= pending
	p.notePin(stands)
	if p.adopt(s, &e, stands, now); err != nil {
		if s.markDirty(key, &e); ours {
			e.flags |= unsaved
		}
	}
	if f.observed.Pod != "" && e.yieldsTo(f.observed) {
		p.adopt(s, &e, f.observed, now)
	}
	s.entries[key] = e
	s.unlockClosing(key, e.pod)
	return ours && e.pod == m.ID()
}

func (p *Pool) pin(key Key, e entry) Pin {
	name, version := p.identities.describe(e.pod, e.placed, p.view.Load().version)
	return Pin{
		Key: key, Pod: name, Version: version, Established: e.flags&established != 0,
		Placed: time.UnixMicro(e.placed), Expires: p.clock.time(e.expires),
	}
}

// deleteStored releases the shard and removes the entry's copy from the store, if there is one.
func (p *Pool) deleteStored(ctx context.Context, s *shard, key Key, e entry) error {
	s.mu.Unlock()
	if !s.table.stores(e) {
		return nil
	}
	return p.opts.Store.Delete(ctx, p.name, []Pin{{Key: key, Placed: time.UnixMicro(e.placed)}})
}
