// Package hold decides which pods are kept for their sessions, and when they go. Its
// functions are pure: package app/hold reads the cluster and writes what they return.
package hold

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/model/held"
)

// A Request is a way in which Kubernetes asks for a pod's removal.
type Request string

// A deletion comes from a workload controller. An eviction is subject to disruption budgets.
const (
	Deletion Request = "deletion"
	Eviction Request = "eviction"
)

// A Cause says why a hold ended.
type Cause string

// The causes. The first five let the pod go.
const (
	Quiet     Cause = "quiet"
	Cap       Cause = "cap"
	Limit     Cause = "limit"     // its pool had too many held pods
	Released  Cause = "released"  // by limpet holds release
	Withdrawn Cause = "withdrawn" // the Service no longer asks, or the webhook has gone
	Cancelled Cause = "cancelled" // nobody asks for the pod's removal any more
	Postponed Cause = "postponed" // its pool would have had only held pods
)

// A Mark is all the state of one hold. It is kept on the pod, so any replica can go on from it.
// The zero value is that of a pod that is not held.
type Mark struct {
	held.Span `json:"-"`
	// Detached says that the pod has been taken from its ReplicaSet, so Limpet must remove it.
	Detached bool `json:"-"`

	By      Request `json:"by"`
	Service string  `json:"service"`
	// PoolSize is how many pods took new sessions as the hold began.
	PoolSize int `json:"poolSize,omitzero"`
	// From is where a detached pod was.
	From Origin `json:"from,omitzero"`
	// Drained says that the pod had limpet.dev/drain before, and so keeps it afterwards.
	Drained bool `json:"drained,omitzero"`

	// Asked is a recent time at which the removal of a pod that is not detached was asked for.
	Asked time.Time `json:"asked,omitzero"`
	// Woken is when its controller was prompted to ask again, if it has not done so since.
	Woken time.Time `json:"woken,omitzero"`
	// Shortened is why the cap was brought forward.
	Shortened Cause `json:"shortened,omitzero"`
	// Over is set once the pod may go.
	Over Cause `json:"over,omitzero"`
}

// Held reports whether the mark is that of a held pod.
func (m Mark) Held() bool { return m.By != "" }

// Shorten brings the cap forward to now, so that the gateways begin to move the sessions.
func (m Mark) Shorten(cause Cause, now time.Time) Mark {
	if now.Before(m.Until) {
		m.Until, m.Shortened = stamp(now), cause
	}
	return m
}

// An Origin is a pod's ReplicaSet.
type Origin struct {
	ReplicaSet string    `json:"replicaSet"`
	UID        types.UID `json:"uid"`
	Hash       string    `json:"hash"`
}

// A Pod is what the decisions know of one.
type Pod struct {
	Name    string
	Created time.Time
	// Running is false before the pod has started, and after it has ended.
	Running     bool
	Terminating bool
	Ready       bool
	// Unready is since when the pod has not been ready.
	Unready time.Time
	// Drained says that the pod has limpet.dev/drain.
	Drained bool
	// Rolling is set for a pod of a Deployment that may run old and new pods together.
	Rolling Origin

	Mark Mark
	Load Load
}

// A Load is what all the gateways say of a pod.
type Load struct {
	Sessions, Connections int
	// Known says that every gateway answered.
	Known bool
	// Idle says that no session has used the pod within the Service's hold-idle.
	Idle bool
	// Quiet says that no gateway gives the pod new sessions, and that it has no live one.
	Quiet bool
}

// Open reports whether the pod takes new sessions.
func (p Pod) Open() bool { return p.Ready && !p.Terminating && !p.Drained && !p.Mark.Held() }

// sessionsWait outlasts the time for which sessions wait for a pod that is not ready.
const sessionsWait = 30 * time.Second

// useless reports whether keeping the pod would help no session. A broken pod must not delay its own repair.
func (p Pod) useless(now time.Time) bool {
	return !p.Running || !p.Ready && p.Load.Connections == 0 && (p.Load.Sessions == 0 || now.Sub(p.Unready) > sessionsWait)
}

// A Pool is a Service that asks for holds.
type Pool struct {
	Service string
	held.Policy
	Census
}

// A Census counts a pool's pods.
type Census struct {
	Open int
	// Evicting are held in an eviction. Replacing are starting, or are ending to make room for one that will.
	Evicting, Replacing int
}

// replacementWait is how long a pod that does not become ready, or does not end, counts as a replacement.
const replacementWait = 5 * time.Minute

// Count takes the census of a pool's pods.
func Count(pods []Pod, now time.Time) (c Census) {
	for _, p := range pods {
		switch {
		case p.Open():
			c.Open++
		case p.Terminating:
			if p.Ready || now.Sub(p.Unready) < replacementWait {
				c.Replacing++
			}
		case p.Mark.By == Eviction:
			c.Evicting++
		case !p.Ready && !p.Mark.Held() && now.Sub(p.Created) < replacementWait:
			c.Replacing++
		}
	}
	return c
}

// stamp returns a time as it reads back from an annotation.
func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
