package resolve

import (
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A guardedRule restricts access, or is closed, on a host.
type guardedRule struct {
	host     string
	anyDepth bool
	rule     *snapshot.Rule
}

// A guardIndex has the guarded rules of every dialect by host, and by the wildcard over it.
type guardIndex struct{ on, below map[string][]guardedRule }

func indexGuards(m *ir.Model, routes []*ir.Path, ofGateways []host) guardIndex {
	if len(m.Passthroughs) == 0 && !slices.ContainsFunc(routes, func(r *ir.Path) bool { return r.Passthrough }) {
		return guardIndex{}
	}
	index := guardIndex{map[string][]guardedRule{}, map[string][]guardedRule{}}
	add := func(g guardedRule) {
		index.on[g.host] = append(index.on[g.host], g)
		index.below[dialect.WildcardOver(g.host)] = append(index.below[dialect.WildcardOver(g.host)], g)
	}
	for _, r := range routes {
		if r.Guarded || r.Rule.Status != 0 {
			add(guardedRule{host: r.Host, rule: r.Rule})
		}
	}
	for _, h := range ofGateways {
		for _, r := range h.own {
			if rule := r.Rule; rule.Status != 0 || rule.Filters.Guard != nil || rule.Filters.ClientAuth != nil {
				add(guardedRule{h.name, h.anyDepth, rule})
			}
		}
	}
	return index
}

// evadedBy returns a rule that a passthrough would lead around: any of its own host,
// or one for the same pods on a host that overlaps it. Inside TLS that Limpet does not
// end, a client can ask for any path and any Host.
func (index guardIndex) evadedBy(r *ir.Path) (guardedRule, bool) {
	for _, g := range index.on[r.Host] {
		if g.rule != r.Rule {
			return g, true
		}
	}
	overlapping := [][]guardedRule{index.on[""]}
	if strings.HasPrefix(r.Host, "*.") {
		overlapping = append(overlapping, index.below[r.Host])
	}
	for parent := dialect.ParentOf(r.Host); parent != ""; parent = dialect.ParentOf(parent) {
		overlapping = append(overlapping, index.on["*."+parent])
	}
	for _, rules := range overlapping {
		for _, g := range rules {
			tooDeep := strings.HasPrefix(g.host, "*.") && !g.anyDepth && g.host != dialect.WildcardOver(r.Host)
			if g.rule != r.Rule && !tooDeep && mayShareAPort(g.rule, r.Rule) {
				return g, true
			}
		}
	}
	return guardedRule{}, false
}

// evadedByRoute is evadedBy for a TLSRoute, whose wildcard has any depth.
func (index guardIndex) evadedByRoute(p snapshot.Passthrough) (guardedRule, bool) {
	open := &snapshot.Rule{Owner: p.Owner}
	for _, s := range p.Shares {
		open.Backends = append(open.Backends, snapshot.Backend{Target: s.Target})
	}
	for _, host := range slices.Sorted(maps.Keys(index.on)) {
		if !dialect.Covers(p.Host, host) && !dialect.Covers(host, p.Host) {
			continue
		}
		for _, g := range index.on[host] {
			if host == p.Host || mayShareAPort(g.rule, open) {
				return g, true
			}
		}
	}
	return guardedRule{}, false
}

// mayShareAPort reports whether two rules may lead to one port of one pool. A closed
// rule has lost its backends, and is taken to lead anywhere in its namespace.
func mayShareAPort(guarded, open *snapshot.Rule) bool {
	if !slices.ContainsFunc(guarded.Backends, func(b snapshot.Backend) bool { return b.Pool != "" }) {
		return guarded.Owner.Namespace == open.Owner.Namespace
	}
	return slices.ContainsFunc(guarded.Backends, func(g snapshot.Backend) bool {
		return slices.ContainsFunc(open.Backends, func(o snapshot.Backend) bool { return g.Pool == o.Pool && g.Port == o.Port })
	})
}
