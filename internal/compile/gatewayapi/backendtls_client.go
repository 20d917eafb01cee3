package gatewayapi

import (
	"crypto/tls"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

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
	c.pair, c.unresolved = g.certificate("spec.tls.backend.clientCertificateRef", *g.spec.TLS.Backend.ClientCertificateRef, string(gatewayv1.GatewayReasonInvalidClientCertificateRef))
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
			u.Backends, u.Filters.Mirrors = slices.Clone(u.Backends), slices.Clone(u.Filters.Mirrors)
			for i := range u.Backends {
				g.showCertificate(&u.Backends[i], u.route)
			}
			for i := range u.Filters.Mirrors {
				g.showCertificate(&u.Filters.Mirrors[i].Backend, u.route)
			}
		}
	}
}

func (g *gateway) showCertificate(b *snapshot.Backend, r *route) {
	switch {
	case !b.Protocol.HasTLS() || b.Status != 0:
	case g.client.pair == nil:
		b.Status, b.Cause = r.errorStatus(), "the client certificate of "+g.ref.String()+" cannot be used"
	default:
		s := b.TLS.Settings()
		s.Certificate = g.client.pair
		b.TLS = snapshot.NewClientTLS(s)
	}
}

// unresolved is the fault of the Gateway's ResolvedRefs, which sums up its listeners' too.
func (g *gateway) unresolved() fault {
	f := g.client.unresolved
	for _, l := range g.plan.parents[g.ref].listeners {
		f.add(because(gatewayv1.GatewayReasonListenersNotResolved, l.unresolved()))
	}
	return f
}
