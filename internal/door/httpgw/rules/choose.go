package rules

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/http"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/connect"
	"limpet.dev/limpet/internal/snapshot"
)

// reasonNamed is why a per-pod route chose its pod.
const reasonNamed affinity.Reason = "named"

// choose finds the request's backend and pod. Without ctx it returns Wait rather than block.
func (x *Exchange) choose(ctx context.Context) Step {
	r := x.rule
	switch {
	case len(r.backends) == 0:
		return x.closed(http.StatusInternalServerError, "the rule has no backend")
	case len(r.backends) == 1:
		return x.use(ctx, &r.backends[0], r.weight > 0)
	}
	b, key := x.homeBackend()
	if b == nil {
		return x.use(ctx, r.byWeight(key), r.weight > 0)
	}
	return x.use(ctx, b, true)
}

// homeBackend returns the backend on which the request's session lives, if any,
// and else a number for the weights. That comes from the key where there is one,
// so that parallel first requests, and other replicas, agree.
func (x *Exchange) homeBackend() (home *backend, lot uint64) {
	lot = rand.Uint64()
	var rank int64
	for i := range x.rule.backends {
		b := &x.rule.backends[i]
		c, refused := x.claim(b)
		if refused != nil || c.key == (affinity.Key{}) {
			continue
		}
		lot = binary.BigEndian.Uint64(c.key[8:])
		// Of two cookies the newer counts, since the older was left behind. Of two
		// pins the older does, since the newer came from another route.
		pod, placed := c.ticket.Pod, c.ticket.Placed
		if c.mode != affinity.Carried {
			pin, ok := b.pool.Lookup(c.key)
			if !ok {
				continue
			}
			pod, placed = affinity.IDOf(pin.Pod), -pin.Placed.UnixMicro()
		}
		if (home == nil || placed > rank) && !b.isLeft(pod) {
			home, rank = b, placed
		}
	}
	return home, lot
}

// isLeft reports whether a session that must move anyway should leave its backend
// too, because that has no pod to move to.
func (b *backend) isLeft(pod affinity.PodID) bool {
	if m := b.pool.Member(pod); b.Policy.OnFailure != affinity.MoveOnFailure || m != nil && serves(m) {
		return false
	}
	for _, m := range b.pool.Members() {
		if serves(m) {
			return false
		}
	}
	return true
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
func (x *Exchange) use(ctx context.Context, b *backend, open bool) Step {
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
			x.session.key = affinity.RandomKey()
			request.Key = x.session.key
		}
		if b.issuer.Idle > 0 {
			request.Timeout = b.issuer.Idle
		}
	}
	x.retry = connect.Retry{Pool: b.pool, Port: b.Port, Request: request}
	return x.pick(ctx)
}

func (x *Exchange) hasSession() bool {
	if c := &x.session; c.mode == affinity.Carried || c.mode == affinity.Keyless {
		return c.ticket.Pod != 0
	}
	_, pinned := x.backend.pool.Lookup(x.session.key)
	return pinned
}

func (x *Exchange) pick(ctx context.Context) Step {
	var err error
	if ctx == nil {
		x.choice, err = x.backend.pool.TryPick(x.retry.Request)
	} else {
		x.choice, err = x.backend.pool.Pick(ctx, x.retry.Request)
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
	x.choice = affinity.Choice{Member: m, Reason: reasonNamed}
	if !serves(m) {
		return x.refuse(podNotReady, nil)
	}
	x.retry = connect.Retry{Request: affinity.Request{Mode: affinity.Keyless}}
	return x.forward(len(x.path) - len(rest))
}

// DialFailed is told why x.Member could not be dialled, and returns Forward, to
// the same member or another, or Reply. It blocks.
func (x *Exchange) DialFailed(ctx context.Context, err error) Step {
	if x.backend.Pod != nil {
		return x.refuse(podUnreachable, err)
	}
	x.release() // or the move that this request makes would close its own connection
	choice, err := x.retry.Next(ctx, x.choice, err)
	if err != nil {
		return x.refuse(refusalOf(err), err)
	}
	x.choice, x.Member = choice, choice.Member
	x.rehold()
	return Forward
}
