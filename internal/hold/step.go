package hold

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A controller that was refused backs off for up to 17 minutes, and does not say if it has
	// changed its mind. So it is woken after wakeAfter, and has answerWithin to ask again.
	wakeAfter    = 15 * time.Second
	answerWithin = 10 * time.Second
	// evictorWait is the same for evictions, which nothing can prompt.
	evictorWait = 2 * time.Minute
	// justHeld is how long a new hold may not show in its pool's census, and its replacement may not exist.
	justHeld = 10 * time.Second
	// generations is how many times its size a pool may have in held pods, unless it says otherwise.
	generations = 3
)

// A Step is the next state of a held pod.
type Step struct {
	// Mark is zero if the marks come off, and the pod serves as before.
	Mark Mark
	// Ended is set if this step ends the hold.
	Ended Cause
}

// Remove reports whether Limpet must remove the pod. Any other is removed by whoever asked for that.
func (s Step) Remove() bool { return s.Mark.Detached && s.Mark.Over != "" }

// Withdraw returns the step of a held pod for which no Service asks any more.
func Withdraw(pod Pod) Step {
	if !pod.Mark.Detached {
		return Step{Ended: Withdrawn}
	}
	return pod.Mark.over(Withdrawn)
}

// Advance returns the next step of each held pod among all those of a pool, by its name.
func Advance(pods []Pod, pool *Pool, now time.Time) map[string]Step {
	steps := map[string]Step{}
	var staying []Pod
	for _, pod := range pods {
		if !pod.Mark.Held() || pod.Terminating {
			continue
		}
		step := next(pod, pool, now)
		if steps[pod.Name] = step; step.Mark.Held() && step.Mark.Over == "" && now.Before(step.Mark.Until) {
			pod.Mark = step.Mark
			staying = append(staying, pod)
		}
	}
	slices.SortFunc(staying, func(a, b Pod) int { return cmp.Or(a.Mark.Since.Compare(b.Mark.Since), cmp.Compare(a.Name, b.Name)) })
	for _, pod := range excess(staying, pool) {
		steps[pod.Name] = Step{Mark: pod.Mark.Shorten(Limit, now)}
	}
	// Evictions that were reviewed at the same moment each took another pod for the last.
	if pool.Open == 0 && pool.Evicting > 1 {
		for _, pod := range slices.Backward(staying) {
			if m := pod.Mark; m.By == Eviction && pod.Ready && !m.Drained && now.Sub(m.Since) < justHeld {
				steps[pod.Name] = Step{Ended: Postponed}
				break
			}
		}
	}
	return steps
}

func next(pod Pod, pool *Pool, now time.Time) Step {
	m := pod.Mark
	if !m.Detached && m.abandoned(now) {
		if m.Over != "" {
			return Step{}
		}
		return Step{Ended: Cancelled}
	}
	if !m.Detached && m.By == Deletion && m.Woken.IsZero() && now.Sub(m.Asked) >= wakeAfter {
		m.Woken = stamp(now)
	}
	// The eviction of a pool's only ready pod would fail requests that the replacement is about to take.
	needed := m.Detached && m.By == Eviction && pool.Open == 0 && (pool.Replacing > 0 || now.Sub(m.Since) < justHeld)
	switch {
	case !now.Before(m.Deadline()):
		return m.over(cmp.Or(m.Shortened, Cap))
	case !now.Before(m.Until) && pod.Load.Quiet: // its sessions have been moved
		return m.over(cmp.Or(m.Shortened, Cap))
	case !pod.Running || pod.Load.Known && pod.useless(now) || pod.Load.Quiet && !needed:
		return m.over(Quiet)
	case m.Over == Quiet && pod.Load.Known && !pod.Load.Idle: // a budget kept the pod, and a session has come back
		m.Over = ""
	}
	return Step{Mark: m}
}

// over is a change of the pod, and so also wakes its controller.
func (m Mark) over(cause Cause) Step {
	if m.Over != "" {
		return Step{Mark: m}
	}
	m.Over = cause
	return Step{Mark: m, Ended: cause}
}

// abandoned reports whether the pod's removal is no longer wanted, as after a scale-down that was reverted.
func (m Mark) abandoned(now time.Time) bool {
	if m.By == Eviction {
		return now.Sub(m.Asked) >= evictorWait
	}
	return !m.Woken.IsZero() && now.Sub(m.Woken) >= answerWithin
}

// excess returns the oldest of the detached pods that are beyond the pool's limit. Each
// rollout adds a generation of them. pods is sorted from the oldest hold.
func excess(pods []Pod, pool *Pool) (detached []Pod) {
	size := max(pool.Open, 1)
	for _, pod := range pods {
		if pod.Mark.Detached {
			// The size before a scale-down counts, or a deep one would cut its own holds short.
			detached, size = append(detached, pod), max(size, pod.Mark.PoolSize)
		}
	}
	return detached[:max(len(detached)-cmp.Or(pool.MaxPods, generations*size), 0)]
}
