// Package control is the API on --control, its client and the status page. The
// JSON here is what the commands print with -o json, and docs/control.md describes it.
package control

import (
	"time"

	"limpet.dev/limpet/internal/session/journal"
)

// A Move is a session's change of pod.
type Move struct {
	Time  time.Time `json:"time"`
	Pool  string    `json:"pool"`
	Key   string    `json:"key"`
	From  string    `json:"from"`
	To    string    `json:"to"`
	Cause string    `json:"cause"`
	// Detail is the evidence for the cause, and Trigger what the replica saw when it made the move.
	Detail  string `json:"detail,omitempty"`
	Trigger string `json:"trigger,omitempty"`
	Replica string `json:"replica,omitempty"`
	// Why is a sentence for people.
	Why string `json:"why,omitempty"`
}

// A Pin is a key's digest and its pod.
type Pin struct {
	Pool        string    `json:"pool"`
	Key         string    `json:"key"`
	Pod         string    `json:"pod"`
	Placed      time.Time `json:"placed"`
	Expires     time.Time `json:"expires"`
	Established bool      `json:"established"`
}

// Pins is a page of pins, and how many there are in all.
type Pins struct {
	Pins  []Pin `json:"pins"`
	Total int   `json:"total"`
}

// A Kind says what a [Query]'s value is.
type Kind string

// The kinds of value.
const (
	KindAny    Kind = ""       // whichever of these the value looks like
	KindKey    Kind = "key"    // a value that a request names, or that was learned
	KindClient Kind = "client" // a client's address
	KindCookie Kind = "cookie" // Limpet's cookie, or a whole Cookie header
	KindURL    Kind = "url"    // what a client asks for
	KindDigest Kind = "digest" // a key as pins are listed
)

// A Query selects sessions. Every part that is given must match.
type Query struct {
	// Pool is namespace/name, or a name in any namespace.
	Pool  string `json:"pool,omitempty"`
	Kind  Kind   `json:"kind,omitempty"`
	Value string `json:"value,omitempty"`
	// Pod is namespace/name, or a name.
	Pod string `json:"pod,omitempty"`
	// To is the pod that a move leads to.
	To string `json:"to,omitempty"`
	// All must be set to change every pin of a pool.
	All bool `json:"all,omitempty"`
	// Limit bounds a listing; see [DefaultLimit] and [MaxLimit].
	Limit int `json:"limit,omitempty"`
	// After is the Next of the page of moves before.
	After string `json:"after,omitempty"`
	// These select moves. Search may be in any of a move's fields, in any case.
	Search string    `json:"search,omitempty"`
	Cause  string    `json:"cause,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
}

// Bounds of a listing.
const (
	DefaultLimit = 1000
	MaxLimit     = 100_000
)

// An Outcome says what the next request of a session would meet.
type Outcome string

// The outcomes. Only the first two are those of a session that exists and is served.
const (
	OutcomeHit       Outcome = "hit"       // the session lives on Pod
	OutcomeMoving    Outcome = "moving"    // From cannot serve, so the request moves the session to Pod
	OutcomePredicted Outcome = "predicted" // there is no session, and a request now would go to Pod
	OutcomeBalanced  Outcome = "balanced"  // the value chooses no pod
	OutcomeEnded     Outcome = "ended"     // the cookie's session is over, and a new one would start
	OutcomeWaiting   Outcome = "waiting"   // the request waits for Pod
	OutcomeRefused   Outcome = "refused"   // Limpet answers itself, and no pod gets the request
)

// A Location says where the next request for a key goes in one pool, and why.
type Location struct {
	// Pool is empty for a URL that leads to no Service.
	Pool string `json:"pool"`
	// Key is the session's digest, or empty if the request has no key.
	Key     string  `json:"key"`
	Outcome Outcome `json:"outcome"`
	// Pod is the one that the request reaches, or else the session's, if there is one. State is that pod's.
	Pod   string `json:"pod"`
	State string `json:"state"`
	// Refusing says that Pod, or else From, is listed but takes no connections.
	Refusing bool `json:"refusing,omitempty"`
	// From is the pod that the session is about to leave, or that an older cookie still names.
	From string `json:"from,omitempty"`
	// Reason is pin, cookie or placement, or empty if no key chooses the pod.
	Reason string `json:"reason"`
	// Why is a sentence for people.
	Why string `json:"why"`
	// Kind is how the query's value was read, and Source the key source that took it, such as query:room.
	Kind   Kind   `json:"kind"`
	Source string `json:"source,omitempty"`
	// Door is http, stream or dns, and Route names the object whose rule applies.
	Door  string `json:"door,omitempty"`
	Route string `json:"route,omitempty"`
	// Status and Error are the HTTP status and the Limpet-Error of a refusal.
	Status int    `json:"status,omitempty"`
	Error  string `json:"error,omitempty"`
	// Placed is when the session came to its pod.
	Placed  time.Time `json:"placed,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Replica is set by the command, and only where replicas disagree.
	Replica string `json:"replica,omitempty"`
}

// Locations is the answer to "where". Total counts those that the limit has cut too.
type Locations struct {
	Locations []Location `json:"locations"`
	Total     int        `json:"total"`
	Gaps
}

// Gaps say what an answer that was merged from several replicas lacks.
type Gaps struct {
	Unreachable []Unreachable `json:"unreachable,omitempty"`
}

// An Unreachable is a replica that gave no answer.
type Unreachable struct {
	Replica string `json:"replica"`
	Error   string `json:"error"`
}

// Moves is a page of moves, newest first, and how many match in all.
type Moves struct {
	Moves []Move `json:"moves"`
	Total int    `json:"total"`
	// Causes divides the total by cause.
	Causes map[journal.Cause]int `json:"causes"`
	// Omitted counts the moves of that Service and time for which the journal had no room.
	Omitted int `json:"omitted,omitempty"`
	// Next is set if there is another page.
	Next string `json:"next,omitempty"`
	// Shared says that the journal is in a store that all replicas write to.
	Shared bool `json:"shared"`
	Gaps
}

// A Story is the answer to "why": where a session is, and its moves, newest first.
type Story struct {
	Locations
	Moves      []Move `json:"moves"`
	TotalMoves int    `json:"totalMoves"`
	// Omitted and Shared are those of [Moves].
	Omitted int  `json:"omitted,omitempty"`
	Shared  bool `json:"shared"`
}

// Changed is the answer to a drop or a move.
type Changed struct {
	Changed int `json:"changed"`
}

// Problem is the body of every answer other than 200.
type Problem struct {
	Error string `json:"error"`
}
