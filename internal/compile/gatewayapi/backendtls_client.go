package gatewayapi

import (
	"cmp"
	"crypto/tls"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A clientCertificate is what a Gateway shows to pods that speak TLS. The zero value is none.
type clientCertificate struct {
	pair       *tls.Certificate
	unresolved fault
}

func (g *gateway) readClientCertificate() (c clientCertificate) {
	if g.spec.TLS == nil || g.spec.TLS.Backend == nil || g.spec.TLS.Backend.ClientCertificateRef == nil {
		return c
	}
	const field = "spec.tls.backend.clientCertificateRef"
	ref := g.spec.TLS.Backend.ClientCertificateRef
	secret := objects.Secret.Ref(cmp.Or(string(or(ref.Namespace, "")), g.ref.Namespace), string(ref.Name))
	switch forbidden := g.plan.forbidden(field, g.ref, secret); {
	case or(ref.Group, "") != "" || or(ref.Kind, "Secret") != "Secret":
		c.unresolved = fail(g.subject, gatewayv1.GatewayReasonInvalidClientCertificateRef, &problem{dialect.CodeUnsupported, field,
			"Limpet reads certificates only from Secrets", "name a TLS Secret, and leave out group and kind"})
	case forbidden != nil:
		c.unresolved = fail(g.subject, gatewayv1.GatewayReasonRefNotPermitted, forbidden)
	default:
		pair, failed := g.plan.model.Secrets.Certificate(secret.Namespace, secret.Name, dialect.At(g.ref, field))
		if c.pair = pair; failed != nil {
			c.unresolved = faultOf(gatewayv1.GatewayReasonInvalidClientCertificateRef, *failed)
		}
	}
	return c
}

type servedRule struct {
	*snapshot.Rule
	route *route
}

// ApplyClientCertificates runs last. It gives each such Gateway its own copy of the
// backends, which later edits of a route's would miss.
func (p *Plan) ApplyClientCertificates() {
	for _, g := range p.gateways {
		for _, u := range g.rules {
			u.Backends = slices.Clone(u.Backends)
			for i := range u.Backends {
				switch b := &u.Backends[i]; {
				case !b.Protocol.HasTLS() || b.Status != 0:
				case g.client.pair == nil:
					b.Status, b.Cause = u.route.errorStatus(), "the client certificate of "+g.ref.String()+" cannot be used"
				default:
					s := b.TLS.Settings()
					s.Certificate = g.client.pair
					b.TLS = snapshot.NewClientTLS(s)
				}
			}
		}
	}
}

// unresolved is the fault of the Gateway's ResolvedRefs, which sums up its listeners' too.
func (g *gateway) unresolved() fault {
	f := g.client.unresolved
	for _, l := range g.listeners {
		f.add(because(gatewayv1.GatewayReasonListenersNotResolved, l.badCertificate))
		f.add(because(gatewayv1.GatewayReasonListenersNotResolved, l.badKinds))
	}
	return f
}
