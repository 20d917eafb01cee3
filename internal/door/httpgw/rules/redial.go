package rules

import (
	"context"

	"limpet.dev/limpet/affinity"
)

// DialFailed is told why x.Member could not be dialled, and returns Forward, to
// the same member or another, or Reply. It blocks.
func (x *Exchange) DialFailed(ctx context.Context, err error) Step {
	if refusalOf(err) == podTLS { // one route's wrong CA must move no session
		return x.refuse(podTLS, err)
	}
	if x.backend.Pod != nil {
		if ctx.Err() == nil {
			x.Member.Refused()
		}
		return x.refuse(podUnreachable, err)
	}
	x.release() // or the move that this request makes would close its own connection
	x.retry.Keep = x.keeps(x.Member)
	choice, err := x.retry.Next(ctx, x.choice, err)
	if err != nil {
		return x.refuse(refusalOf(err), err)
	}
	x.turnTo(choice)
	return Forward
}

// keeps reports whether failed dials to m leave the session there.
func (x *Exchange) keeps(m *affinity.Member) bool {
	return x.backend.Policy.KeepWhileReady && x.session.Ticket.Pod == m.ID()
}
