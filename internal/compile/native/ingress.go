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
	for i := range m.Cookies {
		r := &m.Cookies[i]
		before := len(m.Findings)
		for _, a := range table {
			a.onRoute.apply(m.Reporter, dialect.Annotated(r.Owner, r.Object.GetAnnotations()), a.name, r)
		}
		for _, f := range m.Findings[before:] {
			r.Degrade(f)
		}
	}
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
	for _, a := range table {
		if a.onIngress != nil && n.Has(a.name) {
			a.onIngress(m, in)
		}
	}
}

func keepHeaders(p *ir.Path, keep keptHeaders) {
	p.Rule.Filters.PlainHeaderNames, p.Rule.Filters.OneForwardedFor = !keep.underscores, !keep.forwardedFor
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
