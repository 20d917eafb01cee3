package journal

import (
	"fmt"
	"slices"
	"strings"

	"limpet.dev/limpet/affinity"
)

// A Cause says why a session moved, or why a pod stopped serving.
type Cause string

// These values are stored, and scripts filter by them. They never change.
const (
	Rollout     Cause = "rollout"
	ScaleDown   Cause = "scale-down"
	Eviction    Cause = "eviction"
	NodeLost    Cause = "node-lost"
	Crash       Cause = "crash"
	OutOfMemory Cause = "out-of-memory"
	NotReady    Cause = "not-ready"
	Refused     Cause = "refused"
	HoldCap     Cause = "hold-cap"
	Application Cause = "application"
	Operator    Cause = "operator"
	Deleted     Cause = "deleted"
	Expired     Cause = "expired"
	Conflict    Cause = "conflict"
	Unknown     Cause = "unknown"
)

// Causes lists every cause.
var Causes = []Cause{
	Rollout, ScaleDown, Eviction, NodeLost, Crash, OutOfMemory, NotReady, Refused, HoldCap, Application, Operator, Deleted, Expired, Conflict, Unknown,
}

var explanations = map[Cause]string{
	Rollout:     "a rollout replaced the pod",
	ScaleDown:   "a scale-down removed the pod",
	Eviction:    "the pod was evicted",
	NodeLost:    "the pod's node was lost",
	Crash:       "a container of the pod crashed or exited",
	OutOfMemory: "the pod ran out of memory",
	NotReady:    "the pod failed its readiness check",
	Refused:     "the pod did not accept connections",
	HoldCap:     "the pod's hold reached its cap",
	Application: "the application asked for it",
	Operator:    "an operator asked for it",
	Deleted:     "the pod was deleted",
	Expired:     "the key's pin had expired",
	Conflict:    "two replicas had placed the key, and one gave way",
	Unknown:     "the pod stopped serving, and the cause is not known",
}

// Explain returns the cause as a clause that can follow "because".
func (c Cause) Explain() string {
	if text, ok := explanations[c]; ok {
		return text
	}
	return "of " + string(c) // a later release has written it
}

// ParseCause reads a cause as a user gives it.
func ParseCause(s string) (Cause, error) {
	if c := Cause(strings.ToLower(s)); slices.Contains(Causes, c) {
		return c, nil
	}
	names := make([]string, len(Causes))
	for i, c := range Causes {
		names[i] = string(c)
	}
	return "", fmt.Errorf("%.40q is not a cause: want one of %s", s, strings.Join(names, ", "))
}

// causeOf returns what a trigger alone shows.
func causeOf(trigger affinity.Cause) (_ Cause, detail string) {
	switch trigger {
	case affinity.CauseNotReady:
		return NotReady, ""
	case affinity.CauseUnreachable:
		return Refused, ""
	case affinity.CauseHoldCap:
		return HoldCap, ""
	case affinity.CauseOperator:
		return Operator, "the pin was moved by hand"
	case affinity.CauseDropped:
		return Operator, "the pin was dropped by hand"
	case affinity.CauseReplay:
		return Application, "the pod answered with Limpet-Replay"
	case affinity.CauseClaim:
		return Application, "the pod gave the key away with Limpet-Claim"
	case affinity.CauseExpired:
		return Expired, ""
	case affinity.CauseConflict:
		return Conflict, ""
	default:
		return Unknown, ""
	}
}

// followsLoss reports whether a trigger leaves open why the pod could not serve.
func followsLoss(trigger affinity.Cause) bool {
	return trigger == affinity.CauseGone || trigger == affinity.CauseNotReady || trigger == affinity.CauseUnreachable
}

// Vague reports whether further evidence could tell more than the cause does.
func (c Cause) Vague() bool { return c.rank() < precise }

const precise = 3

func (c Cause) rank() int {
	switch c {
	case Unknown:
		return 0
	case NotReady:
		return 1
	case Deleted:
		return 2
	default:
		return precise
	}
}
