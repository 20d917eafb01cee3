package compile

import (
	"iter"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// links completes those that the dialects have noted as they looked things up.
func links(m *ir.Model, services []*ir.Service, compiled *snapshot.Snapshot) []dialect.Link {
	for _, in := range m.Ingresses {
		for host := range in.Claims {
			m.Link(in.Object, ir.HostRef(host))
		}
		for _, entry := range in.Spec.TLS {
			for _, text := range in.TLSHosts(entry) {
				if host, p := dialect.ParseHost(text); p == nil && in.Claims[host] == nil {
					m.Link(in.Object, ir.HostRef(host))
				}
			}
		}
	}
	for _, s := range services {
		if len(s.Listen) > 0 || native.SelectsHold(s.Source) {
			m.Link(s.Object, ir.Everything)
		}
	}
	for _, p := range compiled.Passthroughs {
		m.Link(p.Owner, ir.Everything)
	}
	return m.Links
}

// targetsOf returns what the links lead to, sorted.
func targetsOf(links []dialect.Link) (refs []finding.Ref) {
	for _, link := range links {
		refs = append(refs, link.To)
	}
	slices.SortFunc(refs, finding.Ref.Compare)
	return slices.Compact(refs)
}

// separable are the kinds whose objects affect only those that links join them to.
var separable = []string{
	string(objects.Service), string(objects.Ingress), string(objects.HTTPRoute), string(objects.GRPCRoute), string(objects.BackendConfig),
	string(objects.BackendTLSPolicy), string(objects.BackendTrafficPolicy), string(objects.BackendLBPolicy),
}

// wide reports whether an end of a link can affect what it is not linked to: a wildcard, the rules
// without a host, or an object such as a Gateway.
func wide(ref finding.Ref) bool {
	switch ref.Kind {
	case ir.HostKind:
		return ref.Name == "" || strings.HasPrefix(ref.Name, "*")
	case ir.HintsKind, string(objects.Pod):
		return false
	}
	return !slices.Contains(separable, ref.Kind)
}

// A graph has each link under both of its ends.
type graph map[finding.Ref][]finding.Ref

func graphOf(links []dialect.Link) graph {
	g := make(graph, len(links))
	for _, link := range links {
		g[link.From], g[link.To] = append(g[link.From], link.To), append(g[link.To], link.From)
	}
	return g
}

// A refSet holds objects, hosts and the other ends of links.
type refSet map[finding.Ref]bool

// spread adds all that the graphs join to the set.
func (s refSet) spread(graphs ...graph) {
	for next := slices.Collect(s.all()); len(next) > 0; {
		ref := next[len(next)-1]
		next = next[:len(next)-1]
		for _, g := range graphs {
			for _, other := range g[ref] {
				if !s[other] {
					s[other], next = true, append(next, other)
				}
			}
		}
	}
}

// all yields the members of s, and then of the others.
func (s refSet) all(others ...refSet) iter.Seq[finding.Ref] {
	return func(yield func(finding.Ref) bool) {
		for _, set := range append([]refSet{s}, others...) {
			for ref := range set {
				if !yield(ref) {
					return
				}
			}
		}
	}
}

func (s refSet) sorted() []finding.Ref { return slices.SortedFunc(s.all(), finding.Ref.Compare) }
