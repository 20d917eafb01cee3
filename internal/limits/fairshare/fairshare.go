// Package fairshare admits work to a door: under a limit that no one pool can use
// up, and not during a shutdown.
package fairshare

import (
	"sync"
	"sync/atomic"
)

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
func (s *Share) Take() bool { return s.TakeN(1) }

// TakeN takes n places, if the share could take them one by one.
func (s *Share) TakeN(n int64) bool {
	for {
		free := s.limit.free.Load()
		if s.held.Load()+n-1 >= fullAt*(free-n+1) {
			return false
		}
		if s.limit.free.CompareAndSwap(free, free-n) {
			s.held.Add(n)
			return true
		}
	}
}

// Most returns how much of a limit of n places one share can take.
func Most(n int64) int64 { return n / (fullAt + 1) * fullAt }

// Add counts n more places, or fewer, without asking. It is for work that cannot be refused any more.
func (s *Share) Add(n int64) {
	s.held.Add(n)
	s.limit.free.Add(-n)
}

// Return gives back a place that was taken.
func (s *Share) Return() { s.Add(-1) }

// Exceeds reports whether the share holds something, and at least factor times what is still free.
func (s *Share) Exceeds(factor int64) bool {
	held := s.held.Load()
	return held > 0 && held >= factor*s.limit.free.Load()
}

// Crowded reports whether the share is near its end, and should give back what it can spare.
func (s *Share) Crowded() bool { return s.held.Load() >= crowdedAt*s.limit.free.Load() }

// A Keyed is a limit whose shares are found by a key. It keeps those that have users or places.
type Keyed[K comparable] struct {
	limit  *Limit
	mu     sync.Mutex
	shares map[K]*keyedShare
}

type keyedShare struct {
	Share
	users int
}

// NewKeyed returns a limit of n places.
func NewKeyed[K comparable](n int64) *Keyed[K] {
	k := &Keyed[K]{limit: new(Limit), shares: map[K]*keyedShare{}}
	k.limit.free.Store(n)
	return k
}

// Join returns the key's share, which may be used until [Keyed.Leave].
func (k *Keyed[K]) Join(key K) *Share {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.shares[key] == nil {
		k.shares[key] = &keyedShare{Share: Share{limit: k.limit}}
	}
	k.shares[key].users++
	return &k.shares[key].Share
}

// Leave undoes one [Keyed.Join].
func (k *Keyed[K]) Leave(key K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.shares[key]
	if s.users--; s.users == 0 && s.held.Load() == 0 {
		delete(k.shares, key)
	}
}
