package native

import (
	"slices"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Apply edits the paths of each Ingress, and the cookies of the Gateways' routes.
func Apply(m *ir.Model) {
	for _, in := range m.Ingresses {
		if checkNames(m.Reporter, in.Annotations); len(in.Paths) > 0 {
			applyToPaths(m, in)
		}
	}
	routeCookieAttributes(m)
}

func applyToPaths(m *ir.Model, in *ir.Ingress) {
	var policies []*snapshot.Policy
	anyClosed := false
	for _, p := range in.Paths {
		for i := range p.Rule.Backends {
			backend := &p.Rule.Backends[i]
			policies, anyClosed = append(policies, &backend.Policy), anyClosed || backend.Status != 0
		}
	}
	n := in.Annotations
	for _, a := range table {
		a.policy.apply(m.Reporter, n, a.name, policies...)
		a.onPath.apply(m.Reporter, n, a.name, in.Paths...)
	}
	issuesCookie := func(p *snapshot.Policy) bool { return p.Has(snapshot.IssuedCookie) }
	if n.Has(AnnotationCookie) && !anyClosed && !slices.ContainsFunc(policies, issuesCookie) {
		m.Warn(dialect.CodeUnusedAnnotation, n.Field(AnnotationCookie), "no route of this Ingress issues a cookie", "add "+AnnotationAffinity+": cookie")
	}
	if n.Has(AnnotationProxyProtocol) && !in.Paths[0].Passthrough {
		m.Warn(dialect.CodeUnusedAnnotation, n.Field(AnnotationProxyProtocol), "for an Ingress, only TLS passthrough sends a PROXY header", "add "+AnnotationPassthrough+`: "true", or remove this`)
	}
	podHost(m, n, in.Paths)
	in.Paths = append(podPath(m, n, in.Paths), in.Paths...)
}

// RequestHeaders gives every Ingress ingress-nginx's care with request headers. One
// without annotations may have come from there too, and its application may rely on it.
func RequestHeaders(m *ir.Model) {
	for _, in := range m.Ingresses {
		if len(in.Paths) == 0 {
			continue
		}
		keep, _ := dialect.Parse(m.Reporter, in.Annotations, AnnotationKeepHeaders, parseKeptHeaders)
		for _, r := range in.Paths {
			r.Rule.Filters.PlainHeaderNames, r.Rule.Filters.OneForwardedFor = !keep.underscores, !keep.forwardedFor
		}
	}
}

type keptHeaders struct{ underscores, forwardedFor bool }

func parseKeptHeaders(text string) (keep keptHeaders, p *dialect.Problem) {
	for _, item := range dialect.SplitList(text) {
		kept, p := dialect.OneOf(map[string]*bool{"underscores": &keep.underscores, "forwarded-for": &keep.forwardedFor})(item)
		if p != nil {
			return keptHeaders{}, p
		}
		*kept = true
	}
	return keep, nil
}
