package snapshot

import (
	"crypto/tls"
	"net/netip"
	"regexp"
	"time"

	"limpet.dev/limpet/internal/model/finding"
)

// A Listener is an HTTP socket beyond --http and --https.
type Listener struct {
	Owner finding.Ref
	// Addr has no valid address if the socket listens on all.
	Addr netip.AddrPort
	TLS  bool
	Site Site
}

// A Site is the hosts behind a set of sockets.
type Site struct {
	Hosts        []Host
	Certificates []Certificate
	// ServerNames are the hostnames of Gateways' HTTPS listeners, whose wildcards have any depth.
	// A request for one of them is misdirected on a connection that was made for another.
	ServerNames []string
	Front       Front
}

// A Front is the proxies before a site's sockets, besides those that flags name.
type Front struct {
	// Trusted may name the client in forwarded headers.
	Trusted []netip.Prefix
	// ProxyProtocol are the peers that begin with a PROXY header. One that names port 443 says that the client used TLS.
	ProxyProtocol []netip.Prefix
}

// A Certificate serves the SNI names that match Host, as a [Host]'s name does.
// The one with an empty Host is the default. A nil Pair stands for the self-signed one.
type Certificate struct {
	Host     string
	AnyDepth bool
	Pair     *tls.Certificate
}

// A Host is the rules for some host names. A request gets one host: the exact
// name, else the longest wildcard, else the one with an empty name. It does not
// fall through to another; compile appends such rules where a dialect wants that.
type Host struct {
	// Name is a lower-case name, *.name, or empty for every other request.
	Name string
	// AnyDepth lets the wildcard stand for several labels. Of two hosts with one
	// name, that without it is preferred.
	AnyDepth bool
	// Rules are in order of precedence: the first that matches serves.
	Rules []*Rule
}

// A Rule says what happens to the requests that it matches.
type Rule struct {
	Owner finding.Ref
	Match Match
	// Status, if set, is the answer, and Cause says why: a guard that cannot be
	// enforced, or a backend that does not exist.
	Status int
	Cause  string
	// Backends share new sessions by weight. A session outranks the weights.
	Backends []Backend
	// Canary, if set, makes the second of two backends a canary of the first.
	Canary   *Canary
	Filters  Filters
	Timeouts Timeouts
	Retry    *Retry
}

// A Match holds when all its parts do.
type Match struct {
	PathKind PathKind
	// Path, for PathPrefix, has no trailing slash unless it is the root.
	Path  string
	Regex *regexp.Regexp
	// Only, if set, limits the rule to requests with or without TLS.
	Only    Scheme
	Method  string
	Headers []ValueMatch
	Query   []ValueMatch
}

// PathKind says how a [Match] reads the path.
type PathKind uint8

// The kinds of path match.
const (
	PathPrefix PathKind = iota // whole segments
	PathExact
	PathStartsWith // any characters, as ImplementationSpecific does in ingress-nginx
	PathRegex
)

// Scheme tells requests with TLS from those without.
type Scheme uint8

// The schemes.
const (
	AnyScheme Scheme = iota
	HTTP
	HTTPS
)

// A ValueMatch holds when the named header or parameter equals Value, or matches Regex if set.
type ValueMatch struct {
	Name, Value string
	Regex       *regexp.Regexp
}

// A Backend is one destination of a rule.
type Backend struct {
	Target
	Weight   int32
	Protocol BackendProtocol
	TLS      *ClientTLS // for a Protocol that has TLS
	// Status, if set, is the answer to this backend's share, and Cause says why.
	Status int
	Cause  string
	// RequestHeaders and ResponseHeaders apply after the rule's.
	RequestHeaders, ResponseHeaders HeaderEdit
}

// A Canary says which requests choose their side themselves: by Header, else by
// Cookie, each with the value always or never. The weights share the rest, and
// the first backend stands in for a canary without pods.
type Canary struct {
	// Header, if it has a Value or Regex, asks for the canary by that alone.
	Header ValueMatch
	Cookie string
	// Unsticky lets all this outrank a session's side.
	Unsticky bool
	// EmptyAtZero takes its pinned sessions from a side whose weight is zero. Those with a cookie stay.
	EmptyAtZero bool
}

// BackendProtocol is what the gateway speaks to a pod.
type BackendProtocol uint8

// The protocols towards pods.
const (
	HTTP1 BackendProtocol = iota
	H2C
	HTTP1TLS
	H2TLS
)

// Timeouts bound an exchange with a pod. Zero is no bound.
type Timeouts struct {
	Connect time.Duration
	// Read and Send bound a silence of the pod, and a write that it does not take.
	Read, Send time.Duration
	// Total bounds the whole exchange, up to the end of the response.
	Total time.Duration
	// Attempt bounds each sending of the request, up to the end of its response.
	Attempt time.Duration
}
