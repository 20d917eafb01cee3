// Package ir is the intermediate model: what the objects of every dialect ask for,
// before package resolve settles it between them.
package ir

import (
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A Model is the state of one compile, which the dialects fill in a fixed order.
type Model struct {
	*dialect.Reporter
	Services *Services
	Secrets  *Secrets
	Gateways map[finding.Ref]*Gateway

	// Ingresses are those of our classes, oldest first.
	Ingresses []*Ingress
	// Sites have the routes of Gateways.
	Sites []*Site
	// Cookies are those of the Gateways' routes.
	Cookies []CookieRule
	Streams []snapshot.Stream
	// Passthroughs are the TLSRoutes on --https.
	Passthroughs []snapshot.Passthrough

	// Claims are the hosts that objects ask for.
	Claims []*Claim
	// Held ranks the hosts, ports and addresses that were granted before, and Outcome notes what comes of each now.
	Held    ownership.Ranks
	Outcome ownership.Outcome
}

// A Gateway is what one's annotations ask for.
type Gateway struct{ SharesAddress bool }

// A Route is a rule for a host.
type Route struct {
	// Host is a name, *.name, or empty for every host.
	Host string
	// AnyDepth lets a wildcard stand for several labels.
	AnyDepth bool
	Rule     *snapshot.Rule
	// Fallback marks a default backend, which serves what no other route does.
	Fallback bool
	// Precedence is compared in order, and the greater wins. Then the lesser Seniority does.
	Precedence [5]int
	Seniority  int
	// Listener is nil for an Ingress.
	Listener Listener
}

// A Listener is the part of a Gateway to which a route is attached.
type Listener interface {
	// Namespace is the Gateway's.
	Namespace() string
	// Takes is false for a host that a narrower listener has.
	Takes(host string) bool
}

// A Site is the Gateways' routes on one socket.
type Site struct {
	// Listener has the socket and its certificates, but no hosts yet. Its Addr is zero for --http and --https.
	snapshot.Listener
	Routes []*Route
	// Hostnames are those of the listeners. Even without a route, one keeps its requests from a wider listener.
	Hostnames []string
}

// A Claim is an object's wish for a host on the sockets that all share.
type Claim struct {
	// Host and AnyDepth are as in a [Route].
	Host     string
	AnyDepth bool
	By       objects.Object
	At       dialect.Field
	Via      Via
	// Fallback is set if only a default backend asks for the requests that match no
	// host. Many Ingresses have one just for their own hosts, so it yields to a rule.
	Fallback bool

	// LostTo is set if the claim is refused. So is Refusal, the finding, except for a Fallback.
	LostTo  *Claim
	Refusal *finding.Finding
}

// Namespace is that of the claim's object.
func (c *Claim) Namespace() string { return c.At.Object.Namespace }

// Via says how a Gateway's owner has let a claim in. It is zero for an Ingress.
type Via struct {
	// Namespace is the Gateway's.
	Namespace string
	// Whole is set if the host is the listener's own hostname.
	Whole bool
}

// A HostKey is a host as one namespace uses it. Several may use one that is shared.
type HostKey struct{ Namespace, Host string }

// KeyOf returns a [HostKey].
func KeyOf(namespace, host string) HostKey { return HostKey{namespace, host} }

// A CookieRule is a rule of any dialect that hands out a cookie.
type CookieRule struct {
	Object objects.Object
	Owner  finding.Ref
	Field  string
	// Backends are shared with every copy of the rule in the snapshot.
	Backends []snapshot.Backend
	// Degrade, if set, puts a finding in the object's status.
	Degrade func(finding.Finding)
}
