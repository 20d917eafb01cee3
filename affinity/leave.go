package affinity

import (
	"slices"
	"time"
)

// CauseHoldCap is the cause of a move by a pod's [Leave].
const CauseHoldCap Cause = "hold-cap"

// A Leave is the time in which a [Draining] pod's sessions move to other pods, ahead
// of its removal. Each session has its own turn, the same at every replica. From then its
// connections are closed, and its next request moves it. The zero value moves none.
//
// A session stays if no pod that is not draining has room for it, or if its
// [OnFailure] would have it wait for this pod, or fail.
type Leave struct {
	From time.Time
	Over time.Duration
}

// turn reads the half of the key that tickets keep too. It does not depend on a score,
// which is high for all of a pod's keys.
func (l Leave) turn(key Key) time.Time {
	return l.From.Add(time.Duration(float64(l.Over) * float64(finish(mix(key.folded()))>>11) / (1 << 53)))
}

// openness ranks pods for new sessions. Only those of a pool's highest rank get any.
func (p *Pod) openness() int {
	if p.State == Ready || p.State == Draining && p.Cordoned {
		return int(p.State) + 1
	}
	return int(p.State)
}

const drainingOpenness = int(Draining)

func (p *Pod) leaves() bool { return p.openness() == drainingOpenness && !p.Leave.From.IsZero() }

// setOpen finds the members that take new sessions, and those whose sessions are to move to them.
func (v *view) setOpen() {
	best := drainingOpenness
	for _, m := range v.members {
		best = max(best, m.Pod().openness())
	}
	v.open, v.openFolded = make([]*Member, 0, len(v.members)), make([]uint64, 0, len(v.members))
	for _, m := range v.members {
		if pod := m.Pod(); pod.openness() == best {
			v.open, v.openFolded = append(v.open, m), append(v.openFolded, m.ID().folded())
		} else if pod.leaves() {
			v.leaving = append(v.leaving, m)
		}
	}
}

// keeping is [view.serving] for a session, which may have to leave its pod.
func (p *Pool) keeping(v *view, k *pick, pod PodID, now tick) (*Member, Cause) {
	m, cause := v.serving(pod, k.Failed)
	if v.leaving != nil && p.mustLeave(v, m, k.Key, k.waits(), k.Failed, now) {
		return nil, CauseHoldCap
	}
	return m, cause
}

// waits returns [Request.OnFailure] as it takes effect: a wait of no length is a move.
func (r *Request) waits() OnFailure {
	if r.OnFailure == WaitOnFailure && r.Wait <= 0 {
		return MoveOnFailure
	}
	return r.OnFailure
}

func (p *Pool) mustLeave(v *view, m *Member, key Key, onFailure OnFailure, failed []*Member, now tick) bool {
	// A frozen pool places by older pods, among which m may be.
	if !slices.Contains(v.leaving, m) || !m.Pod().leaves() || time.Now().Before(m.Pod().Leave.turn(key)) || p.frozen.Load() != nil {
		return false
	}
	if onFailure == FailOnFailure || onFailure == WaitOnFailure && p.mayReturn(m.ID(), v) {
		return false
	}
	_, err := v.choose(key, Balance{MaxSessions: p.Balance().MaxSessions}, failed, now)
	return err == nil
}

// closeLeaving closes the connections of sessions whose turn has come.
func (p *Pool) closeLeaving(now tick) {
	v := p.view.Load()
	if !slices.ContainsFunc(v.leaving, func(m *Member) bool { return m.Connections() > 0 && time.Now().After(m.Pod().Leave.From) }) {
		return
	}
	var due []*Hold
	for _, t := range p.tables() {
		for s := range t.all() {
			first := len(due)
			for key, h := range s.holds {
				for ; h != nil; h = h.next {
					if !h.direct && p.mustLeave(v, h.member, key, h.onFailure, nil, now) {
						due = append(due, h)
					}
				}
			}
			for _, h := range due[first:] {
				s.beginClosing(h)
			}
		}
	}
	for _, h := range due {
		h.close()
	}
}
