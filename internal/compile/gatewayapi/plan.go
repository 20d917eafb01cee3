// Package gatewayapi compiles Gateway API objects into sites, findings and status.
//
// It works in two steps, because hosts are owned across dialects: [Read] attaches
// routes to listeners and lists what they claim, and [Plan.Build] serves what they won.
package gatewayapi

import (
	"crypto/tls"
	"net/netip"
	"slices"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
)

// DefaultController is the controllerName of Limpet's GatewayClasses.
const DefaultController = "limpet.dev/gateway"

const group = "gateway.networking.k8s.io"

// Options are what the operator allows Gateways. The zero value serves ports 80
// and 443 on --http and --https, and opens no socket.
type Options struct {
	// Controller, if set, replaces [DefaultController].
	Controller string
	// Ports reports whether a listener may open a port other than 80 and 443.
	Ports func(port uint16) bool
	// Addresses, if set, are local ranges from which each Gateway gets its own address.
	Addresses []netip.Prefix
	// Published are the addresses of --http and --https, which a Gateway may ask for.
	Published []string
	// HTTP and HTTPS describe --http and --https.
	HTTP, HTTPS Door
}

// A Door is a socket that Gateways share with Ingresses.
type Door struct {
	Off bool
	// Port is the one that the socket listens on. With files there is no load
	// balancer in front, so a listener may name it as well as 80 or 443.
	Port uint16
}

// Core is what Gateway API shares with the other dialects.
type Core interface {
	// Backend returns a port of a Service, with the Service's own affinity, or the
	// finding that it has reported on a field of the object.
	Backend(service finding.Ref, port int32, object finding.Ref, field string) (snapshot.Backend, *finding.Finding)
	// Certificate does the same for a TLS Secret, which is then in use.
	Certificate(secret, object finding.Ref, field string) (*tls.Certificate, *finding.Finding)
	// CABundle does the same for the CAs in a ConfigMap or Secret.
	CABundle(source, object finding.Ref, field string) (*snapshot.CABundle, *finding.Finding)
	// Timeouts are those of a rule that sets none.
	Timeouts() snapshot.Timeouts
	// Rank returns a claim's place among those that are held, and Settle notes what came of one.
	Rank(ownership.Claim) int
	Settle(c ownership.Claim, granted bool)
}

// A Plan is the Gateway API objects of one set, resolved against each other.
type Plan struct {
	Options
	set       *objects.Set
	core      Core
	fromFiles bool

	classes     []*class
	gateways    []*gateway // Limpet's own, oldest first
	routes      []*route   // everyone's, oldest first
	policies    []*backendPolicy
	grants      map[grantee][]*grant
	policiesOf  map[finding.Ref][]*backendPolicy // by Service, oldest first
	tlsPolicies tlsPolicies
	claims      []*Claim
	findings    []finding.Finding
}

// Read resolves the Gateway API objects in set. With fromFiles, a Gateway whose
// class is missing counts as Limpet's.
func Read(set *objects.Set, core Core, options Options, fromFiles bool) *Plan {
	if options.Controller == "" {
		options.Controller = DefaultController
	}
	p := &Plan{Options: options, set: set, core: core, fromFiles: fromFiles}
	p.readGrants()
	p.readGateways(p.readClasses())
	p.assignAddresses()
	p.limitSharedAddress()
	p.placeListeners()
	p.readPolicies()
	p.readTLSPolicies()
	p.readRoutes()
	return p
}

// A Result is what Gateway API adds to a snapshot, and what it reports.
type Result struct {
	// Site belongs on --http and --https, beside the Ingresses.
	Site snapshot.Site
	// OwnRules counts the rules at the start of each of its hosts that name it, and not a wider one.
	OwnRules  map[string]int
	Listeners []snapshot.Listener
	Findings  []finding.Finding
	Statuses  []Status
}

// Build returns the result, once the caller has settled [Plan.Claims].
func (p *Plan) Build(owners Owners) Result {
	p.settleBindings()
	r := p.buildSites(owners)
	r.Statuses, r.Findings = p.statuses(), p.findings
	return r
}

// features lists, in order, the conformance features that Limpet supports.
func features() []string {
	return slices.Sorted(slices.Values([]string{
		"Gateway", "GatewayAddressEmpty", "GatewayHTTPListenerIsolation", "GatewayPort8080", "GatewayStaticAddresses",
		"BackendTLSPolicy", "BackendTLSPolicySANValidation", "GatewayBackendClientCertificate",
		"GRPCRoute", "GRPCRouteNamedRouteRule", "ReferenceGrant",
		"HTTPRoute", "HTTPRouteNamedRouteRule", "HTTPRouteParentRefPort", "HTTPRouteDestinationPortMatching",
		"HTTPRouteMethodMatching", "HTTPRouteQueryParamMatching",
		"HTTPRouteBackendRequestHeaderModification", "HTTPRouteResponseHeaderModification",
		"HTTPRouteCORS", "HTTPRouteHostRewrite", "HTTPRoutePathRewrite",
		"HTTPRoutePathRedirect", "HTTPRoutePortRedirect", "HTTPRouteSchemeRedirect",
		"HTTPRoute303RedirectStatusCode", "HTTPRoute307RedirectStatusCode", "HTTPRoute308RedirectStatusCode",
		"HTTPRouteRequestTimeout", "HTTPRouteBackendTimeout",
		"HTTPRouteBackendProtocolH2C", "HTTPRouteBackendProtocolWebSocket",
	}))
}
