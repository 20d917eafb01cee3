package gatewayapi

import (
	"cmp"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

const maxCAs = 16

// A frontend is what the HTTPS listeners of a port ask of their clients. The zero value is nothing.
type frontend struct {
	auth                *snapshot.ClientAuth
	unresolved, refused fault
}

func (g *gateway) frontendOf(port int32) frontend {
	spec := or(g.spec.TLS, gatewayv1.GatewayTLSConfig{}).Frontend
	if spec == nil {
		return frontend{}
	}
	field, config := "spec.tls.frontend.default.validation", spec.Default
	if i := slices.IndexFunc(spec.PerPort, func(p gatewayv1.TLSPortConfig) bool { return p.Port == port }); i >= 0 {
		field, config = index("spec.tls.frontend.perPort", i)+".tls.validation", spec.PerPort[i].TLS
	}
	if _, read := g.frontends[field]; !read && config.Validation != nil {
		g.frontends[field] = g.readFrontend(field, config.Validation)
	}
	return g.frontends[field]
}

// readFrontend trusts the CAs that it can read. With none, the listeners are not served.
func (g *gateway) readFrontend(field string, spec *gatewayv1.FrontendTLSValidation) (f frontend) {
	s, list := snapshot.ClientAuthSettings{Mode: snapshot.CertificateRequired, InHandshake: true}, field+".caCertificateRefs"
	switch spec.Mode {
	case "", gatewayv1.AllowValidOnly:
	case gatewayv1.AllowInsecureFallback:
		s = snapshot.ClientAuthSettings{Mode: snapshot.CertificateUnchecked}
	default:
		f.refused = fail(g.subject, gatewayv1.ListenerReasonUnsupportedValue, notOneOf(field+".mode", spec.Mode, "AllowValidOnly", "AllowInsecureFallback"))
	}
	size := tooMany(list, len(spec.CACertificateRefs), maxCAs)
	if len(spec.CACertificateRefs) == 0 {
		size = invalid(list, "there is no CA to verify clients with", "name a ConfigMap that has a ca.crt")
	}
	if f.unresolved = fail(g.subject, gatewayv1.ListenerReasonInvalidCACertificateRef, size); size == nil {
		for i, ref := range spec.CACertificateRefs {
			bundle, unresolved := g.clientCAs(index(list, i), ref)
			if f.unresolved.add(unresolved); bundle != nil {
				s.CAs = append(s.CAs, bundle)
			}
		}
	}
	if len(s.CAs) == 0 {
		f.refused.add(because(gatewayv1.ListenerReasonNoValidCACertificate, f.unresolved))
	}
	s.TellPod = true
	f.auth = snapshot.NewClientAuth(s)
	return f
}

func (g *gateway) clientCAs(field string, ref gatewayv1.ObjectReference) (*snapshot.CABundle, fault) {
	if ref.Group != "" || ref.Kind != "ConfigMap" && ref.Kind != "Secret" {
		return nil, fail(g.subject, gatewayv1.ListenerReasonInvalidCACertificateKind, otherCAs.at(field, ref.Kind, ref.Group))
	}
	name := finding.Ref{Kind: string(ref.Kind), Namespace: cmp.Or(string(or(ref.Namespace, "")), g.ref.Namespace), Name: string(ref.Name)}
	if p := g.plan.forbidden(field, g.ref, name); p != nil {
		return nil, fail(g.subject, gatewayv1.ListenerReasonRefNotPermitted, p)
	}
	bundle, p := g.plan.model.Secrets.CABundle(g.ref, name)
	if p != nil {
		return nil, faultOf(gatewayv1.ListenerReasonInvalidCACertificateRef, *g.plan.model.FailWith(dialect.CodeBadCertificate, dialect.At(g.ref, field), p))
	}
	return bundle, fault{}
}

// admitsUnverified reports whether some listener asks for certificates, and serves clients without a valid one.
func (g *gateway) admitsUnverified() bool {
	return slices.ContainsFunc(g.listeners, func(l *listener) bool {
		return l.frontend.auth != nil && l.frontend.auth.Mode == snapshot.CertificateUnchecked
	})
}
