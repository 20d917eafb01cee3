package snapshot

import "net/netip"

// A Guard restricts who may use a rule. A request must pass every part that is
// set or, with AnyOne, one of them.
type Guard struct {
	// Allow, if not empty, lists the only clients that pass. Deny outranks it.
	Allow, Deny []netip.Prefix
	Basic       *BasicAuth
	External    *ExternalAuth
	AnyOne      bool
	// Inherited says that all its checks are those of a whole host or controller, and none is the rule's own.
	Inherited bool
}

// BasicAuth asks for a password.
type BasicAuth struct {
	// Challenge is the value of WWW-Authenticate.
	Challenge string
	// Users maps names to hashes that package htpasswd has checked.
	Users map[string]string
}

// ExternalAuth asks a service about each request, with its header but not its
// body. A 2xx lets it pass, a 401 or 403 goes to the client, and all else is an error.
type ExternalAuth struct {
	Method string
	// TLS is set for an https URL. It applies where Host is dialled.
	TLS *ClientTLS
	// Host is the URL's, with any port. If it is empty, it is the request's.
	Host string
	// Target is the URL's path and query.
	Target Template
	// Rule, if set, leads to the service's pods, and Host is not dialled. Its guard does not apply.
	Rule *Rule
	// Loopback lets Host be an address of this machine's loopback.
	Loopback bool

	// SignIn, if set, is where a 401 redirects.
	SignIn Template
	// Return is the value of X-Auth-Request-Redirect.
	Return Template
	// Headers of the service's answer replace those of the request.
	Headers []string
	// AlwaysSetCookie passes the service's cookies on with errors too.
	AlwaysSetCookie bool
}
