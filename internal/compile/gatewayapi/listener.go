package gatewayapi

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/objects"
)

// routeKinds are those that each protocol takes.
var routeKinds = map[gatewayv1.ProtocolType][]string{
	gatewayv1.HTTPProtocolType:  {string(objects.HTTPRoute), string(objects.GRPCRoute)},
	gatewayv1.HTTPSProtocolType: {string(objects.HTTPRoute), string(objects.GRPCRoute)},
	gatewayv1.TLSProtocolType:   {string(objects.TLSRoute)},
	gatewayv1.TCPProtocolType:   {string(objects.TCPRoute)},
	gatewayv1.UDPProtocolType:   {string(objects.UDPRoute)},
}

// A listener is one entry of the spec.listeners of its owner, a Gateway or a ListenerSet.
type listener struct {
	gatewayv1.Listener
	gateway *gateway
	owner   subject
	place   listenerPlace
	field   string
	host    string
	kinds   []string
	// namespaces selects those whose routes may attach.
	namespaces   labels.Selector
	certificates []*tls.Certificate
	frontend     frontend
	sockets      []socket
	bindings     map[string][]*binding // by host, oldest route first
	routes       map[*route]bool       // those that count as attached

	refused, conflict, badCertificate, badKinds fault
}

func (l *listener) secure() bool { return l.Protocol == gatewayv1.HTTPSProtocolType }

func (l *listener) speaksHTTP() bool { return l.secure() || l.Protocol == gatewayv1.HTTPProtocolType }

func (l *listener) hasSNI() bool { return l.secure() || l.Protocol == gatewayv1.TLSProtocolType }

func (l *listener) hasHosts() bool { return l.speaksHTTP() || l.hasSNI() }

func (l *listener) transport() affinity.Protocol {
	if l.Protocol == gatewayv1.UDPProtocolType {
		return affinity.UDP
	}
	return affinity.TCP
}

func (l *listener) sharesPort(other *listener) bool {
	return l.Port == other.Port && l.transport() == other.transport()
}

func (l *listener) valid() bool { return l.refused.none() && l.badCertificate.none() }

func (l *listener) unserved() fault {
	return cmp.Or(l.refused, l.badCertificate, l.gateway.unserved())
}

func (l *listener) served() bool { return l.unserved().none() }

func (l *listener) refuse(reason gatewayv1.ListenerConditionReason, p *problem) {
	l.refused.add(fail(l.owner, reason, p))
}

func (g *gateway) readListener(owner subject, i int, spec gatewayv1.Listener) *listener {
	field := index("spec.listeners", i)
	l := &listener{Listener: spec, gateway: g, owner: owner, place: listenerPlace{owner.ref, i}, field: field, host: string(or(spec.Hostname, "")),
		namespaces: labels.Nothing(), bindings: map[string][]*binding{}, routes: map[*route]bool{}}
	config := or(spec.TLS, gatewayv1.ListenerTLSConfig{})
	switch {
	case routeKinds[spec.Protocol] == nil:
		l.refuse(gatewayv1.ListenerReasonUnsupportedProtocol, otherProtocols.at(field+".protocol", spec.Protocol))
		return l
	case spec.Protocol == gatewayv1.TLSProtocolType && or(config.Mode, gatewayv1.TLSModeTerminate) != gatewayv1.TLSModePassthrough:
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, terminatedTLS.at(field+".tls.mode"))
		return l
	}
	l.refuse(gatewayv1.ListenerReasonPortUnavailable, checkPort(field+".port", spec.Port))
	if l.host != "" && !l.hasHosts() {
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, invalid(field+".hostname", fmt.Sprintf("a %s listener sees no host name", l.Protocol), "remove the field"))
	} else if l.host != "" {
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, checkHost(field+".hostname", l.host, true))
	}
	allowed := or(spec.AllowedRoutes, gatewayv1.AllowedRoutes{})
	l.readKinds(allowed.Kinds)
	from := or(allowed.Namespaces, gatewayv1.RouteNamespaces{})
	var bad *problem
	l.namespaces, bad = owner.readNamespaces(field+".allowedRoutes.namespaces", or(from.From, gatewayv1.NamespacesFromSame), from.Selector)
	l.refuse(gatewayv1.ListenerReasonUnsupportedValue, bad)
	if l.secure() {
		l.readTLS(config)
	} else if spec.TLS != nil && !l.hasSNI() {
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, invalid(field+".tls", fmt.Sprintf("a listener of protocol %s has no TLS", l.Protocol), "use protocol HTTPS or TLS, or remove the field"))
	}
	return l
}

func checkPort(field string, port int32) *problem {
	if port >= 1 && port <= 65535 {
		return nil
	}
	return invalid(field, fmt.Sprintf("%d is not a port", port), "use a number from 1 to 65535")
}

func (l *listener) readKinds(kinds []gatewayv1.RouteGroupKind) {
	if len(kinds) == 0 {
		l.kinds = routeKinds[l.Protocol]
	}
	for i, k := range kinds {
		switch name := string(k.Kind); {
		case or(k.Group, group) != group || !slices.Contains(routeKinds[l.Protocol], name):
			l.badKinds.add(fail(l.owner, gatewayv1.ListenerReasonInvalidRouteKinds, otherRoutes.at(index(l.field+".allowedRoutes.kinds", i), name, l.Protocol)))
		case !slices.Contains(l.kinds, name):
			l.kinds = append(l.kinds, name)
		}
	}
}

// readNamespaces selects none if there is a problem.
func (s subject) readNamespaces(field string, from gatewayv1.FromNamespaces, spec *metav1.LabelSelector) (labels.Selector, *problem) {
	switch from {
	case gatewayv1.NamespacesFromSame:
		return labels.SelectorFromValidatedSet(labels.Set{corev1.LabelMetadataName: s.ref.Namespace}), nil
	case gatewayv1.NamespacesFromAll:
		return labels.Everything(), nil
	case gatewayv1.NamespacesFromSelector:
		selector, err := metav1.LabelSelectorAsSelector(spec)
		if err != nil {
			return labels.Nothing(), invalid(field+".selector", err.Error(), "correct the selector")
		}
		return selector, nil
	default:
		return labels.Nothing(), notOneOf(field+".from", from, "Same", "All", "Selector")
	}
}

func (p *Plan) selects(selector labels.Selector, namespace string) bool {
	// Files need not hold the Namespace, nor the label that the API server gives it.
	set := labels.Set{corev1.LabelMetadataName: namespace}
	if ns, ok := objects.Namespace.Get(p.model.Set, "", namespace); ok {
		set = labels.Merge(ns.Labels, set)
	}
	return selector.Matches(set)
}

// admits reports whether allowedRoutes lets the route in.
func (l *listener) admits(r *route) bool {
	return slices.Contains(l.kinds, r.ref.Kind) && r.plan.selects(l.namespaces, r.ref.Namespace)
}

func (l *listener) readTLS(spec gatewayv1.ListenerTLSConfig) {
	field := l.field + ".tls"
	if or(spec.Mode, gatewayv1.TLSModeTerminate) != gatewayv1.TLSModeTerminate {
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, invalid(field+".mode", "an HTTPS listener ends TLS",
			"use Terminate; to leave TLS to the pod, use protocol TLS and a TLSRoute"))
	}
	l.frontend = l.gateway.frontendOf(l.Port)
	l.refused.add(cmp.Or(l.gateway.badTLS, l.frontend.refused))
	if len(spec.Options) > 0 {
		l.owner.ignore(listenerOptions, field+".options")
	}
	if len(spec.CertificateRefs) == 0 {
		l.badCertificate = fail(l.owner, gatewayv1.ListenerReasonInvalidCertificateRef, invalid(field+".certificateRefs", "an HTTPS listener needs a certificate", "name a TLS Secret"))
	}
	for i, ref := range spec.CertificateRefs {
		pair, f := l.owner.certificate(index(field+".certificateRefs", i), ref, string(gatewayv1.ListenerReasonInvalidCertificateRef))
		if l.badCertificate.add(f); pair != nil {
			l.certificates = append(l.certificates, pair)
		}
	}
}

// unresolved is the fault of the listener's ResolvedRefs.
func (l *listener) unresolved() fault {
	f := l.badCertificate
	f.add(l.frontend.unresolved)
	f.add(l.badKinds)
	return f
}

// certificate returns a Secret's key pair, or why not: RefNotPermitted, or else the given reason.
func (s subject) certificate(field string, ref gatewayv1.SecretObjectReference, reason string) (*tls.Certificate, fault) {
	if or(ref.Group, "") != "" || or(ref.Kind, "Secret") != "Secret" {
		return nil, fail(s, reason, otherCertificates.at(field))
	}
	secret := objects.Secret.Ref(cmp.Or(string(or(ref.Namespace, "")), s.ref.Namespace), string(ref.Name))
	if p := s.plan.forbidden(field, s.ref, secret); p != nil {
		return nil, fail(s, gatewayv1.ListenerReasonRefNotPermitted, p)
	}
	pair, failed := s.plan.model.Secrets.Certificate(secret.Namespace, secret.Name, dialect.At(s.ref, field))
	if failed != nil {
		return nil, faultOf(reason, *failed)
	}
	return pair, fault{}
}

// findConflicts refuses those of one object's listeners that a client could not tell apart. The
// specification forbids picking a winner.
func findConflicts(listeners []*listener) {
	candidates := slices.DeleteFunc(slices.Clone(listeners), func(l *listener) bool { return !l.refused.none() })
	for _, l := range candidates {
		for _, other := range candidates {
			if l != other && l.conflict.none() {
				l.checkConflict(other)
			}
		}
	}
}

func (l *listener) checkConflict(other *listener) {
	switch {
	case !l.sharesPort(other):
	case l.Protocol != other.Protocol && (!l.hasSNI() || !other.hasSNI()):
		l.conflictWith(other, gatewayv1.ListenerReasonProtocolConflict, "another protocol", "give each protocol its own port")
	case l.host == other.host:
		l.conflictWith(other, gatewayv1.ListenerReasonHostnameConflict, "the same hostname", "give each listener its own hostname or port")
	}
}

func (l *listener) conflictWith(other *listener, reason gatewayv1.ListenerConditionReason, what, fix string) {
	l.conflict = fail(l.owner, reason, &problem{CodeConflict, l.field,
		fmt.Sprintf("listener %q of %s has port %d with %s", other.Name, other.owner.ref, l.Port, what), fix})
	if !l.inSet() {
		reason = gatewayv1.ListenerReasonPortUnavailable
	}
	l.refused.add(because(reason, l.conflict))
}
