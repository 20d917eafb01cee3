package rules

import (
	"context"
	"time"

	"limpet.dev/limpet/affinity"
)

// DialFailed is told why x.Member could not be dialled, and returns Forward, to
// the same member or another, or Reply. It blocks.
func (x *Exchange) DialFailed(ctx context.Context, err error) Step {
	if refusalOf(err) == podTLS { // one route's wrong CA must move no session
		return x.refuse(podTLS, err)
	}
	if x.backend.Pod != nil {
		return x.refuse(podUnreachable, err)
	}
	x.release() // or the move that this request makes would close its own connection
	choice, err := x.nextPod(ctx, err)
	if err != nil {
		return x.refuse(refusalOf(err), err)
	}
	x.choice, x.Member = choice, choice.Member
	x.rehold()
	return Forward
}

// A session that failed dials may not move gives its pool this long to hear that the pod has gone.
const (
	keptDials = 4
	keptPause = 100 * time.Millisecond
)

func (x *Exchange) nextPod(ctx context.Context, dialErr error) (affinity.Choice, error) {
	b := x.backend
	if !b.Policy.KeepWhileReady || x.session.Ticket.Pod != x.Member.ID() {
		return x.retry.Next(ctx, x.choice, dialErr)
	}
	if x.dials++; x.dials == keptDials || refusalOf(dialErr) == podSlow && x.Member.Context().Err() == nil {
		return affinity.Choice{}, dialErr
	}
	if err := b.pool.Await(ctx, keptPause); err != nil {
		return affinity.Choice{}, err
	}
	return b.pool.Pick(ctx, x.retry.Request)
}
