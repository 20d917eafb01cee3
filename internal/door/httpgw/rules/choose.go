package rules

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/upstream/connect"
)

// reasonNamed is why a per-pod route chose its pod.
const reasonNamed affinity.Reason = "named"

// choose finds the request's backend and pod.
func (x *Exchange) choose() Step {
	r := x.rule
	switch len(r.backends) {
	case 0:
		return x.closed(http.StatusInternalServerError, "the rule has no backend")
	case 1:
		return x.use(&r.backends[0], r.weight > 0)
	}
	home, lot := x.homeBackend()
	if r.Canary != nil {
		return x.use(x.canarySide(home, lot), true)
	}
	if home.backend != nil {
		return x.use(home.backend, true)
	}
	return x.use(r.byWeight(lot), r.weight > 0)
}

// A home is the backend on which a session lives, if any.
type home struct {
	*backend
	mode affinity.Mode // Keyless where the request names a pod
}

// homeBackend also returns a lot for the weights. That comes from the key where
// there is one, so that parallel first requests, and other replicas, agree.
func (x *Exchange) homeBackend() (h home, lot uint64) {
	lot = rand.Uint64()
	var best [3]int64
	for i := range x.rule.backends {
		b := &x.rule.backends[i]
		if b.pool != nil && b.Pod != nil {
			if m, _ := b.Pod.Find(b.pool, x.host, x.path); m != nil {
				return home{b, affinity.Keyless}, lot
			}
		}
		c, refused := x.claim(b)
		if refused != nil || c.key == (affinity.Key{}) {
			continue
		}
		lot = binary.BigEndian.Uint64(c.key[8:])
		// Of two cookies that match alike the newer counts, since the older was left
		// behind. Of two pins the older does, since the newer came from another route.
		pod, mode, rank := c.ticket.Pod, c.mode, [3]int64{int64(c.match), c.ticket.Placed}
		if c.issued {
			// Two ports of one Service find the same session.
			if mode = affinity.Carried; c.ownScope || b.issuer.madeKey(c.held.Key) {
				rank[2] = 1
			}
		} else if pin, ok := b.pool.Lookup(c.key); ok {
			pod, rank[1] = affinity.IDOf(pin.Pod), -pin.Placed.UnixMicro()
		}
		if pod != 0 && (h.backend == nil || slices.Compare(rank[:], best[:]) > 0) && !b.isLeft(pod) {
			h, best = home{b, mode}, rank
		}
	}
	return h, lot
}

// canarySide lets a request choose its side over a pin, whose key its client may
// share with others, but not over a cookie.
func (x *Exchange) canarySide(h home, lot uint64) *backend {
	c, primary, canary := x.rule.Canary, &x.rule.backends[0], &x.rule.backends[1]
	if h.backend != nil && (h.mode == affinity.Keyless || h.mode == affinity.Carried && !c.Unsticky) {
		return h.backend
	}
	if c.Unsticky {
		h, lot = home{}, rand.Uint64()
	}
	side := x.rule.byWeight(lot)
	switch wish := x.canaryWish(c); {
	case wish == "always":
		side = canary
	case wish == "never":
		side = primary
	case h.backend != nil:
		return h.backend
	}
	if h.backend != canary && !canary.hasPods() {
		return primary
	}
	return side
}

func (x *Exchange) canaryWish(c *snapshot.Canary) string {
	if wish, ok := x.firstValue(c.Header.Name); ok {
		switch {
		case c.Header.Value != "" || c.Header.Regex != nil:
			if valueMatches(&c.Header, wish) {
				return "always"
			}
		case wish == "always" || wish == "never":
			return wish
		}
	}
	if c.Cookie == "" {
		return ""
	}
	return x.value(snapshot.Source{Kind: snapshot.AppCookie, Name: c.Cookie})
}

// isLeft reports whether a session that must move anyway should start anew by the
// weights, because its backend has no pod to move to.
func (b *backend) isLeft(pod affinity.PodID) bool {
	if m := b.pool.Member(pod); b.Policy.OnFailure != affinity.MoveOnFailure || m != nil && serves(m) || b.pool.Awaits(pod) {
		return false
	}
	return !b.hasPods()
}

func (b *backend) hasPods() bool {
	return b.pool != nil && slices.ContainsFunc(b.pool.Members(), serves)
}

func serves(m *affinity.Member) bool { return m.Pod().State != affinity.NotReady }

func (r *rule) byWeight(lot uint64) *backend {
	lot %= max(r.weight, 1)
	for i := range r.backends {
		weight := uint64(max(r.backends[i].Weight, 0))
		if lot < weight {
			return &r.backends[i]
		}
		lot -= weight
	}
	return &r.backends[0]
}

// use sends the request to b. Unless open is set, b takes no new session.
func (x *Exchange) use(b *backend, open bool) Step {
	x.backend = b
	var refused *refusal
	if x.session, refused = x.claim(b); refused != nil {
		return x.refuse(refused, nil)
	}
	switch {
	case !open && !x.hasSession():
		return x.closed(http.StatusInternalServerError, "every backend has weight 0")
	case b.Status != 0:
		return x.closed(b.Status, b.Cause)
	case b.Pod != nil:
		return x.usePod(b.Pod)
	}
	request := b.Policy.Request(x.session.key, x.session.mode)
	if request.Mode == affinity.Carried {
		if request.Ticket = x.session.ticket; request.Ticket.Pod == 0 {
			x.session.key = b.issuer.newKey()
			request.Key = x.session.key
		}
		if b.issuer.Idle > 0 {
			request.Timeout = b.issuer.Idle
		}
	} else if x.session.issued {
		request.Timeout = b.issuer.pinTimeout
	}
	if c := &x.session; c.isApps && c.hasOther && c.hasMain {
		x.hideOwnValue(b.issuer.Name)
	}
	x.retry = connect.Retry{Pool: b.pool, Port: b.Port, Request: request}
	return x.pick()
}

func (x *Exchange) hasSession() bool {
	if c := &x.session; c.mode == affinity.Carried || c.mode == affinity.Keyless {
		return c.ticket.Pod != 0
	}
	_, pinned := x.backend.pool.Lookup(x.session.key)
	return pinned
}

func (x *Exchange) pick() Step {
	var err error
	if x.ctx == nil {
		x.choice, err = x.backend.pool.TryPick(x.retry.Request)
	} else {
		x.choice, err = x.backend.pool.Pick(x.ctx, x.retry.Request)
	}
	switch {
	case err == nil:
		return x.forward(0)
	case errors.Is(err, affinity.ErrWouldBlock):
		return Wait
	default:
		return x.refuse(refusalOf(err), nil)
	}
}

func (x *Exchange) usePod(selector *snapshot.PodSelector) Step {
	m, rest := selector.Find(x.backend.pool, x.host, x.path)
	if m == nil {
		return x.refuse(unknownPod, nil)
	}
	if selector.From == snapshot.PodFromPath && x.evadesGuard(x.raw[x.rawOffset(len(x.path)-len(rest)):]) {
		x.detail = "without its prefix, the path is that of a guarded route"
		return x.refuse(forbidden, nil)
	}
	x.choice = affinity.Choice{Member: m, Reason: reasonNamed}
	if !serves(m) {
		return x.refuse(podNotReady, nil)
	}
	x.retry = connect.Retry{Request: affinity.Request{Mode: affinity.Keyless}}
	return x.forward(len(x.path) - len(rest))
}

// evadesGuard reports whether an open per-pod route, by stripping its prefix,
// would lead around the guard that the host has on a part of the same pool's paths.
func (x *Exchange) evadesGuard(stripped string) bool {
	if x.rule.Filters.Guard != nil {
		return false
	}
	path, _ := x.loosely(stripped)
	other := x.match(path)
	return other != nil && (other.Filters.Guard != nil || other.Status != 0) && !other.matchesPath("/") &&
		slices.ContainsFunc(other.backends, func(b backend) bool { return b.pool == x.backend.pool })
}
