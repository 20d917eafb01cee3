package gatewayapi

import (
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
)

// A binding is a route on one listener, for one host.
type binding struct {
	ir.Claim
	route    *route
	listener *listener
}

func (r *route) bind(p *parent, l *listener, host string) *binding {
	b := &binding{route: r, listener: l, Claim: ir.Claim{
		Host: host, AnyDepth: strings.HasPrefix(host, "*"), By: r.object, At: dialect.At(r.ref, p.field),
		Via: ir.Via{Namespace: l.Namespace(), Whole: host == l.host},
	}}
	r.plan.model.Link(r.ref, ir.HostRef(host))
	if i := slices.Index(r.hosts, host); i >= 0 {
		b.At.Path = index("spec.hostnames", i)
	}
	if l.ofTenant() { // its hostname is its own namespace's to claim, and then to share with the routes that it allows
		if b.Via.Whole {
			b.By, b.At = l.owner.object, dialect.At(l.owner.ref, l.field+".hostname")
		}
		b.Via.Whole = false
	}
	// A listener that lacks only its certificate still holds its hosts. On an address
	// of its own, a Gateway's allowedRoutes alone decide.
	if len(l.sockets) > 0 && len(l.gateway.addresses) == 0 && l.hasHosts() && r.answers() && b.reachable() {
		r.plan.model.Claims = append(r.plan.model.Claims, &b.Claim)
	}
	return b
}

// reachable is false if a narrower listener has the binding's whole host.
func (b *binding) reachable() bool { return b.listener.Takes(b.Host) }

// settleBindings gives each listener the bindings that stand, oldest route first.
func (p *Plan) settleBindings() {
	for _, r := range p.routes {
		for _, parent := range r.parents {
			kept := 0
			for _, b := range parent.bindings {
				if lost := b.take(); lost.none() {
					kept++
				} else {
					parent.lostHosts.add(lost)
				}
			}
			if kept == 0 {
				parent.refused.add(parent.lostHosts)
			}
		}
	}
}

// take puts the binding on its listener, or says why not.
func (b *binding) take() fault {
	const reason = "HostnameConflict"
	l, r := b.listener, b.route
	if b.Refusal != nil {
		return faultOf(reason, *b.Refusal)
	}
	same := l.bindings[b.Host]
	if len(same) > 0 && same[0].route.grpc() != r.grpc() {
		return fail(r.subject, reason, &problem{CodeConflict, b.At.Path,
			"an older " + same[0].route.ref.Kind + " has the same host on listener " + string(l.Name) + ", and HTTPRoutes and GRPCRoutes cannot share one",
			"give each its own hostname, or use HTTPRoutes for both"})
	}
	// Two parentRefs may select one listener.
	if r.answers() && (len(same) == 0 || same[len(same)-1].route != r) {
		l.bindings[b.Host] = append(same, b)
	}
	if r.usable() && !l.routes[r] {
		l.routes[r], r.attached = true, append(r.attached, l.place)
	}
	return fault{}
}
