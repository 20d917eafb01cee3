package affinity

import (
	"context"
	"slices"
	"time"
)

// closeWait is how long a move waits for the session's old connections to end. A
// WebSocket first passes its client's last messages on to the old pod.
const closeWait = 6 * time.Second

// Closing reports whether a connection that the key's move has closed is yet to be released.
func (p *Pool) Closing(key Key) bool {
	s := p.tableOf(key).lock(key)
	defer s.mu.Unlock()
	return s.closing[key] > 0
}

// unlockClosing releases the shard, then closes the key's connections to any pod but its own.
func (s *shard) unlockClosing(key Key, pod PodID) {
	var misplaced []*Hold
	for h := s.holds[key]; h != nil; h = h.next {
		if h.member.ID() != pod {
			misplaced = append(misplaced, h)
		}
	}
	for _, h := range misplaced {
		s.beginClosing(h)
	}
	s.mu.Unlock()
	for _, h := range misplaced {
		h.close()
	}
}

// beginClosing unlinks a hold, which the caller closes once it has released the shard.
func (s *shard) beginClosing(h *Hold) {
	if s.closing == nil {
		s.closing = map[Key]int{}
	}
	s.unlink(h)
	s.closing[h.key]++
	if e, ok := s.entries[h.key]; ok {
		e.flags |= unclosed
		s.entries[h.key] = e
	}
}

func (s *shard) endClosing(h *Hold) {
	if s.closing[h.key]--; s.closing[h.key] > 0 {
		return
	}
	delete(s.closing, h.key)
	if e, ok := s.entries[h.key]; ok && !s.table.shared {
		e.flags &^= unclosed
		s.entries[h.key] = e
	}
}

// awaitClosed waits for the old connections of the session placed then to end at every replica.
func (p *Pool) awaitClosed(ctx context.Context, key Key, placed int64) {
	deadline := time.Now().Add(closeWait)
	for pause := time.Millisecond; p.Closing(key) || slices.Contains(p.settle(ctx, key), key); pause = min(2*pause, recheck) {
		if wait(ctx, nil, pause) != nil {
			return
		}
		if e, _ := p.lookup(key); e.flags&unclosed == 0 || !time.Now().Before(deadline) {
			break
		}
	}
	s := p.tableOf(key).lock(key)
	defer s.mu.Unlock()
	if e, ok := s.entries[key]; ok && e.placed == placed {
		e.flags &^= unclosed
		s.entries[key] = e
	}
}
