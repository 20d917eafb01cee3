package gatewayapi

import (
	"slices"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A Claim is a route's wish for a host on sockets that Gateways and Ingresses share.
type Claim struct {
	// Host is a name, *.name for any depth below it, or empty for every host.
	Host   string
	Object objects.Object
	Ref    finding.Ref
	Field  string
	Via    Via
	// Refusal is set by the caller if the host is another namespace's.
	Refusal *finding.Finding
}

// Via says how a Gateway's owner has let a claim in. It is zero for an Ingress.
type Via struct {
	// Namespace is the Gateway's.
	Namespace string
	// Whole is set if the host is the listener's own hostname.
	Whole bool
}

// Delegated reports whether claims of two namespaces on overlapping hosts can both
// stand. A listener's hostname is the Gateway's to give to every namespace that it
// allows; a narrower name that a route has brought is that route's.
func Delegated(hostA string, a Via, hostB string, b Via) bool {
	switch {
	case a.Namespace != b.Namespace:
		return false
	case hostA == hostB:
		return a.Whole && b.Whole
	case covers(hostA, hostB):
		return a.Whole
	default:
		return b.Whole
	}
}

// Owners knows the settled claims of every dialect.
type Owners interface {
	// Shared reports whether the operator lets every namespace use the host.
	Shared(host string) bool
	// Foreign reports whether the host overlaps a claim that was made neither in
	// the namespace nor through one of its Gateways.
	Foreign(host, namespace string) bool
}

// Claims returns what the routes ask for.
func (p *Plan) Claims() []*Claim { return p.claims }

// A binding is a route on one listener, for one host.
type binding struct {
	Claim
	route    *route
	listener *listener
}

func (r *route) bind(p *parent, l *listener, host string) *binding {
	b := &binding{route: r, listener: l, Claim: Claim{
		Host: host, Object: r.object, Ref: r.ref, Field: p.field, Via: Via{l.gateway.ref.Namespace, host == l.host},
	}}
	if i := slices.Index(r.hosts, host); i >= 0 {
		b.Field = index("spec.hostnames", i)
	}
	// A listener that lacks only its certificate still holds its hosts. On an address
	// of its own, a Gateway's allowedRoutes alone decide.
	if len(l.sockets) > 0 && len(l.gateway.addresses) == 0 && len(r.rules) > 0 && b.reachable() {
		r.plan.claims = append(r.plan.claims, &b.Claim)
	}
	return b
}

// reachable is false if a narrower listener has the binding's whole host.
func (b *binding) reachable() bool { return b.listener.narrowestFor(b.Host) }

// settleBindings gives each listener the bindings that stand, oldest route first.
func (p *Plan) settleBindings() {
	for _, r := range p.routes {
		for _, parent := range r.parents {
			standing := 0
			for _, b := range parent.bindings {
				if lost := b.take(); lost.none() {
					standing++
				} else {
					parent.lostHosts.add(lost)
				}
			}
			if standing == 0 {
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
		return fail(r.subject, reason, &problem{CodeConflict, b.Field,
			"an older " + same[0].route.ref.Kind + " has the same host on listener " + string(l.Name) + ", and HTTPRoutes and GRPCRoutes cannot share one",
			"give each its own hostname, or use HTTPRoutes for both"})
	}
	// Two parentRefs may select one listener.
	if len(r.rules) > 0 && (len(same) == 0 || same[len(same)-1].route != r) {
		l.bindings[b.Host] = append(same, b)
	}
	if r.usable() {
		l.routes[r] = true
	}
	return fault{}
}
