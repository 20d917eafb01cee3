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

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/objects"
)

var routeKinds = []string{string(objects.HTTPRoute), string(objects.GRPCRoute)}

// A listener is one entry of a Gateway's spec.listeners.
type listener struct {
	gatewayv1.Listener
	gateway *gateway
	field   string
	host    string
	kinds   []string
	// namespaces selects those whose routes may attach.
	namespaces   labels.Selector
	certificates []*tls.Certificate
	sockets      []socket
	bindings     map[string][]*binding // by host, oldest route first
	routes       map[*route]bool       // those that count as attached

	refused, conflict, badCertificate, badKinds fault
}

func (l *listener) secure() bool { return l.Protocol == gatewayv1.HTTPSProtocolType }

func (l *listener) unserved() fault {
	return cmp.Or(l.refused, l.badCertificate, l.gateway.unserved())
}

func (l *listener) served() bool { return l.unserved().none() }

func (l *listener) refuse(reason gatewayv1.ListenerConditionReason, p *problem) {
	l.refused.add(fail(l.gateway.subject, reason, p))
}

func (g *gateway) readListener(field string, spec gatewayv1.Listener) *listener {
	l := &listener{Listener: spec, gateway: g, field: field, host: string(or(spec.Hostname, "")),
		namespaces: labels.Nothing(), bindings: map[string][]*binding{}, routes: map[*route]bool{}}
	if spec.Protocol != gatewayv1.HTTPProtocolType && !l.secure() {
		l.refuse(gatewayv1.ListenerReasonUnsupportedProtocol, otherProtocols.at(field+".protocol", spec.Protocol))
		return l
	}
	l.refuse(gatewayv1.ListenerReasonPortUnavailable, checkPort(field+".port", spec.Port))
	if l.host != "" {
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, checkHost(field+".hostname", l.host, true))
	}
	allowed := or(spec.AllowedRoutes, gatewayv1.AllowedRoutes{})
	l.readKinds(allowed.Kinds)
	l.readNamespaces(or(allowed.Namespaces, gatewayv1.RouteNamespaces{}))
	if l.secure() {
		l.readTLS(or(spec.TLS, gatewayv1.ListenerTLSConfig{}))
	} else if spec.TLS != nil {
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, invalid(field+".tls", "an HTTP listener has no TLS", "use protocol HTTPS, or remove the field"))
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
		l.kinds = routeKinds
	}
	for i, k := range kinds {
		switch name := string(k.Kind); {
		case or(k.Group, group) != group || !slices.Contains(routeKinds, name):
			l.badKinds.add(fail(l.gateway.subject, gatewayv1.ListenerReasonInvalidRouteKinds, otherRoutes.at(index(l.field+".allowedRoutes.kinds", i), name)))
		case !slices.Contains(l.kinds, name):
			l.kinds = append(l.kinds, name)
		}
	}
}

func (l *listener) readNamespaces(spec gatewayv1.RouteNamespaces) {
	field := l.field + ".allowedRoutes.namespaces"
	switch from := or(spec.From, gatewayv1.NamespacesFromSame); from {
	case gatewayv1.NamespacesFromSame:
		l.namespaces = labels.SelectorFromValidatedSet(labels.Set{corev1.LabelMetadataName: l.gateway.ref.Namespace})
	case gatewayv1.NamespacesFromAll:
		l.namespaces = labels.Everything()
	case gatewayv1.NamespacesFromSelector:
		selector, err := metav1.LabelSelectorAsSelector(spec.Selector)
		if err != nil {
			l.refuse(gatewayv1.ListenerReasonUnsupportedValue, invalid(field+".selector", err.Error(), "correct the selector"))
			return
		}
		l.namespaces = selector
	default:
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, notOneOf(field+".from", from, "Same", "All", "Selector"))
	}
}

// admits reports whether allowedRoutes lets the route in.
func (l *listener) admits(r *route) bool {
	// Files need not hold the Namespace, nor the label that the API server gives it.
	set := labels.Set{corev1.LabelMetadataName: r.ref.Namespace}
	if ns, ok := objects.Namespace.Get(r.plan.model.Set, "", r.ref.Namespace); ok {
		set = labels.Merge(ns.Labels, set)
	}
	return slices.Contains(l.kinds, r.ref.Kind) && l.namespaces.Matches(set)
}

func (l *listener) readTLS(spec gatewayv1.ListenerTLSConfig) {
	g, field := l.gateway, l.field+".tls"
	if or(spec.Mode, gatewayv1.TLSModeTerminate) != gatewayv1.TLSModeTerminate {
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, invalid(field+".mode", "an HTTPS listener ends TLS",
			"use Terminate; to leave TLS to the pod, use an Ingress with limpet.dev/tls-passthrough"))
	}
	if l.wantsClientCertificates() {
		l.refuse(gatewayv1.ListenerReasonUnsupportedValue, frontendTLS.at("spec.tls.frontend", l.Name))
	}
	if len(spec.Options) > 0 {
		g.ignore(listenerOptions, field+".options")
	}
	if len(spec.CertificateRefs) == 0 {
		l.badCertificate = fail(g.subject, gatewayv1.ListenerReasonInvalidCertificateRef, invalid(field+".certificateRefs", "an HTTPS listener needs a certificate", "name a TLS Secret"))
	}
	for i, ref := range spec.CertificateRefs {
		pair, f := g.certificate(index(field+".certificateRefs", i), ref, string(gatewayv1.ListenerReasonInvalidCertificateRef))
		if l.badCertificate.add(f); pair != nil {
			l.certificates = append(l.certificates, pair)
		}
	}
}

func (l *listener) wantsClientCertificates() bool {
	frontend := or(l.gateway.spec.TLS, gatewayv1.GatewayTLSConfig{}).Frontend
	if frontend == nil {
		return false
	}
	for _, p := range frontend.PerPort {
		if p.Port == l.Port {
			return p.TLS.Validation != nil
		}
	}
	return frontend.Default.Validation != nil
}

// certificate returns a Secret's key pair, or why not: RefNotPermitted, or else the given reason.
func (g *gateway) certificate(field string, ref gatewayv1.SecretObjectReference, reason string) (*tls.Certificate, fault) {
	if or(ref.Group, "") != "" || or(ref.Kind, "Secret") != "Secret" {
		return nil, fail(g.subject, reason, otherCertificates.at(field))
	}
	secret := objects.Secret.Ref(cmp.Or(string(or(ref.Namespace, "")), g.ref.Namespace), string(ref.Name))
	if p := g.plan.forbidden(field, g.ref, secret); p != nil {
		return nil, fail(g.subject, gatewayv1.ListenerReasonRefNotPermitted, p)
	}
	pair, failed := g.plan.model.Secrets.Certificate(secret.Namespace, secret.Name, dialect.At(g.ref, field))
	if failed != nil {
		return nil, faultOf(reason, *failed)
	}
	return pair, fault{}
}

// findConflicts refuses listeners that a request could not tell apart. The
// specification forbids picking a winner.
func (g *gateway) findConflicts() {
	candidates := slices.DeleteFunc(slices.Clone(g.listeners), func(l *listener) bool { return !l.refused.none() })
	for _, l := range candidates {
		for _, other := range candidates {
			switch {
			case l == other || l.Port != other.Port || !l.conflict.none():
			case l.Protocol != other.Protocol:
				l.conflictWith(other, gatewayv1.ListenerReasonProtocolConflict, "another protocol", "give each protocol its own port")
			case l.host == other.host:
				l.conflictWith(other, gatewayv1.ListenerReasonHostnameConflict, "the same hostname", "give each listener its own hostname or port")
			}
		}
	}
}

func (l *listener) conflictWith(other *listener, reason gatewayv1.ListenerConditionReason, what, fix string) {
	l.conflict = fail(l.gateway.subject, reason, &problem{CodeConflict, l.field,
		fmt.Sprintf("listener %q of %s has port %d with %s", other.Name, other.gateway.ref, l.Port, what), fix})
	l.refused.add(because(gatewayv1.ListenerReasonPortUnavailable, l.conflict))
}
