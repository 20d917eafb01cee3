package connect

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"limpet.dev/limpet/affinity"
)

const (
	// A pod is unreachable after this many refused dials in a row, a pause apart.
	// A dial that times out has sent several packets already, and counts double.
	dialsAsEvidence = 4
	pause           = 100 * time.Millisecond
	// maxPods bounds how many pods one request may give up on.
	maxPods = 3
	// alternativeTimeout allows for a lost packet.
	alternativeTimeout = 3 * time.Second
)

// A Retry follows one request through its failed dials. Set the exported fields;
// they stay current, so Request is the one to hold the connection with.
type Retry struct {
	Pool    *affinity.Pool
	Port    string
	Request affinity.Request
	// Keep says that failed dials are no evidence against the pod: only the pool's word moves the session.
	Keep bool

	started time.Time
	fresh   bool // the session began with this request, so no pod has its state
	peeks   bool // see [Retry.Peek]
	member  *affinity.Member
	dials   int
}

// Dial dials c, and then whatever [Retry.Next] says, until a pod answers.
func (r *Retry) Dial(ctx context.Context, c affinity.Choice, timeout time.Duration) (*net.TCPConn, affinity.Choice, error) {
	for {
		conn, err := Dial(ctx, c.Member, r.Port, timeout)
		if err == nil {
			return conn, c, nil
		}
		if c, err = r.Next(ctx, c, err); err != nil {
			return nil, affinity.Choice{}, err
		}
	}
}

// Next is told that the dial for c failed, and returns what to dial next, after
// a pause if that is the same pod. An error ends the request: it is dialErr, or
// one of the pool's.
func (r *Retry) Next(ctx context.Context, c affinity.Choice, dialErr error) (affinity.Choice, error) {
	if ctx.Err() != nil || isLocal(dialErr) {
		return affinity.Choice{}, dialErr
	}
	if r.started.IsZero() {
		r.started = time.Now()
		r.fresh = isFresh(c.Reason)
	}
	if r.member != c.Member {
		r.member, r.dials = c.Member, 0
	}
	if r.dials++; r.Keep {
		return r.awaitPool(ctx, c.Member, dialErr)
	}
	silent := isSilence(dialErr)
	if silent {
		r.dials++
	}

	noPort := errors.Is(dialErr, ErrNoPort)
	// No other request can share a session without a key, or one whose cookie is not yet out.
	alone := r.fresh && r.Request.Mode != affinity.Pinned
	switch {
	case c.Member.Context().Err() != nil:
		return r.pick(ctx, c, dialErr) // the pool knows better by now
	case alone || noPort && r.fresh:
	case r.waits():
		c.Member.Refused()
		if err := r.Pool.Await(ctx, pause); err != nil {
			return affinity.Choice{}, err
		}
		return r.pick(ctx, c, dialErr)
	case r.dials < dialsAsEvidence && !c.Member.Suspected():
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return affinity.Choice{}, dialErr
		}
		return r.pick(ctx, c, dialErr)
	case r.livesOnOtherPorts(ctx, c.Member):
		c.Member.Refused()
		return affinity.Choice{}, dialErr
	case ctx.Err() != nil:
		return affinity.Choice{}, dialErr
	}

	// A refusal costs the next new session little, but a silence costs it seconds.
	if !noPort && (r.dials >= dialsAsEvidence || silent) {
		c.Member.Suspect()
	}
	if !noPort {
		c.Member.Refused()
	}
	if !r.giveUp(ctx, c.Member) {
		return affinity.Choice{}, dialErr
	}
	return r.pick(ctx, c, dialErr)
}

func isFresh(reason affinity.Reason) bool {
	return reason == affinity.ReasonPlaced || reason == affinity.ReasonBalanced
}

// waits reports whether the request still waits for its session's pod.
func (r *Retry) waits() bool {
	return !r.fresh && r.Request.OnFailure == affinity.WaitOnFailure && time.Since(r.started) < r.Request.Wait
}

// livesOnOtherPorts reports whether only this port of the session's pod is down.
func (r *Retry) livesOnOtherPorts(ctx context.Context, m *affinity.Member) bool {
	return !r.fresh && answersElsewhere(ctx, m, r.Port)
}

// giveUp counts the member as failed, and reports whether the pool should be asked again.
func (r *Retry) giveUp(ctx context.Context, m *affinity.Member) bool {
	r.Request.Failed = append(r.Request.Failed, m)
	moves := !r.fresh && r.Request.OnFailure != affinity.FailOnFailure
	if len(r.Request.Failed) > maxPods || moves && !r.findAlternative(ctx) {
		return false
	}
	if r.fresh || r.Request.OnFailure == affinity.WaitOnFailure {
		r.Request.OnFailure = affinity.MoveOnFailure
	}
	return true
}

// awaitPool gives the pool a few pauses in which to hear that the pod has gone.
func (r *Retry) awaitPool(ctx context.Context, m *affinity.Member, dialErr error) (affinity.Choice, error) {
	if r.dials == dialsAsEvidence || isTimeout(dialErr) && m.Context().Err() == nil {
		m.Refused()
		return affinity.Choice{}, dialErr
	}
	if err := r.Pool.Await(ctx, pause); err != nil {
		return affinity.Choice{}, err
	}
	return r.Pool.Pick(ctx, r.Request)
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

func isSilence(err error) bool { return isTimeout(err) || errors.Is(err, syscall.EHOSTUNREACH) }

// findAlternative reports whether a pod that the session could move to takes a
// connection, and adds those that do not to the failed. When none does, the
// fault is likely the whole application's or ours, and the session stays.
func (r *Retry) findAlternative(ctx context.Context) bool {
	for len(r.Request.Failed) <= maxPods {
		m := r.Pool.Place(r.Request.Key, r.Request.Failed...)
		if m == nil {
			return false
		}
		if r.try(ctx, m, alternativeTimeout) == nil {
			return true
		}
		r.Request.Failed = append(r.Request.Failed, m)
	}
	return false
}

func (r *Retry) pick(ctx context.Context, last affinity.Choice, dialErr error) (affinity.Choice, error) {
	request := r.Request
	request.Wait -= time.Since(r.started)
	c, err := r.Pool.Pick(ctx, request)
	if errors.Is(err, affinity.ErrNoPod) && len(request.Failed) > 0 {
		return c, dialErr
	}
	if err == nil && (r.fresh && c.Reason != affinity.ReasonBalanced || c.Member == last.Member) {
		c.Reason = last.Reason // to the client, it is still the same request
		if r.fresh || c.State == affinity.SessionHeld {
			c.State, c.From = last.State, last.From
		}
	}
	return c, err
}
