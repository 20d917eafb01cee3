package gatewayapi

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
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
	spec gatewayv1.GatewaySpec
	// listeners are its own, and then those of its sets.
	listeners   []*listener
	sets        []*listenerSet // oldest first
	allowedSets labels.Selector
	frontends   map[string]frontend // by field
	// addresses are its own. Without any, it shares Limpet's sockets.
	addresses []netip.Addr
	refused   fault
	noAddress fault
	badTLS    fault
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
		g := &gateway{subject: s, spec: spec, frontends: map[string]frontend{}}
		for _, u := range unknown {
			if strings.HasPrefix(u.field, "spec.tls.") && !strings.HasPrefix(u.field, "spec.tls.backend.") { // it may have been meant to verify clients
				u.cause = "Limpet does not know this field, so the HTTPS listeners are not served"
				g.badTLS.add(fail(s, gatewayv1.ListenerReasonUnsupportedValue, u))
			} else {
				s.warn(u)
			}
		}
		p.gateways = append(p.gateways, g)
		if c := classes[name]; c != nil && !c.refused.none() {
			g.refused = fail(s, gatewayv1.GatewayReasonInvalidParameters, invalid("spec.gatewayClassName",
				fmt.Sprintf("%s is not accepted", c.ref), "remove its parametersRef"))
		}
		g.read()
		p.parents[g.ref] = attachment{g, g.listeners}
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
	g.allowedSets = labels.Nothing()
	allowed := or(or(g.spec.AllowedListeners, gatewayv1.AllowedListeners{}).Namespaces, gatewayv1.ListenerNamespaces{})
	if from := or(allowed.From, gatewayv1.NamespacesFromNone); from != gatewayv1.NamespacesFromNone {
		var bad *problem
		g.allowedSets, bad = g.readNamespaces("spec.allowedListeners.namespaces", from, allowed.Selector)
		g.without(bad)
	}
	if g.spec.DefaultScope == gatewayv1.GatewayDefaultScopeAll {
		g.ignore(defaultScope, "spec.defaultScope")
	}
	size := cmp.Or(checkListenerCount(len(g.spec.Listeners)), tooMany("spec.addresses", len(g.spec.Addresses), maxAddresses))
	if size != nil {
		g.refused.add(fail(g.subject, gatewayv1.GatewayReasonInvalid, size))
		return
	}
	for i, spec := range g.spec.Listeners {
		g.listeners = append(g.listeners, g.readListener(g.subject, i, spec))
	}
	findConflicts(g.listeners)
}

func checkListenerCount(n int) *problem {
	if n == 0 {
		return invalid("spec.listeners", "there is no listener", "add one, such as {name: http, port: 80, protocol: HTTP}")
	}
	return tooMany("spec.listeners", n, maxListeners)
}
