// Package fairshare admits work to a door: under a limit that no one pool can use
// up, and not during a shutdown.
package fairshare

import "sync/atomic"

// A share may grow until it holds this many times what is still free: alone,
// seven eighths of the limit. It is crowded from three quarters.
const (
	fullAt    = 7
	crowdedAt = 3
)

// A Limit is a number of places.
type Limit struct{ free atomic.Int64 }

// New returns a limit of n places.
func New(n int) *Limit {
	l := new(Limit)
	l.free.Store(int64(n))
	return l
}

// A Share is the places that one user of a [Limit] holds. It is safe for concurrent use.
type Share struct {
	limit *Limit
	held  atomic.Int64
}

// Share returns a new, empty share.
func (l *Limit) Share() *Share { return &Share{limit: l} }

// Take takes a place, if the share may have one more.
func (s *Share) Take() bool {
	for {
		free := s.limit.free.Load()
		if s.held.Load() >= fullAt*free {
			return false
		}
		if s.limit.free.CompareAndSwap(free, free-1) {
			s.held.Add(1)
			return true
		}
	}
}

// Return gives back a place that was taken.
func (s *Share) Return() {
	s.held.Add(-1)
	s.limit.free.Add(1)
}

// Crowded reports whether the share is near its end, and should give back what it can spare.
func (s *Share) Crowded() bool { return s.held.Load() >= crowdedAt*s.limit.free.Load() }
