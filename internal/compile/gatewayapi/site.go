package gatewayapi

import (
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// addSites adds one for each socket.
func (p *Plan) addSites(foreign func(host, namespace string) bool) {
	var sockets []socket
	listeners := map[socket][]*listener{}
	for _, g := range p.gateways {
		for _, l := range g.listeners {
			if !l.speaksHTTP() {
				continue
			}
			for _, at := range l.sockets {
				if listeners[at] == nil {
					sockets = append(sockets, at)
				}
				listeners[at] = append(listeners[at], l)
			}
		}
	}
	for _, at := range sockets {
		if !slices.ContainsFunc(listeners[at], (*listener).served) {
			continue
		}
		// A listener's hostname may have an effect without a route, unless that would take a name from another.
		mayUseHost := func(l *listener) bool {
			if l.ofTenant() {
				return l.host != "" && (len(l.bindings[l.host]) > 0 || !foreign(l.host, l.owner.ref.Namespace))
			}
			return at.addr.IsValid() || !foreign(l.host, l.Namespace())
		}
		first := listeners[at][0]
		site := &ir.Site{Listener: snapshot.Listener{Owner: first.owner.ref, Addr: at.addrPort(), TLS: first.secure()}}
		type gatewayPort struct {
			*gateway
			port int32
		}
		listed := map[gatewayPort]bool{}
		for _, l := range listeners[at] {
			if l.served() {
				site.Routes = append(site.Routes, l.routesOn(at)...)
				site.Site.Certificates = append(site.Site.Certificates, l.certificatesFor(mayUseHost(l))...)
			}
			if l.secure() && (!l.ofTenant() || mayUseHost(l)) {
				site.Site.ServerNames = append(site.Site.ServerNames, l.host)
			}
			if listed[gatewayPort{l.gateway, l.Port}] {
				continue
			}
			listed[gatewayPort{l.gateway, l.Port}] = true
			for _, sibling := range l.gateway.listeners {
				if sibling.sharesPort(l) && mayUseHost(sibling) {
					site.Hostnames = append(site.Hostnames, sibling.host)
				}
			}
		}
		p.model.Sites = append(p.model.Sites, site)
	}
}

// routesOn returns a route for each host and match that the listener has.
func (l *listener) routesOn(at socket) (routes []*ir.Route) {
	built := map[*match]*snapshot.Rule{}
	for _, host := range slices.Sorted(maps.Keys(l.bindings)) {
		for _, b := range l.bindings[host] {
			for _, u := range b.route.rules {
				for i := range u.matches {
					m := &u.matches[i]
					if built[m] == nil {
						built[m] = l.buildRule(u, m, at)
					}
					routes = append(routes, &ir.Route{
						Host: host, AnyDepth: b.AnyDepth, Rule: built[m], Precedence: m.precedence, Seniority: b.route.rank, Listener: l,
					})
				}
			}
		}
	}
	return routes
}

func (l *listener) buildRule(u *rule, m *match, at socket) *snapshot.Rule {
	r := u.Rule
	r.Match = m.Match
	if g := l.gateway; g.client != (clientCertificate{}) {
		g.rules = append(g.rules, servedRule{&r, u.route})
	}
	if r.Match.Only = snapshot.HTTP; l.secure() {
		r.Match.Only, r.Filters.ClientAuth = snapshot.HTTPS, l.frontend.auth
	}
	// Only on --http and --https may the client know another port than the listener's.
	if to := r.Filters.Redirect; to != nil && to.Scheme == "" && to.Port == 0 && at.port != 0 {
		withPort := *to
		withPort.Port, r.Filters.Redirect = at.port, &withPort
	}
	return &r
}

// certificatesFor gives the listener's to the hosts that its routes have won, and to its hostname if it may.
func (l *listener) certificatesFor(hostname bool) (all []snapshot.Certificate) {
	hosts := slices.DeleteFunc(slices.Sorted(maps.Keys(l.bindings)), func(host string) bool { return !l.Takes(host) })
	if hostname && !slices.Contains(hosts, l.host) {
		hosts = append(hosts, l.host)
	}
	for _, host := range hosts {
		for _, pair := range l.certificates {
			all = append(all, snapshot.Certificate{Host: host, AnyDepth: strings.HasPrefix(host, "*"), Pair: pair})
		}
	}
	return all
}

// Namespace implements [ir.Listener].
func (l *listener) Namespace() string { return l.gateway.ref.Namespace }

// Takes reports whether requests for the host belong to this listener, of
// those that its Gateway has on the port.
func (l *listener) Takes(host string) bool {
	if l.host != "" && !strings.HasPrefix(l.host, "*") {
		return true // none is narrower
	}
	return !slices.ContainsFunc(l.gateway.listeners, func(other *listener) bool {
		return other.sharesPort(l) && other.host != l.host && dialect.Covers(other.host, host) && dialect.Covers(l.host, other.host) && other.keeps(host)
	})
}

// keeps reports whether a host that the listener covers is kept from wider listeners. A broken listener
// of the Gateway's own keeps its hosts, but no ListenerSet can take a host without serving it.
func (l *listener) keeps(host string) bool {
	if !l.ofTenant() {
		return !l.inSet() || l.conflict.none()
	}
	for pattern := range dialect.Coverers(host) {
		if len(l.bindings[pattern]) > 0 {
			return l.served()
		}
	}
	return false
}
