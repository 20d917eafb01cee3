package churn

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A sight is one answer that a client got, or failed to get.
type sight struct {
	// since is when the client began to rely on its connection: the request's
	// start, or the last message on its WebSocket.
	since, start, end time.Time
	replica           string
	pod               string // empty if it failed
	problem           string
	socketPod         string // where its WebSocket led, if it used an open one
}

// kills says when each victim was killed.
type kills map[string][]period

// A period runs from just before a signal to when the victim had surely ended.
type period struct{ from, to time.Time }

func (k kills) record(name string, kill func()) {
	from := time.Now()
	kill()
	k[name] = append(k[name], period{from, time.Now()})
}

func (k kills) during(name string, from, to time.Time) bool {
	return slices.ContainsFunc(k[name], func(p period) bool { return !p.from.After(to) && !p.to.Before(from) })
}

func (k kills) before(name string, t time.Time) bool { return k.during(name, time.Time{}, t) }

// cutOff reports whether a kill explains a failure. A session that has no pod
// yet, or has lost it, may have been on its way to any pod.
func cutOff(s sight, lastPod string, pods, replicas kills) bool {
	pod := cmp.Or(s.socketPod, lastPod)
	if replicas.during(s.replica, s.since, s.end) || pods.during(pod, s.since, s.end) {
		return true
	}
	if s.socketPod == "" && (pod == "" || pods.before(pod, s.end)) {
		for next := range pods {
			if pods.during(next, s.since, s.end) {
				return true
			}
		}
	}
	return false
}

// A Verdict is what the checker found. Only Moved, Split and Failed are faults.
type Verdict struct {
	Sessions, Answers int
	// Followed counts moves off pods that had been killed, and Excused the
	// requests and WebSockets that were on something as it was killed.
	Followed, Excused    int
	Moved, Split, Failed []string
}

// Faults returns how many things went wrong.
func (v Verdict) Faults() int { return len(v.Moved) + len(v.Split) + len(v.Failed) }

func (v Verdict) String() string {
	text := fmt.Sprintf("%d sessions, %d answers, %d moves off killed pods, %d cut off by a kill; faults: %d moved, %d split, %d failed",
		v.Sessions, v.Answers, v.Followed, v.Excused, len(v.Moved), len(v.Split), len(v.Failed))
	for _, faults := range [][]string{v.Moved, v.Split, v.Failed} {
		for _, fault := range faults[:min(len(faults), 5)] {
			text += "\n  " + fault
		}
	}
	return text
}

// check judges one session by what its client saw and by what was killed. It
// knows nothing that Limpet says of itself.
func (v *Verdict) check(name string, sights []sight, killed, replicas kills) {
	v.Sessions++
	slices.SortFunc(sights, func(a, b sight) int { return a.end.Compare(b.end) })
	var last sight
	left := map[string]bool{}
	for _, s := range sights {
		at := fmt.Sprintf("%s at %s on %s", name, s.end.Format("15:04:05.000"), s.replica)
		if s.pod == "" {
			if cutOff(s, last.pod, killed, replicas) {
				v.Excused++
			} else {
				v.Failed = append(v.Failed, at+": "+s.problem)
			}
			continue
		}
		v.Answers++
		switch overlaps := s.start.Before(last.end); {
		case last.pod == "" || s.pod == last.pod:
		case overlaps && killed.before(s.pod, s.end):
			continue // a dying pod's last answer, read late
		case left[s.pod] || overlaps && !killed.before(last.pod, s.end):
			v.Split = append(v.Split, fmt.Sprintf("%s: served by %s and %s", at, last.pod, s.pod))
		case killed.before(last.pod, s.end):
			v.Followed++
		default:
			v.Moved = append(v.Moved, fmt.Sprintf("%s: left %s for %s", at, last.pod, s.pod))
		}
		if s.pod != last.pod {
			left[last.pod] = true
		}
		last = s
	}
}
