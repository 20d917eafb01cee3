// Package ratelimit counts each client's requests, in bounded memory. The room is divided equally
// among namespaces, and then among each one's zones, so no tenant's clients displace another's.
package ratelimit

import (
	"container/list"
	"maps"
	"net/netip"
	"sync"
	"time"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

// leastRoom keeps a zone of some use however many there are. It is less than the zone's object takes.
const leastRoom = 16

// Zones are one for each object that has limits. They outlive snapshots, and are safe for concurrent use.
type Zones struct {
	room int

	mu      sync.Mutex
	byOwner map[finding.Ref]*Zone
}

// New returns zones that remember so many clients in all, besides those with a request under way.
func New(room int) *Zones { return &Zones{room: room, byOwner: map[finding.Ref]*Zone{}} }

// Of returns an object's zone. A new one has little room until [Zones.Retain].
func (all *Zones) Of(owner finding.Ref) *Zone {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byOwner[owner] == nil {
		all.byOwner[owner] = &Zone{room: leastRoom, clients: map[netip.Addr]*Client{}, began: time.Now()}
	}
	return all.byOwner[owner]
}

// Retain forgets the zones of all other objects, and divides the room among these.
func (all *Zones) Retain(kept map[finding.Ref]*Zone) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.byOwner = map[finding.Ref]*Zone{}
	inNamespace := map[string]int{}
	for owner := range kept {
		inNamespace[owner.Namespace]++
	}
	for owner, z := range kept {
		all.byOwner[owner] = z
		z.resize(max(all.room/len(inNamespace)/inNamespace[owner.Namespace], leastRoom))
	}
}

// A Zone has the clients of one object. When it is full it forgets the longest unseen, who
// then starts anew, but never one with a request under way.
type Zone struct {
	began time.Time

	mu      sync.Mutex
	room    int
	clients map[netip.Addr]*Client
	idle    list.List // of the clients without a counted request, from the longest unseen
}

// A Client is one address in a zone.
type Client struct {
	zone  *Zone
	addr  netip.Addr
	place *list.Element // nil while open is not zero
	// due is, for each rate, the zone's age at which the client's next request is not early.
	due  [2]time.Duration
	open int
}

// A Verdict says whether a request may go on.
type Verdict uint8

// The verdicts.
const (
	Admitted Verdict = iota
	TooFast
	TooMany
)

// Admit counts a request. If it returns a client, call [Client.Done] when the request has ended.
func (z *Zone) Admit(addr netip.Addr, limit *snapshot.Limit, now time.Time) (*Client, Verdict) {
	z.mu.Lock()
	defer z.mu.Unlock()
	c, age := z.seen(addr), max(now.Sub(z.began), 0)
	for i, rate := range limit.Rates {
		if rate.Interval > 0 && c.due[i]-age > time.Duration(rate.Burst)*rate.Interval {
			return nil, TooFast
		}
	}
	for i, rate := range limit.Rates {
		c.due[i] = max(c.due[i], age) + rate.Interval
	}
	switch {
	case limit.Open <= 0:
		return nil, Admitted
	case c.open >= limit.Open:
		return nil, TooMany
	}
	if c.open++; c.place != nil {
		z.idle.Remove(c.place)
		c.place = nil
	}
	return c, Admitted
}

// Done ends a request that [Zone.Admit] has counted. A nil client has none.
func (c *Client) Done() {
	if c == nil {
		return
	}
	z := c.zone
	z.mu.Lock()
	defer z.mu.Unlock()
	if c.open--; c.open == 0 {
		c.place = z.idle.PushBack(c)
		z.trim()
	}
}

func (z *Zone) seen(addr netip.Addr) *Client {
	c := z.clients[addr]
	switch {
	case c == nil:
		c = &Client{zone: z, addr: addr}
		z.clients[addr], c.place = c, z.idle.PushBack(c)
		z.trim()
	case c.place != nil:
		z.idle.MoveToBack(c.place)
	}
	return c
}

func (z *Zone) trim() {
	for z.idle.Len() > z.room {
		delete(z.clients, z.idle.Remove(z.idle.Front()).(*Client).addr)
	}
}

func (z *Zone) resize(room int) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.room = room; z.idle.Len() > room {
		z.trim()
		z.clients = maps.Collect(maps.All(z.clients)) // a map never shrinks
	}
}
