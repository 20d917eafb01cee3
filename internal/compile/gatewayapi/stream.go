package gatewayapi

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// streamSpec is a TLSRoute's, a TCPRoute's or a UDPRoute's. Only the first has hostnames.
type streamSpec struct {
	gatewayv1.CommonRouteSpec
	Hostnames []string `json:"hostnames"`
	Rules     []struct {
		Name        string                 `json:"name"`
		BackendRefs []gatewayv1.BackendRef `json:"backendRefs"`
	} `json:"rules"`
}

// readStreamRoute joins the backends of all rules, since none has a match.
func (r *route) readStreamRoute() {
	spec, unknown, ok := decode[streamSpec](r.subject)
	if len(spec.Hostnames) > 0 && r.ref.Kind != string(objects.TLSRoute) {
		spec.Hostnames, unknown = nil, append(unknown, unknownField("spec.hostnames"))
	}
	if !ok || !r.readCommon(spec.CommonRouteSpec, spec.Hostnames, len(spec.Rules), unknown) {
		return
	}
	for i, rule := range spec.Rules {
		list := index("spec.rules", i) + ".backendRefs"
		if bad := tooMany(list, len(rule.BackendRefs), maxBackends); bad != nil {
			r.invalid.add(fail(r.subject, gatewayv1.RouteReasonUnsupportedValue, bad))
			continue
		}
		for j, ref := range rule.BackendRefs {
			r.shares = append(r.shares, r.readShare(index(list, j), ref))
		}
	}
	if len(r.shares) == 0 { // it keeps its hosts from a wider route
		r.degraded.add(r.without(invalid("spec.rules", "the route has no backend, and refuses every client", "name a Service in backendRefs")))
		r.shares = []snapshot.Share{{Weight: 1}}
	}
	r.attachAll()
}

func (r *route) readShare(field string, ref gatewayv1.BackendRef) snapshot.Share {
	share, protocol := snapshot.Share{Weight: or(ref.Weight, 1)}, affinity.TCP
	if r.ref.Kind == string(objects.UDPRoute) {
		protocol = affinity.UDP
	}
	if bad := checkWeight(field+".weight", share.Weight); bad != nil {
		r.degraded.add(r.without(bad))
		share.Weight = 0
	}
	name, usable := r.service(field, ref.BackendObjectReference)
	if !usable {
		return share
	}
	services, at := r.plan.model.Services, dialect.At(r.ref, field)
	service, failed := services.Find(name.Namespace, name.Name, at)
	if failed == nil {
		share.ProxyProtocol = service.ProxyProtocol
		share.Target, failed = services.Target(service, ir.PortRef{Number: *ref.Port}, protocol, false, at)
	}
	if failed != nil {
		r.unresolved.add(faultOf(gatewayv1.RouteReasonBackendNotFound, *failed))
		return snapshot.Share{Weight: share.Weight}
	}
	return share
}

// addStreams opens a port for each TLS, TCP or UDP listener that has a route. TLS listeners may share one.
func (p *Plan) addStreams() {
	opened := map[socket]int{} // places in the model
	for _, g := range p.gateways {
		for _, l := range g.listeners {
			if l.speaksHTTP() || !l.served() || len(l.bindings) == 0 {
				continue
			}
			hosts := l.streamHosts()
			for _, at := range l.sockets {
				if at == (socket{}) {
					p.model.Passthroughs = append(p.model.Passthroughs, hosts...)
					continue
				}
				if _, open := opened[at]; !open {
					opened[at] = len(p.model.Streams)
					p.model.Streams = append(p.model.Streams, snapshot.Stream{Owner: l.owner.ref, Addr: at.addr, Listen: at.port, Protocol: at.protocol})
				}
				if s := &p.model.Streams[opened[at]]; l.Protocol == gatewayv1.TLSProtocolType {
					s.Hosts = append(s.Hosts, hosts...)
				} else {
					s.Owner, s.Shares = hosts[0].Owner, hosts[0].Shares
				}
			}
		}
	}
	p.model.Streams = slices.DeleteFunc(p.model.Streams, func(s snapshot.Stream) bool { return s.Target.Pool == "" && len(s.Shares)+len(s.Hosts) == 0 })
}

// streamHosts gives each of the listener's hosts to its oldest route. A TCP or UDP listener has only the empty one.
func (l *listener) streamHosts() (hosts []snapshot.Passthrough) {
	for _, host := range slices.Sorted(maps.Keys(l.bindings)) {
		first := l.bindings[host][0].route
		for _, b := range l.bindings[host][1:] {
			b.route.degraded.add(b.route.warn(&problem{CodeConflict, b.At.Path,
				fmt.Sprintf("%s is older, and gets these clients on listener %s", first.ref, l.Name), "give each route its own listener or hostname"}))
		}
		if l.Takes(host) {
			hosts = append(hosts, snapshot.Passthrough{Owner: first.ref, Host: host, AnyDepth: strings.HasPrefix(host, "*"), Shares: first.shares})
		}
	}
	return hosts
}

// takePort settles a stream port between the listener and a Service's limpet.dev/listen. It stays with
// the namespace that holds it, and a free one goes to the Service.
func (p *Plan) takePort(l *listener) *problem {
	m := p.model
	i := slices.IndexFunc(m.Streams, func(s snapshot.Stream) bool { return int32(s.Listen) == l.Port && s.Protocol == l.transport() })
	if i < 0 {
		return nil
	}
	service, ours := m.Streams[i].Owner, l.claim()
	theirs := ours
	if theirs.Namespace = service.Namespace; m.Held.Of(theirs) <= m.Held.Of(ours) {
		m.Outcome.Add(ours, false)
		return &problem{dialect.CodePortTaken, l.field + ".port", fmt.Sprintf("port %s already belongs to %s", ours.Name, service), "use another port"}
	}
	m.Streams = slices.Delete(m.Streams, i, i+1)
	if j := slices.Index(m.Outcome.Granted, theirs); j >= 0 {
		m.Outcome.Granted = slices.Delete(m.Outcome.Granted, j, j+1)
	}
	m.Outcome.Add(theirs, false)
	m.Fail(dialect.CodePortTaken, dialect.At(service, "metadata.annotations"), fmt.Sprintf("port %s already belongs to %s", ours.Name, l.owner.ref), "listen on another port, as in 2000:1000")
	return nil
}
