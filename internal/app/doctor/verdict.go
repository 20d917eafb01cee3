package doctor

// What becomes of each path under Limpet.

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/dialect"
	gkedialect "limpet.dev/limpet/internal/compile/gke"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A Verdict says what Limpet makes of a path.
type Verdict string

// The verdicts.
const (
	Works   Verdict = "works"
	Differs Verdict = "differs"
	// Closed says that the path's requests do not reach its backend.
	Closed Verdict = "closed"
)

func (e *exam) noteRoutes(result *compile.Result) {
	for _, r := range result.Paths {
		if e.compiled[r.At] == nil { // later ones are derived from it
			e.compiled[r.At] = r
		}
	}
	for _, p := range result.Snapshot.Passthroughs {
		e.passthroughs[p.Host] = p
	}
	for _, s := range result.Gateway {
		if s.Gateway != nil || s.Route != nil && len(s.Route.Parents) > 0 {
			e.ofGatewayAPI[finding.Ref{Kind: s.Object.GetKind(), Namespace: s.Object.GetNamespace(), Name: s.Object.GetName()}] = true
		}
	}
}

// everyPath is the key of the findings about ingress-nginx's ConfigMap.
var everyPath = finding.Ref{Kind: string(objects.ConfigMap)}

// indexFindings leaves out those that say nothing about how a path is served.
func indexFindings(findings []finding.Finding) map[finding.Ref][]finding.Finding {
	byObject := map[finding.Ref][]finding.Finding{}
	for _, f := range findings {
		switch {
		case f.Code == CodeRemovedAPI, f.Code == CodeNoPods, f.Code == dialect.CodeBadCertificate && f.Severity == finding.Warning:
		case f.Object.Kind == everyPath.Kind:
			if strings.HasPrefix(f.Field, "data.") {
				byObject[everyPath] = append(byObject[everyPath], f)
			}
		default:
			byObject[f.Object] = append(byObject[f.Object], f)
		}
	}
	return byObject
}

// at is the place of the path itself, as compile names it.
func (p *path) at() dialect.Field {
	return dialect.At(p.ingress.ref, strings.TrimSuffix(p.field, ".backend"))
}

// concerns is false for a finding about another rule or path of the Ingress.
func (p *path) concerns(f finding.Finding) bool {
	if !strings.HasPrefix(f.Field, "spec.rules[") && !strings.HasPrefix(f.Field, "spec.defaultBackend") {
		return true
	}
	rule, _, _ := strings.Cut(p.field, ".http.")
	return strings.HasPrefix(f.Field, p.at().Path) || f.Field == rule+".host"
}

func (e *exam) judge(p *path, byObject map[finding.Ref][]finding.Finding) (Verdict, []string) {
	findings := slices.DeleteFunc(slices.Clone(byObject[p.ingress.ref]), func(f finding.Finding) bool { return !p.concerns(f) })
	if p.service != nil {
		findings = append(findings, byObject[p.serviceRef()]...)
	}
	if p.port != nil {
		findings = append(findings, byObject[objects.BackendConfig.Ref(p.service.Namespace, gkedialect.BackendConfigName(p.service, p.port))]...)
	}

	var reasons []string
	if cause := e.whyClosed(p, findings); cause != "" {
		secret, unseen := e.unseen[p.ingress.ref]
		if !unseen || !strings.Contains(cause, secret.Name) || slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Code == dialect.CodeGuardClosed }) {
			return Closed, []string{cause}
		}
		reasons = append(reasons, fmt.Sprintf("it is closed unless %s exists, which doctor cannot see", secret))
	}
	for _, f := range findings {
		reasons = append(reasons, cmp.Or(annotationOf(f.Field), f.Field, f.Object.String())+": "+f.Cause)
	}
	if lost := byObject[everyPath]; len(lost) > 0 && e.wasNginxs(p.ingress) {
		var keys []string
		for _, f := range lost {
			keys = append(keys, strings.TrimPrefix(f.Field, "data."))
		}
		reasons = append(reasons, "see the findings about "+lost[0].Object.String()+": "+strings.Join(keys, ", "))
	}
	verdict := Works
	if len(reasons) > 0 {
		verdict = Differs
	}
	if names := withNotes(p); len(names) > 0 {
		reasons = append(reasons, "docs/compatibility.md has notes on "+strings.Join(names, ", "))
	}
	return verdict, reasons
}

// whyClosed returns "" if the path is served.
func (e *exam) whyClosed(p *path, findings []finding.Finding) string {
	cause := func(codes ...finding.Code) string {
		for _, f := range findings {
			if slices.Contains(codes, f.Code) && (f.Severity == finding.Error || f.Code == dialect.CodeServiceMissing) &&
				(f.Code == dialect.CodeGuardClosed || f.Object == p.ingress.ref && annotationOf(f.Field) == "" && !strings.HasPrefix(f.Field, "spec.tls")) {
				return f.Cause
			}
		}
		return ""
	}
	unusable := cause(dialect.CodeServiceMissing, dialect.CodePortMissing, dialect.CodeBackendRefused)
	r := e.compiled[p.at()]
	switch {
	case r == nil: // it was refused, or is a canary's, which has become a part of another
		lost := cmp.Or(unusable, cause(dialect.CodeHostTaken, dialect.CodeRouteConflict, dialect.CodeBadValue, dialect.CodeGuardClosed))
		if lost == "" && !isTrue(p.ingress.Annotations[nginxPrefix+"canary"]) {
			return "Limpet makes no route of it"
		}
		return lost
	case r.Passthrough:
		return e.passthroughs[r.Host].Closed
	case r.Rule.Status >= http.StatusInternalServerError:
		return r.Rule.Cause
	case r.Rule.Filters.Redirect == nil && len(r.Rule.Backends) > 0 && r.Rule.Backends[0].Status != 0:
		return cmp.Or(unusable, r.Rule.Backends[0].Cause)
	}
	return cause(dialect.CodeRouteConflict)
}

// withNotes names the Ingress's annotations that work, but in some cases not quite as they did.
func withNotes(p *path) (names []string) {
	for _, key := range slices.Sorted(maps.Keys(p.ingress.Annotations)) {
		if name, ok := strings.CutPrefix(key, nginxPrefix); ok && nginxRows[name].Level == dialect.Different {
			names = append(names, name)
		}
	}
	return names
}
