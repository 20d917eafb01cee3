package held

import "time"

// Only limpet hold reads these annotations of a pod.
const (
	// AnnotationFor has the rest of a hold's state.
	AnnotationFor = "limpet.dev/held-for"
	// AnnotationCost repeats the pod-deletion-cost that Limpet wrote, to tell it from a user's.
	AnnotationCost = "limpet.dev/deletion-cost"
)

// A Policy is what a Service asks of a hold.
type Policy struct {
	// Cap is the longest hold. It is zero if the annotation's value is bad.
	Cap time.Duration
	// Idle is how long a session that is not used keeps its pod.
	Idle time.Duration
	// MaxPods, if positive, limits the pods that are held beside their replacements.
	MaxPods int
}
