package gatewayapi

import (
	"cmp"
	"fmt"
	"net/netip"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/objects"
)

// A class is one of Limpet's GatewayClasses.
type class struct {
	subject
	refused fault
}

// A gateway is a Gateway of such a class.
type gateway struct {
	subject
	spec      gatewayv1.GatewaySpec
	listeners []*listener
	// addresses are its own. Without any, it shares Limpet's sockets.
	addresses []netip.Addr
	refused   fault
	noAddress fault
	client    clientCertificate
	// rules are its copies of its routes' rules, if it has a client certificate.
	rules []servedRule
}

func (g *gateway) unserved() fault {
	return cmp.Or(because(gatewayv1.GatewayReasonInvalid, g.refused), g.noAddress)
}

func (g *gateway) served() bool { return g.unserved().none() }

// readClasses returns Limpet's classes by name.
func (p *Plan) readClasses() map[string]*class {
	ours := map[string]*class{}
	for _, s := range p.subjects(objects.GatewayClass) {
		spec, unknown, ok := decode[gatewayv1.GatewayClassSpec](s)
		if !ok || string(spec.ControllerName) != p.Controller {
			continue
		}
		for _, u := range unknown {
			s.warn(u)
		}
		c := &class{subject: s}
		if spec.ParametersRef != nil {
			c.refused = fail(s, gatewayv1.GatewayClassReasonInvalidParameters, classParameters.at("spec.parametersRef"))
		}
		ours[s.ref.Name] = c
		p.classes = append(p.classes, c)
	}
	return ours
}

func (p *Plan) readGateways(classes map[string]*class) {
	for _, s := range p.subjects(objects.Gateway) {
		spec, unknown, ok := decode[gatewayv1.GatewaySpec](s)
		name := string(spec.GatewayClassName)
		_, classExists := objects.GatewayClass.Get(p.model.Set, "", name)
		if !ok || classes[name] == nil && (classExists || !p.fromFiles) {
			continue
		}
		for _, u := range unknown {
			s.warn(u)
		}
		g := &gateway{subject: s, spec: spec}
		p.gateways = append(p.gateways, g)
		if c := classes[name]; c != nil && !c.refused.none() {
			g.refused = fail(s, gatewayv1.GatewayReasonInvalidParameters, invalid("spec.gatewayClassName",
				fmt.Sprintf("%s is not accepted", c.ref), "remove its parametersRef"))
		}
		g.read()
	}
}

func (g *gateway) read() {
	if infra := g.spec.Infrastructure; infra != nil {
		if infra.ParametersRef != nil {
			g.refused.add(fail(g.subject, gatewayv1.GatewayReasonInvalidParameters, gatewayParameters.at("spec.infrastructure.parametersRef")))
		}
		if len(infra.Labels)+len(infra.Annotations) > 0 {
			g.ignore(infrastructure, "spec.infrastructure")
		}
	}
	g.client = g.readClientCertificate()
	if a := g.spec.AllowedListeners; a != nil && a.Namespaces != nil && or(a.Namespaces.From, gatewayv1.NamespacesFromNone) != gatewayv1.NamespacesFromNone {
		g.ignore(listenerSets, "spec.allowedListeners")
	}
	if g.spec.DefaultScope == gatewayv1.GatewayDefaultScopeAll {
		g.ignore(defaultScope, "spec.defaultScope")
	}
	size := cmp.Or(tooMany("spec.listeners", len(g.spec.Listeners), maxListeners), tooMany("spec.addresses", len(g.spec.Addresses), maxAddresses))
	if len(g.spec.Listeners) == 0 {
		size = invalid("spec.listeners", "the Gateway has no listener", "add one, such as {name: http, port: 80, protocol: HTTP}")
	}
	if size != nil {
		g.refused.add(fail(g.subject, gatewayv1.GatewayReasonInvalid, size))
		return
	}
	for i, spec := range g.spec.Listeners {
		g.listeners = append(g.listeners, g.readListener(index("spec.listeners", i), spec))
	}
	g.findConflicts()
}
