package journal

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/affinity"
)

const (
	// evidenceWait is how long a loss's cause may still change. It ends before the sessions of a
	// pod that is not ready begin to move, so that what befalls the pod later is not taken for their cause.
	evidenceWait = 10 * second
	// silenceWait replaces it while Kubernetes has said nothing of the pod.
	silenceWait = 30 * second
	// tellAfter lets the other replicas' first moves arrive before a loss is summed up.
	tellAfter = 2 * second
	// askers bounds the calls of Options.Explain that are under way.
	askers = 8
)

// A watch is this replica's own view of a loss.
type watch struct {
	since, stopped int64
	sessions       int // when it stopped
	told           bool
}

func (l *loss) awaitsEvidence(now int64) bool {
	return l.UID != "" && l.Cause.Vague() && (now-l.Began < evidenceWait || l.Episode == "" && now-l.watch.since < silenceWait)
}

// settle asks for the causes of recent losses, and sums up those that are due.
func (j *Journal) settle(ctx context.Context, at time.Time) {
	now := at.UnixMicro()
	var asking errgroup.Group
	asking.SetLimit(askers)
	j.mu.RLock()
	var questions []func() error
	for _, l := range j.watching {
		if uid, since := l.UID, time.UnixMicro(l.watch.since); j.opts.Explain != nil && l.awaitsEvidence(now) {
			questions = append(questions, func() error {
				if evidence, ok := j.opts.Explain(ctx, uid, since); ok {
					j.mu.Lock()
					defer j.mu.Unlock()
					j.amend(l, func(s *lossState) { s.Evidence = evidence })
				}
				return nil
			})
		}
	}
	j.mu.RUnlock()
	for _, ask := range questions {
		asking.Go(ask)
	}
	_ = asking.Wait() // none fails

	var due []Loss
	j.mu.Lock()
	j.watching = slices.DeleteFunc(j.watching, func(l *loss) bool {
		w := l.watch
		if !w.told && j.sumUp(l, now) {
			if w.told = true; l.Sessions > 0 {
				due = append(due, l.public())
			}
		}
		return (w.told || l.Back != 0 && now-l.Back > 2*tellAfter) && !l.awaitsEvidence(now)
	})
	j.mu.Unlock()
	for _, l := range due {
		if j.opts.OnLoss != nil {
			j.opts.OnLoss(l)
		}
	}
}

// sumUp counts a loss's sessions and reports true, once it is known that they are lost, and why.
func (j *Journal) sumUp(l *loss, now int64) bool {
	w := l.watch
	if w.stopped == 0 || now-w.stopped < tellAfter || j.opts.Explain != nil && l.Episode == "" && l.awaitsEvidence(now) {
		return false
	}
	before, after := l.history.movesOff(l, w.stopped)
	const grace = int64(affinity.ReadinessGrace / time.Microsecond)
	if l.Cause == NotReady && !l.Gone && after == 0 && (l.Back != 0 || now-w.stopped < grace) {
		return false // one failed probe loses no session
	}
	j.amend(l, func(s *lossState) { s.Sessions = w.sessions + before })
	return true
}

// movesOff counts the moves that a loss has caused, before that time and since.
func (h *history) movesOff(l *loss, split int64) (before, after int) {
	id := affinity.IDOf(l.Pod)
	for _, b := range slices.Backward(h.batches) {
		if b.last() < l.Began-nodeLead {
			break
		}
		for _, m := range b.moves {
			switch p := m.path.Value(); {
			case p.FromID != id:
			case m.time >= split && followsLoss(p.Trigger):
				after++
			case p.Trigger == affinity.CauseHoldCap && m.time < split, followsLoss(p.Trigger) && l.explains(p.Trigger, m.time):
				before++
			}
		}
	}
	return before, after
}
