// Package held has the annotations by which limpet hold tells the gateways about a pod that it holds.
package held

import "time"

// A held pod has both of these, as RFC 3339 times, beside limpet.dev/drain.
const (
	AnnotationSince = "limpet.dev/held-since"
	AnnotationUntil = "limpet.dev/held-until"
)

const (
	shortestSpread = 2 * time.Second
	longestSpread  = 30 * time.Second
	// margin is the time that the gateways have to notice the last moves.
	margin = 2 * time.Second
)

// A Span is the time for which a pod is held. Until is the cap: no session moves before it.
type Span struct{ Since, Until time.Time }

// Of reads a pod's annotations. It reports false unless both times are there and valid.
func Of(annotations map[string]string) (Span, bool) {
	if annotations[AnnotationUntil] == "" {
		return Span{}, false
	}
	since, sinceErr := time.Parse(time.RFC3339, annotations[AnnotationSince])
	until, untilErr := time.Parse(time.RFC3339, annotations[AnnotationUntil])
	if sinceErr != nil || untilErr != nil {
		return Span{}, false
	}
	return Span{since.UTC(), until.UTC()}, true
}

// Spread is the time from the cap over which the gateways move the remaining sessions.
func (s Span) Spread() time.Duration {
	return min(max(s.Until.Sub(s.Since)/4, shortestSpread), longestSpread)
}

// Deadline is when every session has had its turn to move, and the pod goes.
func (s Span) Deadline() time.Time { return s.Until.Add(s.Spread() + margin) }
