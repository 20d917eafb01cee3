package affinity

import "time"

// maxEvicted bounds a shard's deletions that wait for the store. Past it, the
// store's copies are left to expire.
const maxEvicted = 1024

// reserve counts one more entry in the table, making room if it can.
func (s *shard) reserve(now tick) bool {
	t := s.table
	if t.take() || s.makeRoom(now) && t.take() {
		return true
	}
	if t.limit.Load() <= 0 {
		return false
	}
	for other := range t.unlocked() {
		// Waiting for a second shard while holding one could deadlock.
		if other != s && other.mu.TryLock() {
			made := other.makeRoom(now)
			other.mu.Unlock()
			if made && t.take() {
				return true
			}
		}
	}
	return false
}

func (t *table) take() bool {
	for {
		size := t.size.Load()
		if size >= t.limit.Load() {
			return false
		}
		if t.size.CompareAndSwap(size, size+1) {
			return true
		}
	}
}

// makeRoom frees expired entries, or else the oldest that was used only once.
func (s *shard) makeRoom(now tick) bool {
	before := len(s.entries)
	if s.sweep(now); len(s.entries) < before {
		return true
	}
	for len(s.probation) > 0 {
		key := s.probation[0]
		e, ok := s.entries[key]
		newcomer := ok && e.flags&established == 0
		if newcomer && e.flags&pending != 0 {
			return false
		}
		s.probation = s.probation[1:]
		if newcomer {
			s.remove(key, e, now)
			s.table.evicted.Add(1)
			s.markEvicted(Pin{Key: key, Placed: time.UnixMicro(e.placed)})
			return true
		}
	}
	return false
}

func (s *shard) markEvicted(pin Pin) {
	if s.table.stored && s.table.kind == pinTable && len(s.evicted) < maxEvicted {
		s.evicted = append(s.evicted, pin)
		s.table.hasDirty.Store(true)
	}
}

// trimProbation drops stale and repeated keys once they are most of the queue.
func (s *shard) trimProbation() {
	if len(s.probation) <= 2*s.newcomers+16 {
		return
	}
	kept := make([]Key, 0, s.newcomers)
	for _, key := range s.probation {
		if e, ok := s.entries[key]; ok && e.flags&(established|counted) == 0 {
			e.flags |= counted
			s.entries[key] = e
			kept = append(kept, key)
		}
	}
	for _, key := range kept {
		e := s.entries[key]
		e.flags &^= counted
		s.entries[key] = e
	}
	s.probation = kept
}
