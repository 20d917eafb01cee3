package relay

import (
	"bytes"
	"sync"
	"sync/atomic"

	"limpet.dev/limpet/affinity"
)

// A pool may hold this many times what is left free: so one alone stops at 8/9 of the door,
// and the next at 8/9 of the rest. Past the first, it is refused the requests that are
// known to last. Past the second it is refused new sessions too, since any request may turn out to.
const lastingFactor, anyFactor = 8, 32

// A room is what an exchange takes up while it lasts.
type room uint8

const (
	connectionRoom room = iota // an HTTP/1 client's
	streamRoom                 // an HTTP/2 client's
	rooms
)

// Shares counts the held exchanges of each pool, for all of a door's workers. Those never
// lose their place, so without a share one pool's could keep out the clients of all.
type Shares struct {
	// Divided says that the door serves several pools. One alone may have all of it.
	Divided atomic.Bool

	size [rooms]int64
	held [rooms]atomic.Int64
	// streams is the weight of all open HTTP/2 requests, held or not.
	streams  atomic.Int64
	nextShed atomic.Int64 // a time of the loops
	workers  []*Worker

	mu    sync.Mutex
	pools map[*affinity.Pool]*share
}

// A share is one pool's.
type share struct {
	all   *Shares
	pool  *affinity.Pool
	held  [rooms]atomic.Int64
	users int // guarded by all.mu
}

// NewShares divides a door that takes so many connections and HTTP/2 requests.
func NewShares(connections, streams int) *Shares {
	return &Shares{size: [rooms]int64{int64(connections), int64(streams)}, pools: map[*affinity.Pool]*share{}}
}

func (all *Shares) join(pool *affinity.Pool) *share {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.pools[pool]
	if s == nil {
		s = &share{all: all, pool: pool}
		all.pools[pool] = s
	}
	s.users++
	return s
}

func (s *share) leave() {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	if s.users--; s.users == 0 {
		delete(s.all.pools, s.pool)
	}
}

// recount brings the exchange's part in its pool's share up to date. One whose client
// stalls has none, since it gives way to newcomers.
func (x *exchange) recount() {
	var now *share
	if x.home != nil && x.held && !x.stalled {
		now = x.home.share
	}
	if now != x.counted {
		x.counted.add(x.room(), -x.weight)
		now.add(x.room(), x.weight)
		x.counted = now
	}
}

func (s *share) add(r room, n int64) {
	if s != nil {
		s.held[r].Add(n)
		s.all.held[r].Add(n)
	}
}

func (s *share) admits(x *exchange) bool {
	r := x.room()
	own := s.held[r].Load()
	if own == 0 || !s.all.Divided.Load() {
		return true
	}
	free := s.all.size[r] - s.all.held[r].Load()
	return own < lastingFactor*free || !x.asksToLast() && (own < anyFactor*free || x.rules.Established())
}

func (x *exchange) room() room {
	if x.client.wire() == nil {
		return streamRoom
	}
	return connectionRoom
}

func (x *exchange) asksToLast() bool {
	accept, _ := x.req.Header.Get("Accept")
	return len(x.req.Upgrade) > 0 || bytes.Contains(accept, []byte("text/event-stream"))
}
