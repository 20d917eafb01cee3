package snapshot

import (
	"net/netip"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
)

// A Policy is a route's affinity, whichever dialect asked for it.
type Policy struct {
	// Sources are tried in order, and the first present gives the key. With none,
	// requests are balanced.
	Sources   []Source
	Timeout   time.Duration
	OnFailure affinity.OnFailure
	Wait      time.Duration
	// Cookie describes what a source of kind IssuedCookie or IssuedHeader hands out.
	Cookie Cookie
	// FormerScopes are those that Cookie.Scope may have been before an edit.
	FormerScopes []string
	// DefaultSameSite says that Cookie.SameSite is the dialect's choice, not the user's.
	DefaultSameSite bool
	// Template is the key of a source of kind Composed.
	Template Template
	// Subset, if above one, spreads each key over up to that many pods.
	Subset int
	// KeepWhileReady stops failed dials from moving a session: only the pool's word does.
	KeepWhileReady bool
	// RejectMissing refuses a request that has no key, instead of balancing it.
	RejectMissing bool
	// EndsWithLastConnection ends a session shortly after its last connection has closed.
	EndsWithLastConnection bool
}

// Has reports whether the policy has a source of that kind.
func (p *Policy) Has(kind SourceKind) bool {
	return slices.ContainsFunc(p.Sources, func(s Source) bool { return s.Kind == kind })
}

// Learns reports whether any of the policy's keys come from responses.
func (p *Policy) Learns() bool { return slices.ContainsFunc(p.Sources, Source.Learns) }

// Request returns the pool request for a key under this policy.
func (p *Policy) Request(key affinity.Key, mode affinity.Mode) affinity.Request {
	r := affinity.Request{Key: key, Mode: mode, Timeout: p.Timeout, OnFailure: p.OnFailure, Wait: p.Wait, CloseFirst: true}
	if p.EndsWithLastConnection {
		r.Linger = affinity.DefaultLinger
	}
	return r
}

// ForClient returns the pool request of a door that knows only the client's address.
func (p *Policy) ForClient(client netip.Addr) affinity.Request {
	if p.Has(ClientIP) {
		return p.Request(affinity.AddrKey(client), affinity.Pinned)
	}
	return p.Request(affinity.Key{}, affinity.Keyless)
}

// ForValue returns the pool request for a value that a client has named. An empty one is no key.
func (p *Policy) ForValue(value []byte) affinity.Request {
	if len(value) == 0 {
		return p.Request(affinity.Key{}, affinity.Keyless)
	}
	return p.Request(affinity.ValueKey(value), affinity.Pinned)
}

// A Cookie is how Limpet's cookie is written. Compile has checked that each
// string is safe in a header.
type Cookie struct {
	Name, Path, Domain string
	// MaxAge and Expires write those attributes, from now. Without either the
	// cookie lasts for the browser's session.
	MaxAge, Expires time.Duration
	// SameSite is empty, Lax, Strict or None.
	SameSite string
	// Secure forces the attribute; SecureOnTLS sets it when the client used TLS.
	Secure, SecureOnTLS bool
	HTTPOnly            bool
	Partitioned         bool
	// Idle and Lifetime, if set, end the session that long after its last use and
	// its start. The gateway enforces them, whatever the client keeps.
	Idle, Lifetime time.Duration
	// Scope, if set, binds the cookie to one rule as well as to its pool.
	Scope string
	// ConditionalSameSite leaves SameSite=None off for browsers that mistake it.
	ConditionalSameSite bool
	// Adopt, if set, lets a cookie from ingress-nginx name the session's pod.
	Adopt *NginxCookie
}

// An NginxCookie is a cookie of ingress-nginx's persistent mode.
type NginxCookie struct {
	Name string
	// Upstreams are the backend's possible names there, as namespace-service-port.
	Upstreams []string
}
