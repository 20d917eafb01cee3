// Package gatewayapi compiles Gateway API objects into the intermediate model, and works out their status.
//
// It works in two steps, because hosts are owned across dialects: [Read] attaches
// routes to listeners and claims their hosts, and [Plan.Route] adds routes for those that they won.
package gatewayapi

import (
	"net/netip"

	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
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
	// StreamPorts reports whether a TLS, TCP or UDP listener may.
	StreamPorts func(port uint16) bool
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

// A Plan is the Gateway API objects of one set, resolved against each other.
type Plan struct {
	Options
	model     *ir.Model
	fromFiles bool

	classes     []*class
	gateways    []*gateway                 // Limpet's own, oldest first
	routes      []*route                   // everyone's, oldest first
	parents     map[finding.Ref]attachment // by Gateway or ListenerSet
	policies    []*backendPolicy
	grants      map[grantee][]*grant
	policiesOf  map[finding.Ref][]*backendPolicy // by Service, oldest first
	tlsPolicies tlsPolicies
}

// Read resolves the Gateway API objects, and claims their hosts. With fromFiles, a Gateway whose
// class is missing counts as Limpet's.
func Read(m *ir.Model, options Options, fromFiles bool) *Plan {
	if options.Controller == "" {
		options.Controller = DefaultController
	}
	p := &Plan{Options: options, model: m, fromFiles: fromFiles, parents: map[finding.Ref]attachment{}}
	p.readGrants()
	p.readGateways(p.readClasses())
	p.readListenerSets()
	p.assignAddresses()
	p.limitSharedAddress()
	p.placeListeners()
	p.readPolicies()
	p.readTLSPolicies()
	p.readRoutes()
	return p
}

// Route adds the sites, their cookies and the streams to the model, once the claims are settled. foreign reports
// whether a host overlaps a claim that was made neither in the namespace nor through one of its Gateways.
func (p *Plan) Route(foreign func(host, namespace string) bool) {
	p.settleBindings()
	p.addSites(foreign)
	p.addStreams()
	p.addCookies()
}
