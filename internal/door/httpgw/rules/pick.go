package rules

import (
	"context"
	"errors"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
)

// pick asks the pool for the session's pod.
type pick struct{ *backend }

func newPick(b *backend) stage { return when(b.Pod == nil, pick{b}) }

// request fills in what the pool is asked about the exchange's session.
func (b pick) request(x *Exchange) *affinity.Request {
	s, ask := &x.session, &x.retry.Request
	x.retry.Pool, x.retry.Port, *ask = b.pool, b.Port, b.Policy.Request(s.Key, s.Mode)
	if s.Mode == affinity.Carried {
		if ask.Ticket = s.Ticket; s.Ticket.Pod == 0 {
			s.Key = b.issuer.NewKey()
			ask.Key = s.Key
		}
		if b.issuer.Idle > 0 {
			ask.Timeout = b.issuer.Idle
		}
	} else if s.Issued() {
		ask.Timeout = b.issuer.PinTimeout
	}
	ask.Handshake = s.Mode == affinity.Learned && x.source.Preset != ""
	if s.HideOwnValue(); b.learns || b.AppHeaders {
		x.prepareOpening(ask)
	}
	if x.followsEngineIO() { // no session returns from its WebSocket to polling
		ask.Timeout, ask.Linger = b.engineIOTimeout(), affinity.DefaultLinger
	}
	return ask
}

func (b pick) run(x *Exchange) Step {
	ask := b.request(x)
	var err error
	if x.choice, err = b.pool.TryPick(*ask); err == nil {
		return next
	} else if !errors.Is(err, affinity.ErrWouldBlock) {
		return x.refuse(refusalOf(err), nil)
	}
	return x.wait(func(ctx context.Context) Step {
		var err error
		if x.choice, err = b.pool.Pick(ctx, *ask); err != nil {
			return x.refuse(refusalOf(err), nil)
		}
		return next
	})
}

// issue gives the client Limpet's cookie.
type issue struct{}

func newIssue(b *backend) responseStage { return whenResponding(b.issuer != nil, issue{}) }

func (issue) respond(x *Exchange, status int, h *message.Header) {
	switch {
	case !x.session.Issued():
	case x.wishes != nil && x.wishes.ReleaseOwn && x.session.Mode == affinity.Carried:
		x.session.Withdraw(h) // or it would still lead to this pod when the end is forgotten
	default:
		x.session.Issue(status, h, &x.choice, x.learn)
	}
}
