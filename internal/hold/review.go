package hold

import (
	"fmt"
	"time"

	"limpet.dev/limpet/internal/model/held"
)

// noteEvery is how often the mark of a pod that is evicted again and again notes that.
const noteEvery = 30 * time.Second

// Review answers a request to remove a pod. It returns the mark that the pod should have,
// and why the request is refused, or "" to allow it. pool is nil if no Service asks for a hold.
func Review(by Request, pod Pod, pool *Pool, now time.Time) (mark Mark, refusal string) {
	mark = pod.Mark
	switch {
	case pool == nil || pod.Terminating || pod.useless(now):
		return mark, ""
	case mark.Held():
		over := mark.Over != "" || !now.Before(mark.Deadline())
		if !mark.Detached && (!over || by != Deletion) {
			mark = mark.askedAgain(by, now)
		}
		if over {
			return mark, ""
		}
	case pool.Cap == 0:
		return mark, ""
	case by == Eviction && pod.Open() && pool.Open == 1 && pool.Evicting+pool.Replacing > 0:
		// A drain evicts all of a node's pods at once. New sessions need somewhere to go, or no pod would fall quiet.
		return mark, fmt.Sprintf("pod %s is the last of Service %s that takes new sessions; its hold of up to %s begins once another pod is ready, or none is on its way",
			pod.Name, pool.Service, pool.Cap)
	default:
		mark = begin(by, pod, pool, now)
	}
	return mark, fmt.Sprintf("pod %s is held for the sessions of Service %s (limpet.dev/hold) until it is quiet, at most for another %s; `limpet holds release` ends the hold",
		pod.Name, mark.Service, mark.Deadline().Sub(now).Round(time.Second))
}

func begin(by Request, pod Pod, pool *Pool, now time.Time) Mark {
	m := Mark{
		Span: held.Span{Since: stamp(now), Until: stamp(now.Add(pool.Cap + time.Second - 1))}, // never before the cap
		By:   by, Service: pool.Service, PoolSize: pool.Open, Drained: pod.Drained,
		Detached: pod.Rolling != Origin{}, From: pod.Rolling,
	}
	if !m.Detached {
		m.Asked = m.Since
	}
	return m
}

// askedAgain changes the mark seldom, since each change is a write that wakes the pod's controller.
func (m Mark) askedAgain(by Request, now time.Time) Mark {
	if by == Deletion && m.By == Deletion && m.Woken.IsZero() || by == Eviction && m.Woken.IsZero() && now.Sub(m.Asked) < noteEvery {
		return m
	}
	m.By, m.Asked, m.Woken = by, stamp(now), time.Time{}
	return m
}
