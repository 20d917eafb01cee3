package relay

import (
	"bytes"
	"sync/atomic"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/fairshare"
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

	rooms [rooms]*fairshare.Keyed[*affinity.Pool]
	// streams is the weight of all open HTTP/2 requests, held or not.
	streams    atomic.Int64
	maxStreams int64
	nextShed   atomic.Int64 // a time of the loops
	workers    []*Worker
}

// A share is one pool's.
type share struct {
	all  *Shares
	pool *affinity.Pool
	in   [rooms]*fairshare.Share
}

// NewShares divides a door that takes so many connections and HTTP/2 requests.
func NewShares(connections, streams int) *Shares {
	all := &Shares{maxStreams: int64(streams)}
	all.rooms[connectionRoom] = fairshare.NewKeyed[*affinity.Pool](int64(connections))
	all.rooms[streamRoom] = fairshare.NewKeyed[*affinity.Pool](int64(streams))
	return all
}

func (all *Shares) join(pool *affinity.Pool) *share {
	return &share{all, pool, [rooms]*fairshare.Share{all.rooms[connectionRoom].Join(pool), all.rooms[streamRoom].Join(pool)}}
}

func (s *share) leave() {
	for _, r := range s.all.rooms {
		r.Leave(s.pool)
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
		s.in[r].Add(n)
	}
}

func (s *share) admits(x *exchange) bool {
	own := s.in[x.room()]
	return !own.Exceeds(lastingFactor) || !s.all.Divided.Load() || !x.asksToLast() && (!own.Exceeds(anyFactor) || x.rules.Established())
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
