package rules

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
)

// An Outcome is how an attempt has ended: the status of the pod's response, or one of these.
type Outcome int

// The outcomes without a response.
const (
	Broken Outcome = -1 - iota
	TimedOut
)

// MayRetry reports whether a forwarded exchange's rule has retries left for it.
func (x *Exchange) MayRetry() bool {
	return x.rule.Retry != nil && len(x.tried) < x.rule.Retry.Attempts
}

// Retries reports whether [Exchange.Retry] is to follow the outcome, if the door still has the body.
func (x *Exchange) Retries(outcome Outcome, idempotent bool) bool {
	r := x.rule.Retry
	switch {
	case !x.MayRetry(), r.Within > 0 && time.Since(x.req.Start) >= r.Within:
		return false
	case x.wishes != nil: // a pod that claims or releases a session has acted on the request
		return false
	case outcome == Broken:
		return r.Errors && (idempotent || r.AnyMethodOnFailure)
	case outcome == TimedOut:
		return r.Timeouts && (idempotent || r.AnyMethodOnFailure)
	}
	return slices.Contains(r.Codes, int(outcome)) && (idempotent || r.AnyMethodOnCodes)
}

// Retry pauses, and returns Forward or Reply. A failed attempt is no evidence against
// a pod, so a session leaves its own only if the pool says that it cannot serve. It blocks.
func (x *Exchange) Retry(ctx context.Context) Step {
	x.tried = append(x.tried, x.Member)
	if pause := x.rule.Retry.Backoff; pause > 0 {
		select {
		case <-time.After(pause + rand.N(pause/2+1)):
		case <-ctx.Done():
			return x.refuse(clientLeft, nil)
		}
	}
	x.router.rules.retries.Inc()
	b, r, last := x.backend, x.retry.Request, x.choice
	// No other request can share a session whose cookie is not yet out.
	free := last.Reason == affinity.ReasonBalanced || last.Reason == affinity.ReasonPlaced && r.Mode != affinity.Pinned
	if free {
		other := r
		other.Failed, other.OnFailure = slices.Concat(r.Failed, x.tried), affinity.MoveOnFailure
		if b.pool.Place(r.Key, other.Failed...) != nil {
			x.release()
			if choice, err := b.pool.Pick(ctx, other); err == nil {
				choice.Reason, choice.State, choice.From = last.Reason, last.State, last.From
				x.turnTo(choice)
				return Forward
			}
			x.rehold()
		}
	}
	if b.Pod != nil || free && x.Member.Context().Err() == nil && serves(x.Member) {
		return Forward
	}
	// The session may have been moved in the meantime.
	x.release() // or the move would close this request's own connection
	choice, err := b.pool.Pick(ctx, r)
	if err != nil {
		return x.refuse(refusalOf(err), err)
	}
	if choice.Member == last.Member { // to the client and the pod, it is still the same request
		choice.Reason, choice.State, choice.From = last.Reason, last.State, last.From
	}
	x.turnTo(choice)
	return Forward
}
