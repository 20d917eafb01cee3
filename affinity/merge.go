package affinity

import "time"

// expiring is how much longer than the store's copy a replica's may live.
const expiring = 2 * time.Second

// A pin's time is even for a first placement and odd for a move, so that every
// store and ticket carries the difference.
func isMove(placed int64) bool { return placed&1 == 1 }

// movedAfter returns the time of a move that follows a pin made at placed,
// whatever the clocks of two replicas say.
func movedAfter(placed int64) int64 { return max(time.Now().UnixMicro(), placed+1) | 1 }

// isGuess reports whether the entry is a first placement that the store has not
// seen, and which therefore gives way to any pin that the store has.
func (e entry) isGuess() bool { return e.flags&unsaved != 0 && !isMove(e.placed) }

// yieldsTo reports whether a pin from the store outranks the entry.
func (e entry) yieldsTo(pin Pin) bool { return pin.Placed.UnixMicro() >= e.placed || e.isGuess() }

// defend keeps a session in use on its pod, against a first placement by a replica
// that knew nothing of it: the store had lost the pin. The entry becomes a move,
// which that replica will follow. The caller stores the entry.
func (p *Pool) defend(s *shard, e *entry, pin Pin, now tick) bool {
	placed := pin.Placed.UnixMicro()
	inUse := e.flags&established != 0 && (e.expires > now.add(expiring) || s.holds[pin.Key] != nil)
	if !inUse || s.table.kind != pinTable || isMove(placed) || IDOf(pin.Pod) == e.pod || placed < e.placed && pin.Established {
		return false
	}
	if m, _ := p.view.Load().serving(e.pod, nil); m == nil {
		return false
	}
	e.placed = movedAfter(max(placed, e.placed))
	e.flags |= defended
	s.markDirty(pin.Key, e)
	return true
}

// adopt makes an entry agree with the store. The caller stores the entry.
func (p *Pool) adopt(s *shard, e *entry, pin Pin, now tick) {
	pod, placed := IDOf(pin.Pod), pin.Placed.UnixMicro()
	if s.table.kind == ticketTable && pod == e.pod {
		placed = max(placed, e.placed) // or a ticket from in between would outrank it
	}
	same, told := pod == e.pod && placed == e.placed, e.flags&untold == 0
	falls := e.flags&unsaved != 0 && e.life != 0 && placed < e.placed
	s.repoint(e, pod, placed, now)
	s.setAlias(e, pin.Alias || same && e.flags&alias != 0, now)
	switch expires := p.clock.tick(pin.Expires); {
	case pin.Connected && e.flags&connected == 0:
		e.flags, e.expires = e.flags|connected, expires
		s.nextSweep = min(s.nextSweep, expires)
	case pin.Connected || !same || e.flags&connected == 0:
		e.expires = max(e.expires, expires)
	}
	if !same && !pin.Connected {
		e.flags &^= connected
	}
	e.flags = e.flags&^handshake | handshake.when(pin.Handshake && (!same || e.flags&handshake != 0))
	if e.flags &^= untold; pin.Untold && (!same || !told) {
		e.flags |= untold
	}
	if !same || e.life == 0 {
		e.life = pin.Life
		p.origins.note(pin.Key, placed, pin.From)
	}
	if falls {
		e.life = ^pin.Life | 1 // the next pick takes the pod for a new one, and raises the epoch
	}
	e.flags = e.flags&^(unsaved|defended) | shared
	if pin.Established {
		s.establish(e)
	}
}

func (p *Pool) notePin(pin Pin) {
	p.identities.noteServing(IDOf(pin.Pod), pin.Pod, pin.Version, pin.Placed.UnixMicro())
}

// Observe takes in a pin that stands in a shared store. If the pool has not yet
// heard of its pod, the session waits for that rather than move.
func (p *Pool) Observe(pin Pin) {
	if pin.Pod == "" {
		p.takeEnd(pin, false)
		return
	}
	p.notePin(pin)
	p.install(pin)
}

// Restore takes in a pin from a store that only this process writes.
func (p *Pool) Restore(pin Pin) {
	p.identities.noteServing(IDOf(pin.Pod), pin.Pod, 0, 0)
	p.install(pin)
}

func (p *Pool) install(pin Pin) {
	now := p.clock.now()
	s := p.tableOf(pin.Key).lock(pin.Key)
	e, ok := s.live(pin.Key, now)
	was := e
	switch {
	case s.refuses(pin.Key, pin.Placed.UnixMicro(), now):
		s.mu.Unlock()
		return
	case !ok:
		e = p.insertPin(s, pin, now)
	case e.flags&pending != 0:
		if f := s.flights[pin.Key]; !pin.Placed.Before(f.observed.Placed) {
			f.observed = pin
		}
		s.mu.Unlock()
		return
	case e.yieldsTo(pin):
		if !p.defend(s, &e, pin, now) {
			p.adopt(s, &e, pin, now)
		}
		s.entries[pin.Key] = e
	}
	s.unlockClosing(pin.Key, e.pod)
	if was.flags&unsaved != 0 && was.pod != e.pod {
		p.report(pin.Key, was.pod, pin.Pod, CauseConflict)
	}
}

// insertPin does not check the limit: the writer did, and a pin that exists must be followed.
func (p *Pool) insertPin(s *shard, pin Pin, now tick) entry {
	e := entryOf(&pin, IDOf(pin.Pod), p.clock.tick(pin.Expires))
	p.identities.expiries.take(pin.Key) // the replica that placed it reports that
	s.table.size.Add(1)
	s.count(e, 1, now)
	p.origins.note(pin.Key, e.placed, pin.From)
	return s.insert(pin.Key, e)
}

// Forget drops a pin that has left the store, unless the key has a later one. Its
// connections stay registered, and close when the key is next placed on another pod.
func (p *Pool) Forget(key Key, placed time.Time) {
	s := p.tableOf(key).lock(key)
	defer s.mu.Unlock()
	if e, ok := s.entries[key]; ok && e.placed <= placed.UnixMicro() && e.flags&pending == 0 {
		s.remove(key, e, p.clock.now())
	}
}
