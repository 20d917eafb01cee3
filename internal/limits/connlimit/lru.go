package connlimit

import (
	"container/list"
	"io"
	"net/netip"
	"sync"
)

// An LRU bounds the connections of a small server, whose requests are short. It always lets a
// newcomer in: past the limit, the client that has the most loses its least recently used. So
// a flood displaces only itself. Unlike a [Table], it takes a lock for each request.
type LRU struct {
	limit int

	mu    sync.Mutex
	kept  int
	order list.List          // of the entries that are not kept, from the longest unused
	from  map[netip.Addr]int // how many of those each client has
}

// An Entry is one connection's place in an [LRU].
type Entry struct {
	Client netip.Addr

	lru     *LRU
	conn    io.Closer
	place   *list.Element // nil while it is kept, and once it is removed
	removed bool
}

// NewLRU returns room for limit connections.
func NewLRU(limit int) *LRU { return &LRU{limit: limit, from: map[netip.Addr]int{}} }

// Add lets a connection in, and returns the entry of the one that it closed for that, if any.
func (l *LRU) Add(conn io.Closer, client netip.Addr) (e, evicted *Entry) {
	e = &Entry{Client: client, lru: l, conn: conn}
	l.mu.Lock()
	if l.order.Len()+l.kept >= l.limit {
		evicted = l.oldestOfBusiest()
		evicted.removed = true
		evicted.dequeue()
	}
	e.enqueue()
	l.mu.Unlock()
	if evicted != nil {
		_ = evicted.conn.Close()
	}
	return e, evicted
}

func (l *LRU) oldestOfBusiest() *Entry {
	most := 0
	for _, n := range l.from {
		most = max(most, n)
	}
	for place := l.order.Front(); ; place = place.Next() { // Keep always leaves some
		if e := place.Value.(*Entry); l.from[e.Client] == most {
			return e
		}
	}
}

// Used makes the connection the last to be closed.
func (e *Entry) Used() {
	e.lru.mu.Lock()
	defer e.lru.mu.Unlock()
	if e.place != nil {
		e.lru.order.MoveToBack(e.place)
	}
}

// Remove frees the place of a connection that has ended.
func (e *Entry) Remove() {
	e.lru.mu.Lock()
	defer e.lru.mu.Unlock()
	e.removed = true
	e.dequeue()
}

// neverKept is the places, or else half of them, that [Entry.Keep] leaves for newcomers.
const neverKept = 64

// Keep protects the connection until release is called. It fails if too many are kept.
func (e *Entry) Keep() (release func(), ok bool) {
	l := e.lru
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kept >= l.limit-max(min(neverKept, l.limit/2), 1) || e.place == nil {
		return nil, false
	}
	l.kept++
	e.dequeue()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.kept--; !e.removed {
			e.enqueue()
		}
	}, true
}

func (e *Entry) enqueue() {
	e.place = e.lru.order.PushBack(e)
	e.lru.from[e.Client]++
}

func (e *Entry) dequeue() {
	if e.place == nil {
		return
	}
	l := e.lru
	l.order.Remove(e.place)
	e.place = nil
	if l.from[e.Client]--; l.from[e.Client] == 0 {
		delete(l.from, e.Client)
	}
}
