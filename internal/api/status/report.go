// Package status works out what the status page shows. Each replica has a [Recorder], which
// gives reports and history. A [Board] merges those of one replica or of all, and cuts
// from them the rows that a browser asks for.
package status

import (
	"context"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
)

// A Source is one replica, in this process or another.
type Source interface {
	Report(context.Context) (Report, error)
	History(context.Context, Span) (History, error)
}

// A Report is one replica's state. It omits zeros, since it may list many thousands of pods.
type Report struct {
	Time     time.Time         `json:"time"`
	Started  time.Time         `json:"started"`
	Store    Store             `json:"store"`
	Services []Service         `json:"services"`
	Findings []finding.Finding `json:"findings"`
}

// Store describes where pins are kept.
type Store struct {
	Name   string `json:"name"`
	Shared bool   `json:"shared"`
	Up     bool   `json:"up"`
}

// A Service is a pool, with the pods that it lists and those that it lately lost.
type Service struct {
	Name    string `json:"name"`
	Waiting int    `json:"waiting,omitempty"`
	Pods    []Pod  `json:"pods,omitempty"`
}

// A Pod is one pod of one Service.
type Pod struct {
	Name        string    `json:"name"`
	Condition   Condition `json:"condition"`
	Sessions    int       `json:"sessions,omitempty"`
	Connections int       `json:"connections,omitempty"`
	Cordoned    bool      `json:"cordoned,omitempty"`
	HeldUntil   time.Time `json:"heldUntil,omitzero"`
	// Loss is set for a pod that has stopped serving, if that was seen.
	Loss *Loss `json:"loss,omitempty"`
}

// A Loss says when a pod stopped serving, and how many sessions it had then.
type Loss struct {
	Time     time.Time `json:"time"`
	Sessions int       `json:"sessions"`
	// Because is a clause, or empty if the journal has none.
	Because string `json:"because,omitempty"`
}

// A Condition is a pod's state, or what says more than its state.
type Condition string

// The conditions. Absent occurs only in history, for a time at which nothing is known of the pod.
const (
	Absent   Condition = ""
	Removed  Condition = "removed"
	Ready    Condition = "ready"
	Draining Condition = "draining"
	Held     Condition = "held"
	NotReady Condition = "not-ready"
	Refusing Condition = "refusing"
)

// byWeight has the conditions so that, of two that replicas report, the later is the one to show.
var byWeight = []Condition{Absent, Removed, Ready, Draining, Held, NotReady, Refusing}

func (c Condition) weight() int { return max(slices.Index(byWeight, c), 0) }

func heavier(a, b Condition) Condition { return byWeight[max(a.weight(), b.weight())] }

func conditionOf(m *affinity.Member) Condition {
	switch pod := m.Pod(); {
	case pod.State == affinity.NotReady:
		return NotReady
	case m.Refusing():
		return Refusing
	case !pod.Leave.From.IsZero():
		return Held
	case pod.State == affinity.Draining:
		return Draining
	default:
		return Ready
	}
}

// appendPods adds the pods that a pool lists, and those that have left it with sessions.
func appendPods(pods []Pod, pool *affinity.Pool) []Pod {
	for _, m := range pool.Members() {
		pods = append(pods, Pod{
			Name: m.Name(), Condition: conditionOf(m), Sessions: max(m.Sessions(), 0), Connections: m.Connections(),
			Cordoned: m.Pod().Cordoned, HeldUntil: m.Pod().Leave.From,
		})
	}
	for _, d := range pool.Departed() {
		if pool.Member(affinity.IDOf(d.Name)) == nil {
			pods = append(pods, Pod{Name: d.Name, Condition: Removed, Sessions: d.Sessions})
		}
	}
	return pods
}
