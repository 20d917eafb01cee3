package reconcile

import (
	"time"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

const (
	// gather is how long a change that may need a compile waits for others like it.
	gather = 20 * time.Millisecond
	// maxRest bounds the pause after a compile.
	maxRest = time.Second
)

// A queue holds the changes that may need a compile, at most one for each object, and
// paces them so that compiling takes no more than a third of a core.
type queue struct {
	changes map[finding.Ref]objects.Change
	// forced asks for a compile whatever the changes are.
	forced    bool
	since     time.Time // when it ceased to be empty
	restUntil time.Time
}

func (q *queue) empty() bool { return len(q.changes) == 0 && !q.forced }

func (q *queue) add(c objects.Change, now time.Time) {
	if q.empty() {
		q.changes, q.since = map[finding.Ref]objects.Change{}, now
	}
	q.changes[c.Ref] = c
}

// force does not wait for changes to gather.
func (q *queue) force() {
	if q.empty() {
		q.changes = map[finding.Ref]objects.Change{}
	}
	q.forced, q.since = true, time.Time{}
}

// due returns when the changes should be taken. If pods have just changed they do not
// gather, so that a Service's change goes with its slice's and not after it.
func (q *queue) due(podsChanged bool) time.Time {
	if gathered := q.since.Add(gather); !podsChanged && gathered.After(q.restUntil) {
		return gathered
	}
	return q.restUntil
}

// rest leaves the cores to traffic after work that took so long.
func (q *queue) rest(now time.Time, took time.Duration) { q.restUntil = now.Add(min(2*took, maxRest)) }
