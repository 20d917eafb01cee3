package stream

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

const noBackend = "the route has no usable backend for this client"

// newSplit returns a route that chooses among several, unless there is no choice to make.
func (d *Door) newSplit(shares []snapshot.Share, protocol affinity.Protocol) *route {
	split := d.closedRoute("", protocol, noBackend)
	for _, s := range shares {
		r := d.closedRoute("", protocol, noBackend)
		if s.Pool != "" {
			r = d.newRoute(s.Target, protocol, s.ProxyProtocol)
			// Until the choice, a client counts for one of the pools, and is read as the most demanding needs.
			if split.closed != "" || readsMQTT(&r.Policy) && !readsMQTT(&split.Policy) {
				split.meter, split.Policy, split.closed = r.meter, r.Policy, ""
			}
		}
		r.weight = uint64(s.Weight)
		split.backends, split.weight = append(split.backends, r), split.weight+r.weight
	}
	if len(shares) == 1 && split.weight > 0 {
		return split.backends[0]
	}
	return split
}

// choose returns the backend that has the client's session, else one by the weights, or nil.
// The lot comes from the key, so that parallel first connections and other replicas agree.
func (r *route) choose(client netip.Addr, id []byte) (home *route) {
	lot := rand.Uint64()
	var oldest affinity.Pin
	for _, b := range r.backends {
		request := b.requestFor(client, id)
		if request.Mode != affinity.Pinned {
			continue
		}
		lot = binary.BigEndian.Uint64(request.Key[8:])
		if pin, ok := b.pool.Lookup(request.Key); ok && (home == nil || pin.Placed.Before(oldest.Placed)) && b.keeps(affinity.IDOf(pin.Pod)) {
			home, oldest = b, pin
		}
	}
	if home != nil || r.weight == 0 {
		return home
	}
	lot %= r.weight
	for _, b := range r.backends {
		if lot < b.weight {
			return b
		}
		lot -= b.weight
	}
	return nil
}

// keeps is false for a session that must move, if the backend has no pod to move it to.
func (r *route) keeps(pod affinity.PodID) bool {
	return r.Policy.OnFailure != affinity.MoveOnFailure || r.pool.Awaits(pod) ||
		slices.ContainsFunc(r.pool.Members(), func(m *affinity.Member) bool { return m.Pod().State != affinity.NotReady })
}

// refusal says why r, which may be nil, leads to no pods, if it does not.
func (r *route) refusal() error {
	switch {
	case r == nil:
		return errNoRoute
	case r.closed != "":
		return errors.New(r.closed)
	}
	return nil
}

var errNoRoute = errors.New("no route or backend takes this client")

// turnTo gives the call to the route that its own has chosen, or else ends it.
func (c *call) turnTo(r *route) bool {
	switch err := r.refusal(); {
	case err != nil:
		c.fail(closedHost, err)
	case !r.admits():
		c.why, c.failure = overloaded, errFull // r has counted it
	default:
		c.leave()
		c.route = r
		return true
	}
	c.abort()
	return false
}
