package affinity

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// ReadinessGrace is how long sessions wait for a pod that is not ready but
	// accepts connections. One failed probe must not destroy a room.
	ReadinessGrace = 15 * time.Second
	// probeLasts is how long waiting requests share one answer of [Options.Accepts].
	probeLasts = 500 * time.Millisecond
)

// onFailure says what stands in the way of moving a session, placed at that time,
// off a pod that cannot serve. The caller read confirmed before it loaded v.
func (p *Pool) onFailure(k *pick, pod PodID, placed int64, cause Cause, v *view, confirmed uint64) (step, error) {
	switch {
	case cause == CauseHoldCap, pod == k.leaves:
	case cause != CauseUnreachable && p.identities.behind(pod, placed, max(v.version, confirmed)):
		return awaitView, nil
	case k.OnFailure == FailOnFailure && cause == CauseGone:
		return done, ErrLost
	case k.OnFailure == FailOnFailure:
		return done, ErrUnavailable
	case k.OnFailure == WaitOnFailure && k.Wait > 0 && (cause != CauseGone || p.mayReturn(pod, v)):
		return awaitPod, nil
	case k.OnFailure == MoveOnFailure:
		if m := p.inGrace(pod, v); m != nil && m != k.refusing {
			k.awaited = m
			return awaitReady, nil
		}
	}
	return done, nil
}

// inGrace returns the pod's member if it has only just stopped being ready. After
// a time with no ready pod the grace starts again, or the first pod to come back
// would take the sessions of all the others.
func (p *Pool) inGrace(pod PodID, v *view) *Member {
	s, listed := v.byID[pod]
	if !listed || s.state != NotReady || p.opts.Accepts == nil || p.clock.elapsed()-max(s.since, v.openSince) >= ReadinessGrace {
		return nil
	}
	return s.member
}

// Awaits reports whether sessions with [MoveOnFailure] now wait for the pod to be ready again.
func (p *Pool) Awaits(pod PodID) bool {
	m := p.inGrace(pod, p.view.Load())
	return m != nil && !m.probe.refused.Load()
}

// mayReturn judges a pod that only tickets name by another of the pool.
func (p *Pool) mayReturn(pod PodID, v *view) bool {
	name := p.identities.name(pod)
	if name == "" && len(v.members) > 0 {
		name = v.members[0].Name()
	}
	return p.opts.Returns == nil || name == "" || p.opts.Returns(name)
}

// A probe is the last answer of [Options.Accepts] for a member.
type probe struct {
	mu      sync.Mutex
	until   time.Duration // on the pool's clock
	asking  chan struct{} // closed when the call under way has its answer
	refused atomic.Bool
}

// accepts makes one call at a time for a member, however many requests wait.
func (p *Pool) accepts(ctx context.Context, m *Member) bool {
	pr := &m.probe
	pr.mu.Lock()
	asking := pr.asking
	ours := asking == nil && p.clock.elapsed() >= pr.until
	if ours {
		pr.asking = make(chan struct{})
	}
	pr.mu.Unlock()
	switch {
	case ours:
		pr.refused.Store(!p.opts.Accepts(m.Context(), m.Pod()))
		pr.mu.Lock()
		close(pr.asking)
		pr.asking, pr.until = nil, p.clock.elapsed()+probeLasts
		pr.mu.Unlock()
	case asking != nil:
		select {
		case <-asking:
		case <-ctx.Done():
			return true
		}
	}
	return !pr.refused.Load()
}
