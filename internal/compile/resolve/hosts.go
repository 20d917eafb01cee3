package resolve

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A host is the rules that one API has for a name, in order.
type host struct {
	name     string
	anyDepth bool
	// own are the rules that name the host, and inherited those that it falls through to.
	own, inherited []*ir.Route
}

// A table is the routes of one API on one socket. Each list is in order of precedence.
type table struct {
	byHost      map[string][]*ir.Route
	byNamespace map[ir.HostKey][]*ir.Route
}

func byPrecedence(a, b *ir.Route) int {
	return cmp.Or(slices.Compare(b.Precedence[:], a.Precedence[:]), cmp.Compare(a.Seniority, b.Seniority))
}

func newTable(routes []*ir.Route) table {
	t := table{map[string][]*ir.Route{}, map[ir.HostKey][]*ir.Route{}}
	for _, r := range routes {
		t.byHost[r.Host] = append(t.byHost[r.Host], r)
	}
	for name, routes := range t.byHost {
		slices.SortStableFunc(routes, byPrecedence)
		for _, r := range routes {
			key := ir.KeyOf(r.Rule.Owner.Namespace, name)
			t.byNamespace[key] = append(t.byNamespace[key], r)
		}
	}
	return t
}

// fallThrough lists what serves a host, up to the first rule that matches every request: its own
// routes, those of ever wider hosts, and then a default backend. Doors do not do that themselves.
// Unless the host is open, only the trusted namespaces get its other paths. It also reports
// whether any route is kept out though its host covers this one.
func (t table) fallThrough(name string, open bool, trusted map[string]bool) (h host, keptOut bool) {
	h.name = name
	var fallback *ir.Route
	for pattern := range dialect.Coverers(name) {
		routes, rules := t.byHost[pattern], &h.inherited
		if pattern == name {
			rules = &h.own
		} else if !open {
			routes = t.routesOf(pattern, trusted)
		}
		for _, r := range routes {
			switch {
			case !reaches(r, name):
				keptOut = true
			case r.Fallback:
				fallback = cmp.Or(fallback, r)
			default:
				if *rules = append(*rules, r); matchesAll(r.Rule) {
					return h, keptOut
				}
			}
		}
	}
	if fallback != nil {
		h.inherited = append(h.inherited, fallback)
	}
	return h, keptOut
}

// routesOf may take the namespaces in any order: where a host trusts several, their routes differ in seniority.
func (t table) routesOf(name string, namespaces map[string]bool) (routes []*ir.Route) {
	for namespace := range namespaces {
		routes = append(routes, t.byNamespace[ir.KeyOf(namespace, name)]...)
	}
	if len(namespaces) > 1 {
		slices.SortStableFunc(routes, byPrecedence)
	}
	return routes
}

// reaches reports whether a route serves a name that its host covers.
func reaches(r *ir.Route, name string) bool {
	near := r.AnyDepth || r.Host == name || r.Host == "" || r.Host == dialect.WildcardOver(name)
	return near && (r.Listener == nil || r.Listener.Takes(name))
}

func matchesAll(r *snapshot.Rule) bool {
	m := r.Match
	return m.PathKind == snapshot.PathPrefix && m.Path == "/" && m.Only == snapshot.AnyScheme &&
		m.Method == "" && len(m.Headers) == 0 && len(m.Query) == 0
}

// ingressHosts lets each host trust its owner.
func ingressHosts(routes []*ir.Route, owners *Owners) (hosts []host) {
	t := newTable(routes)
	for name, c := range owners.byHost {
		// A host whose rule has no usable path must not fall to another namespace's catch-all.
		if !c.ofGateway() && name != "" && t.byHost[name] == nil {
			t.byHost[name] = nil
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.byHost)) {
		trusted := map[string]bool{}
		if c, owned := owners.byHost[name]; owned {
			trusted[c.Namespace()] = true
		}
		h, _ := t.fallThrough(name, owners.shared(name), trusted)
		hosts = append(hosts, h)
	}
	return hosts
}

// siteHosts lets each host trust the namespaces that serve it, and those of their Gateways.
// On an address of its own, a Gateway's allowedRoutes alone decide.
func siteHosts(site *ir.Site, owners *Owners) (hosts []host) {
	t, byName := newTable(site.Routes), map[string]host{}
	for name, routes := range t.byHost {
		trusted := map[string]bool{}
		for _, r := range routes {
			if reaches(r, name) {
				trusted[r.Rule.Owner.Namespace], trusted[r.Listener.Namespace()] = true, true
			}
		}
		if len(trusted) > 0 {
			byName[name], _ = t.fallThrough(name, site.Addr.Addr().IsValid() || owners.shared(name), trusted)
		}
	}
	for _, name := range site.Hostnames {
		if _, done := byName[name]; done {
			continue
		}
		if h, keptOut := t.fallThrough(name, true, nil); keptOut {
			byName[name] = h
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		h := byName[name]
		h.anyDepth = strings.HasPrefix(name, "*")
		hosts = append(hosts, h)
	}
	return hosts
}

// joinHosts makes one list of the two APIs' hosts. What names a host itself, in
// either, outranks what it falls through to.
func joinHosts(ofIngresses, ofGateways []host) (hosts []snapshot.Host) {
	unjoined := map[string]host{}
	for _, g := range ofGateways {
		unjoined[g.name] = g
	}
	for _, h := range ofIngresses {
		g := unjoined[h.name]
		hosts = append(hosts, snapshot.Host{Name: h.name, Rules: append(interleave(g.own, h.own), interleave(g.inherited, h.inherited)...)})
		if !g.anyDepth { // an Ingress's wildcard stands for one label, and leaves deeper names to the routes
			delete(unjoined, h.name)
		}
	}
	for _, g := range ofGateways {
		if _, left := unjoined[g.name]; left {
			hosts = append(hosts, snapshot.Host{Name: g.name, AnyDepth: g.anyDepth, Rules: interleave(slices.Concat(g.own, g.inherited), nil)})
		}
	}
	return hosts
}

// interleave keeps the order of each list, and lets the longer path go first, or
// else the route. An Ingress's path counts as written, whatever it was compiled to.
func interleave(routes, ingresses []*ir.Route) (all []*snapshot.Rule) {
	for len(routes)+len(ingresses) > 0 {
		next := &routes
		if len(routes) == 0 || len(ingresses) > 0 && routes[0].Rule.Match.PathKind == snapshot.PathPrefix && len(routes[0].Rule.Match.Path) < ingresses[0].Precedence[0] {
			next = &ingresses
		}
		all, *next = append(all, (*next)[0].Rule), (*next)[1:]
	}
	return all
}
