package affinity

import "time"

// expiring is how much longer than the store's copy a replica's may live.
const expiring = 2 * time.Second

// A pin's time is even for a first placement and odd for a move, so that every
// store and ticket carries the difference.
func isMove(placed int64) bool { return placed&1 == 1 }

func firstPlaced() int64 { return time.Now().UnixMicro() &^ 1 }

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
	s.repoint(e, pod, placed, now)
	e.expires = max(e.expires, p.clock.tick(pin.Expires))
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
	e := entry{pod: IDOf(pin.Pod), placed: pin.Placed.UnixMicro(), expires: p.clock.tick(pin.Expires), flags: shared}
	if pin.Established {
		e.flags |= established
	}
	s.table.size.Add(1)
	p.identities.count(e.pod, s.table.kind, 1, now)
	s.insert(pin.Key, e)
	return e
}

// Forget drops a pin that has left the store, unless the key has a later one.
func (p *Pool) Forget(key Key, placed time.Time) { p.forget(key, placed.UnixMicro(), false) }

// forget leaves open connections alone unless asked. They stay registered, and
// close when the key is next placed on another pod.
func (p *Pool) forget(key Key, placed int64, closeConns bool) {
	s := p.tableOf(key).lock(key)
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
