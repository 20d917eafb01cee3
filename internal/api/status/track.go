package status

import "slices"

// A point is a pod's state from one second, in Unix time, until the next point.
type point struct {
	at, sessions uint32
	weight       uint8 // of its condition
}

// A track is one pod's history. It has a point only for each change.
type track struct {
	points []point
	// removed is when the pod left its pool, or zero while it is listed. had is its sessions then.
	removed, had uint32
	// seen is the last round of sampling in which its pool knew the pod.
	seen uint32
}

// note adds a point if the state has changed, and keeps the track within limit points.
func (t *track) note(now uint32, sessions int, c Condition, limit int) {
	p := point{now, uint32(sessions), uint8(c.weight())}
	var last point
	if len(t.points) > 0 {
		last = t.points[len(t.points)-1]
	}
	if c != Removed {
		t.removed = 0
	} else if t.removed == 0 {
		t.removed, t.had = now, max(last.sessions, p.sessions)
	}
	if p.sessions != last.sessions || p.weight != last.weight {
		t.points = append(t.points, p)
	}
	if len(t.points) > limit {
		t.thin(now, limit*3/4)
	}
}

// thin leaves at most n points, spaced in proportion to their age. Changes of condition
// are kept while there is room for them, and the latest point always is.
func (t *track) thin(now uint32, n int) {
	for fineness := uint32(n); len(t.points) > n && fineness > 0; fineness /= 2 {
		kept := t.points[:1]
		for i, p := range t.points[1:] {
			last := kept[len(kept)-1]
			if i == len(t.points)-2 || p.weight != last.weight || p.at-last.at >= (now-p.at)/fineness {
				kept = append(kept, p)
			}
		}
		t.points = kept
	}
	t.points = slices.Clone(t.points[max(len(t.points)-n, 0):])
}

// draw gives each column the sessions at its end, and the heaviest condition within it.
func (t *track) draw(s Span, column func(i, sessions int, c Condition)) {
	var current point
	rest := t.points
	for i := range Columns {
		start, heaviest := s.start()+int64(i*s.Step), current.weight
		for ; len(rest) > 0 && int64(rest[0].at) < start+int64(s.Step); rest = rest[1:] {
			if current = rest[0]; int64(current.at) <= start {
				heaviest = 0
			}
			heaviest = max(heaviest, current.weight)
		}
		column(i, int(current.sessions), byWeight[heaviest])
	}
}
