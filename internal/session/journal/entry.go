package journal

import (
	"time"

	"limpet.dev/limpet/affinity"
)

// An Entry is one move.
type Entry struct {
	Time time.Time
	Pool string
	Key  affinity.Key
	// From and To are pods, as namespace/name. From is empty if no replica knew its name,
	// and To if the session was ended instead.
	From, To string
	// Replica is the one that made the move.
	Replica string
	Cause   Cause
	// Detail is the evidence for the cause, as a clause. It may be empty, and may quote Kubernetes.
	Detail string
	// Trigger is what the replica saw when it made the move. The label cause of
	// limpet_moves_total has this value, and so has the field cause in /api/v1/status.
	Trigger affinity.Cause
}

// A Loss is a pod that stopped serving a pool.
type Loss struct {
	Time      time.Time
	Pool, Pod string
	Cause     Cause
	Detail    string
	// Sessions is how many the pod had. Those that have not yet moved do so at their next request.
	Sessions int
	// Episode is that of the loss's [Evidence], if there is any.
	Episode string
}

// Evidence is what Kubernetes has recorded of why a pod stopped serving.
type Evidence struct {
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail,omitempty"`
	// Episode tells this loss from any other, and is the same at every replica.
	Episode string `json:"episode,omitempty"`
}
