package snapshot

import (
	"regexp"
	"time"
)

// Filters are what a rule does besides choosing a pod.
type Filters struct {
	RequestHeaders, ResponseHeaders HeaderEdit
	// Redirect, if set, answers instead of a backend.
	Redirect *Redirect
	// Host, if set, replaces the Host header towards the pod.
	Host string
	// Rewrite, if set, changes the path towards the pod.
	Rewrite *PathEdit
	// Script and Replace are set only where an Ingress asks for them.
	Script  *Script
	Replace *Replacements
	// MaxBody, if positive, refuses larger request bodies with 413.
	MaxBody int64
	// BufferBody has a body of unknown length read whole, so that the pod gets a Content-Length.
	BufferBody bool
	// PlainHeaderNames drops request fields whose names have more than letters, digits and hyphens.
	PlainHeaderNames bool
	// OneForwardedFor makes X-Forwarded-For the client's address alone, and not the list of hops.
	OneForwardedFor bool
	// RequestID gives a request that has no X-Request-ID a random one.
	RequestID bool
	// SchemeHeaders repeats the client's scheme in X-Scheme and X-Forwarded-Scheme.
	SchemeHeaders bool
	// HSTS, if set, is the Strict-Transport-Security of each response over TLS.
	HSTS string
	// RequireTLS redirects clients that did not use TLS, here or to a trusted proxy.
	RequireTLS bool
	// PreferTLS does too, but takes any peer's word that the client used TLS: behind
	// an untrusted proxy that ends TLS, the redirect would loop.
	PreferTLS bool
	// AppRoot, if set, is the path to which a request for / is redirected.
	AppRoot string
	CORS    *CORS
	Guard   *Guard
	Mirrors []Mirror
	Limit   *Limit
	// ClientAuth, if set, has the client asked for a certificate.
	ClientAuth *ClientAuth
}

// A Mirror gets copies of a share of a rule's requests, unless it has a Status. Its answers are dropped.
type Mirror struct {
	Backend
	Numerator, Denominator int32
}

// CORS answers preflight requests, which pass no guard, and marks responses.
type CORS struct {
	// Origins matches the origins that are allowed; nil allows all.
	Origins *regexp.Regexp
	// Methods, Headers and Expose are header values, or empty.
	Methods, Headers, Expose string
	Credentials              bool
	MaxAge                   time.Duration
	// AsNginx takes each allowed OPTIONS request for a preflight, passes the others
	// on, and writes * as it is. Otherwise * becomes what the request asked for.
	AsNginx bool
}

// A HeaderEdit changes header fields. Compile has checked names and values.
type HeaderEdit struct {
	Set, Add []HeaderField
	Remove   []string
	// RemovePrefix, if set, removes the fields whose names start with it.
	RemovePrefix string
	// Statuses, if set, are the only responses that a [Script] edits so.
	Statuses []int
}

// A HeaderField is one line of a header.
type HeaderField struct {
	Name, Value string
	// Template, if set, gives the value. No line is written for an empty one.
	Template Template
}

// A Redirect sends the client to its own URL with the given parts replaced.
type Redirect struct {
	Status       int
	Scheme, Host string
	// Port, if zero, is the default of Scheme if that is set, and else the request's.
	Port uint16
	Path *PathEdit
	// URL, if set, is the whole location instead.
	URL Template
}

// A PathEdit replaces a path, or the part of it that the rule's prefix matched.
type PathEdit struct {
	PrefixOnly bool
	With       string
	// Target, if set, is the new path instead. A query in it goes before the
	// request's, which a final question mark drops.
	Target Template
}
