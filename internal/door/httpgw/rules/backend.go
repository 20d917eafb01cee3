package rules

import (
	"encoding/binary"
	"math/rand/v2"
	"net/http"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/sticky"
	"limpet.dev/limpet/internal/model/snapshot"
)

// newBackendChoice returns the last of a rule's stages, which goes on to those of a backend.
func newBackendChoice(r *rule) stage {
	switch len(r.backends) {
	case 0:
		return closed{http.StatusInternalServerError, "the rule has no backend"}
	case 1:
		return r.backends[0]
	}
	return split{}
}

func (b *backend) run(x *Exchange) Step {
	x.backend, x.todo = b, b.stages
	return next
}

// A split chooses among several backends: the session's own, else by the canary or the weights.
type split struct{}

func (split) run(x *Exchange) Step {
	home, lot := homeBackend(x)
	x.session = sticky.Session{}
	switch {
	case x.rule.Canary != nil:
		x.anyWeight = true
		return canarySide(x, home, lot).run(x)
	case home.backend != nil:
		x.anyWeight = true
		return home.run(x)
	}
	return x.rule.byWeight(lot).run(x)
}

// A home is the backend on which a session lives, if any.
type home struct {
	*backend
	mode affinity.Mode // Keyless where the request names a pod
}

// homeBackend also returns a lot for the weights. That comes from the key where
// there is one, so that parallel first requests, and other replicas, agree.
func homeBackend(x *Exchange) (h home, lot uint64) {
	lot = rand.Uint64()
	var best [3]int64
	for i := range x.rule.backends {
		b := x.rule.backends[i]
		if b.pool != nil && b.Pod != nil {
			if m, _ := b.Pod.Find(b.pool, x.req.Host, x.req.Path); m != nil {
				return home{b, affinity.Keyless}, lot
			}
		}
		c := &x.session
		*c = sticky.Session{}
		if _, refused := x.readSession(b, c); refused != nil || c.Key == (affinity.Key{}) {
			continue
		}
		lot = binary.BigEndian.Uint64(c.Key[8:])
		pod, mode, rank := c.Ticket.Pod, c.Mode, [3]int64{}
		if c.Issued() {
			mode, rank = affinity.Carried, c.Rank()
		} else if pin, ok := b.pool.Lookup(c.Key); ok {
			// Of two pins the older counts, since the newer came from another route.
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
func canarySide(x *Exchange, h home, lot uint64) *backend {
	c, primary, canary := x.rule.Canary, x.rule.backends[0], x.rule.backends[1]
	if h.backend != nil && (h.mode == affinity.Keyless || h.mode == affinity.Carried && !c.Unsticky) {
		return h.backend
	}
	if c.Unsticky {
		h, lot = home{}, rand.Uint64()
	}
	side := x.rule.byWeight(lot)
	switch wish := canaryWish(x, c); {
	case wish == "always":
		side = canary
	case wish == "never":
		side = primary
	case h.backend != nil && (h.Weight > 0 || !c.EmptyAtZero):
		return h.backend
	}
	if h.backend != canary && !canary.hasPods() {
		return primary
	}
	return side
}

func canaryWish(x *Exchange, c *snapshot.Canary) string {
	if wish, ok := x.req.FirstValue(c.Header.Name); ok {
		switch {
		case c.Header.Value != "" || c.Header.Regex != nil:
			if route.ValueMatches(&c.Header, wish) {
				return "always"
			}
		case wish == "always" || wish == "never":
			return wish
		}
	}
	if c.Cookie == "" {
		return ""
	}
	return x.req.Value(&snapshot.Source{Kind: snapshot.AppCookie, Name: c.Cookie})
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
			return r.backends[i]
		}
		lot -= weight
	}
	return r.backends[0]
}
