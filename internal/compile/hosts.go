package compile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"limpet.dev/limpet/internal/model/snapshot"
)

// hostRoutes are the routes that name one host.
type hostRoutes struct {
	paths    []*route            // in order of precedence
	pathsOf  map[string][]*route // the same, by namespace
	fallback *route
}

// assembleHosts orders each host's rules, and appends those that it falls back on.
func (b *builder) assembleHosts(routes []*route) {
	hosts := b.settleRoutes(routes)
	for name, c := range b.owners.byHost {
		// A host whose rule has no usable path must not fall to another namespace's catch-all.
		if c.route == nil && name != "" && hosts[name] == nil {
			hosts[name] = &hostRoutes{}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(hosts)) {
		b.snapshot.Site.Hosts = append(b.snapshot.Site.Hosts, snapshot.Host{Name: name, Rules: b.hostRules(name, hosts)})
	}
}

// hostRules returns a host's own paths, those of wider hosts, and then the default
// backends, up to the first that matches every request.
func (b *builder) hostRules(name string, hosts map[string]*hostRoutes) (rules []*snapshot.Rule) {
	own := hosts[name]
	paths, fallbacks := [][]*route{own.paths}, []*route{own.fallback}
	// A host's other paths must not fall into the hands of another namespace.
	owner, shared := b.owners.byHost[name].at.object.Namespace, b.shared(name)
	for _, wider := range []string{wildcardOver(name), ""} {
		h := hosts[wider]
		switch {
		case h == nil || wider == name:
			continue
		case shared:
			paths = append(paths, h.paths)
		default:
			paths = append(paths, h.pathsOf[owner])
		}
		if h.fallback != nil && (shared || h.fallback.ingress.Namespace == owner) {
			fallbacks = append(fallbacks, h.fallback)
		}
	}
	for i, routes := range append(paths, slices.DeleteFunc(fallbacks, func(r *route) bool { return r == nil })) {
		for _, r := range routes {
			if rules = append(rules, r.rule); i == 0 {
				b.ownPaths[name]++
			}
			if matchesAll(r.rule) {
				return rules
			}
		}
	}
	return rules
}

func matchesAll(r *snapshot.Rule) bool {
	m := r.Match
	return m.PathKind == snapshot.PathPrefix && m.Path == "/" && m.Only == snapshot.AnyScheme &&
		m.Method == "" && len(m.Headers) == 0 && len(m.Query) == 0
}

// settleRoutes groups routes by host. Of two that match alike, the older Ingress's stands.
func (b *builder) settleRoutes(routes []*route) map[string]*hostRoutes {
	type slot struct {
		host, path string
		kind       snapshot.PathKind
		only       snapshot.Scheme
		fallback   bool
	}
	hosts, taken := map[string]*hostRoutes{}, map[slot]*route{}
	for _, r := range routes {
		s := slot{r.host, r.matched(), r.rule.Match.PathKind, r.rule.Match.Only, r.fallback}
		if older := taken[s]; older != nil {
			b.reportConflict(r, older)
			continue
		}
		taken[s] = r
		if hosts[r.host] == nil {
			hosts[r.host] = &hostRoutes{}
		}
		if h := hosts[r.host]; r.fallback {
			h.fallback = r
		} else {
			h.paths = append(h.paths, r)
		}
	}
	for _, h := range hosts {
		slices.SortStableFunc(h.paths, func(x, y *route) int {
			return cmp.Or(cmp.Compare(len(y.matched()), len(x.matched())), cmp.Compare(x.rank(), y.rank()))
		})
		h.pathsOf = map[string][]*route{}
		for _, r := range h.paths {
			h.pathsOf[r.ingress.Namespace] = append(h.pathsOf[r.ingress.Namespace], r)
		}
	}
	return hosts
}

// matched is the text by whose length a route takes its place.
func (r *route) matched() string {
	if r.rule.Match.PathKind == snapshot.PathRegex {
		return r.path
	}
	return r.rule.Match.Path
}

// rank orders routes whose paths are equally long, the narrowest first.
func (r *route) rank() int {
	return slices.Index([]snapshot.PathKind{snapshot.PathExact, snapshot.PathStartsWith, snapshot.PathPrefix, snapshot.PathRegex}, r.rule.Match.PathKind)
}

func (b *builder) reportConflict(r, older *route) {
	switch {
	case !r.fallback:
		b.fail(CodeRouteConflict, r.at, fmt.Sprintf("%s already serves the path %.80q for %s", older.ingress.object, r.path, describeHost(r.host)),
			"remove one of the two, or change its path")
	case r.host != "" || len(r.ingress.Spec.Rules) == 0: // else it still serves its own hosts
		b.fail(CodeRouteConflict, r.at, fmt.Sprintf("%s already has the default backend for %s", older.ingress.object, describeHost(r.host)),
			"remove one of the two")
	}
}
