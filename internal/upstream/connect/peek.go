package connect

import (
	"context"
	"errors"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
)

// Peek follows a request as [Retry.Dial] would, from the pool's outlook for it to the pod that
// it would reach or the error that it would get. It opens and closes a connection to each pod on
// the way, and changes no session and no pod's standing. refusing are the pods that took none.
func (r Retry) Peek(ctx context.Context, o affinity.Outlook) (_ affinity.Outlook, refusing []*affinity.Member, err error) {
	r.peeks, r.fresh, r.started = true, isFresh(o.Reason), time.Now()
	for err == nil && o.Member != nil && !slices.Contains(refusing, o.Member) {
		m := o.Member
		dialErr := r.try(ctx, m, probeTimeout)
		if dialErr == nil || ctx.Err() != nil || isLocal(dialErr) {
			break
		}
		refusing, o.Member = append(refusing, m), nil
		switch {
		case r.Keep:
			err = dialErr
		case r.waits():
			o.Waits = true
		case r.livesOnOtherPorts(ctx, m), !r.giveUp(ctx, m):
			err = dialErr
		default:
			request := r.Request
			if o.Reason == affinity.ReasonMoved { // a real session would have left its pod by now, and not wait for it again
				request.OnFailure, request.Wait = affinity.WaitOnFailure, 0
			}
			if o, err = r.Pool.Peek(ctx, request); errors.Is(err, affinity.ErrNoPod) {
				err = dialErr
			}
		}
	}
	return o, refusing, err
}

// Refuses returns why a member's port takes no connection, if it does not. It changes nothing.
func Refuses(ctx context.Context, m *affinity.Member, port string) error {
	return (&Retry{Port: port, peeks: true}).try(ctx, m, probeTimeout)
}

// try opens a connection to the member, and closes it.
func (r *Retry) try(ctx context.Context, m *affinity.Member, timeout time.Duration) error {
	conn, err := dialMember(ctx, m, r.Port, timeout)
	if err != nil {
		return err
	}
	if !r.peeks {
		m.Reached()
	}
	_ = conn.Close() // nothing was sent
	return nil
}
