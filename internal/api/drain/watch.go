package drain

import (
	"context"
	"errors"
	"time"
)

// ErrTimeout means that the pod was not empty in time.
var ErrTimeout = errors.New("the pod still has sessions")

// patience is how long a watch outlasts replicas that do not answer, as in their own rollout.
const patience = 30 * time.Second

// Watch shows a pod's load each time it changes, until the pod is [Load.Empty]
// or, if positive, the timeout has passed.
func Watch(ctx context.Context, ask func(context.Context) (Load, error), quiet, timeout time.Duration, show func(Load)) error {
	var shown Load
	started, answered := time.Now(), time.Time{}
	for {
		load, err := ask(ctx)
		if err == nil {
			answered = time.Now()
			if counts := load.counts(); counts != shown {
				shown = counts
				show(load)
			}
			if load.Empty(quiet) {
				return nil
			}
		} else if time.Since(answered) > patience {
			return err
		}
		if timeout > 0 && time.Since(started) >= timeout {
			return errors.Join(ErrTimeout, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(checkEvery):
		}
	}
}

func (l Load) counts() Load {
	l.IdleSeconds, l.KnownSeconds, l.HeldSeconds = 0, 0, 0
	return l
}
