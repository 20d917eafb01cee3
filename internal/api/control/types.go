// Package control is the API on --control, its client and the status page. The
// JSON here is what the commands print with -o json, and docs/control.md describes it.
package control

import "time"

// A Move is a session's change of pod.
type Move struct {
	Time  time.Time `json:"time"`
	Pool  string    `json:"pool"`
	Key   string    `json:"key"`
	From  string    `json:"from"`
	To    string    `json:"to"`
	Cause string    `json:"cause"`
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
	KindKey    Kind = "key"    // a value that a request names, or that was learned
	KindClient Kind = "client" // a client's address
	KindCookie Kind = "cookie" // Limpet's cookie, as VALUE or NAME=VALUE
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
}

// Bounds of a listing.
const (
	DefaultLimit = 1000
	MaxLimit     = 100_000
)

// A Location says which pod has a key in one pool, and why.
type Location struct {
	Pool string `json:"pool"`
	Key  string `json:"key"`
	// Pod is empty if no pod could take the key, or the cookie's has gone.
	Pod   string `json:"pod"`
	State string `json:"state"`
	// Reason is pin, cookie or placement.
	Reason  string    `json:"reason"`
	Why     string    `json:"why"`
	Expires time.Time `json:"expires,omitzero"`
	// Replica is set by the command, and only where replicas disagree.
	Replica string `json:"replica,omitempty"`
}

// Locations is the answer to "where".
type Locations struct {
	Locations []Location `json:"locations"`
}

// Changed is the answer to a drop or a move.
type Changed struct {
	Changed int `json:"changed"`
}

// Problem is the body of every answer other than 200.
type Problem struct {
	Error string `json:"error"`
}
