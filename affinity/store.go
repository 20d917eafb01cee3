package affinity

import (
	"context"
	"time"
)

// A Pin is a remembered key and its pod.
type Pin struct {
	Key Key
	// Pod is the pod's namespace/name. A pin without one records that the key's
	// sessions up to the one placed then have ended.
	Pod string
	// Placed, to the microsecond, orders the pins that one key has had. It is odd for a move.
	Placed  time.Time
	Expires time.Time
	// Version is that of a view in which the pod served; see [Pool.UpdateAt].
	Version uint64
	// Established is set once the pin has been used twice. It is then never evicted.
	Established bool
	// Alias is set for a further name of a session that another pin counts.
	Alias bool
	// Connected is set once a session with a [Request.Linger] has had a connection.
	// Its Expires then outranks that of a pin without.
	Connected bool
	// Handshake is set for a key that only requests with [Request.Handshake] have learned and used.
	Handshake bool

	// The rest is set only after [Pool.SetEpochs].

	// Untold is set until a request has told the pod that the session is there.
	Untold bool
	// Life, if not zero, tells the pod from others that have had its name.
	Life uint16
	// From is the pod that the session has lately left.
	From string
}

// A Write offers a pin to a [Store].
type Write struct {
	Pin Pin
	// Replaces, if set, lets the pin take the place of one that was placed no later than this.
	Replaces time.Time
}

// Merge returns the pin that stands after a write to a key with a live pin.
func (w Write) Merge(stands Pin) Pin {
	pin, replaces := w.Pin, !w.Replaces.IsZero() && !stands.Placed.After(w.Replaces)
	switch {
	case stands.Pod != pin.Pod && replaces:
		return pin
	case stands.Pod != pin.Pod:
		return stands
	case replaces && pin.Placed.After(stands.Placed):
		stands.Placed, stands.Untold, stands.Life, stands.From = pin.Placed, pin.Untold, pin.Life, pin.From
	case pin.Placed.Equal(stands.Placed):
		if stands.Untold = stands.Untold && pin.Untold; stands.Life == 0 && stands.From == "" {
			stands.Life, stands.From = pin.Life, pin.From
		}
	}
	if pin.Connected == stands.Connected && pin.Expires.After(stands.Expires) || pin.Connected && !stands.Connected {
		stands.Expires = pin.Expires
	}
	stands.Version = max(stands.Version, pin.Version)
	stands.Established = stands.Established || pin.Established
	stands.Handshake = stands.Handshake && pin.Handshake
	stands.Alias, stands.Connected = stands.Alias || pin.Alias, stands.Connected || pin.Connected
	return stands
}

// A Store keeps pins beyond one process. Pools hold a copy of all their pins, so
// the store's owner must hand each pool what it has ([Pool.Restore], or
// [Pool.Observe] if replicas share it) and what other replicas change
// ([Pool.Observe], [Pool.Forget]).
//
// Sessions in mode [Carried] are stored too, once they have moved or hold a connection.
// A [SharedStore] gets each whose ticket has come back, so that every replica counts it.
//
// Requests wait for these methods, so they must fail fast. While they fail, the
// pool goes on from memory and placement, and [Pool.Flush] writes back later.
type Store interface {
	// Get returns the key's live pin.
	Get(ctx context.Context, pool string, key Key) (Pin, bool, error)
	// Put applies each write atomically, and returns the pins that then stand,
	// in order. A key without a live pin takes the offered one. A live pin with
	// another pod stays, unless the write replaces it. For one with the same pod, see [Write.Merge].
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

// beginWrite stores an entry that nobody may use until [Pool.commit] has returned.
func (s *shard) beginWrite(key Key, e *entry) {
	if s.flights == nil {
		s.flights = map[Key]*flight{}
	}
	s.flights[key] = &flight{landed: make(chan struct{})}
	e.flags |= pending
	s.entries[key] = *e
}

// endWrite returns the key's entry, and what other replicas have announced meanwhile.
func (s *shard) endWrite(key Key) (entry, Pin) {
	f, e := s.flights[key], s.entries[key]
	delete(s.flights, key)
	close(f.landed)
	e.flags &^= pending
	s.entries[key] = e
	return e, f.observed
}

// commit offers the store the entry just made for m, in place of one placed at
// replaces, and releases the shard. It reports whether that entry stands.
// first is the request of a first placement that was made before any outage.
func (p *Pool) commit(ctx context.Context, s *shard, key Key, e entry, m *Member, v *view, replaces int64, first *pick) bool {
	if !s.table.stored {
		if e.flags&pending != 0 {
			s.endWrite(key)
		}
		s.unlockClosing(key, e.pod)
		return true
	}
	if e.flags&pending == 0 {
		s.beginWrite(key, &e)
	}
	s.mu.Unlock()

	w := Write{Pin: p.pin(key, e)}
	if w.Pin.Version = v.version; replaces != 0 {
		w.Replaces = time.UnixMicro(replaces)
	}
	// Others wait for this answer, so it must not end with one client's patience.
	ctx = context.WithoutCancel(ctx)
	answers, err := p.opts.Store.Put(ctx, p.name, []Write{w})
	stands := w.Pin
	if err == nil {
		stands = answers[0]
	} else {
		if first != nil && p.frozen.Load() != nil {
			stands = p.placeAgain(s, first)
		}
		others, _ := p.offerToPeers(ctx, stands)
		for _, other := range others {
			if other.prevails(stands.Placed.UnixMicro(), IDOf(stands.Pod)) {
				stands = other
			}
		}
	}
	// A store may keep the time of an older pin with the same pod.
	ours := stands.Pod == w.Pin.Pod && (stands.Placed.Equal(w.Pin.Placed) || !stands.Placed.After(w.Replaces))

	now := p.clock.now()
	s.mu.Lock()
	e, observed := s.endWrite(key)
	if stands.Pod == "" {
		s.end(key, stands.Placed.UnixMicro(), false, now)
	}
	if ended := s.ended[key].placed; stands.Pod == "" || ended >= stands.Placed.UnixMicro() {
		if e, ok := s.entries[key]; ok {
			s.remove(key, e, now)
			s.end(key, ended, true, now)
		}
		s.mu.Unlock()
		return false
	}
	p.notePin(stands)
	if p.adopt(s, &e, stands, now); err != nil {
		if s.markDirty(key, &e); ours {
			e.flags |= unsaved
		}
	}
	if observed.Pod != "" && e.yieldsTo(observed) && !s.refuses(key, observed.Placed.UnixMicro(), now) {
		p.adopt(s, &e, observed, now)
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
		Alias: e.flags&alias != 0, Connected: e.flags&connected != 0, Handshake: e.flags&handshake != 0,
		Untold: e.flags&untold != 0, Life: e.life, From: p.origins.of(key, e.placed),
	}
}
