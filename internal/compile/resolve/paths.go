package resolve

import (
	"fmt"
	"slices"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

// settlePaths gives the Ingresses' paths their precedence. Of two that match alike, the older Ingress's stands.
func settlePaths(m *ir.Model, paths []*ir.Path) (routes []*ir.Route) {
	type slot struct {
		host, path string
		kind       snapshot.PathKind
		only       snapshot.Scheme
		fallback   bool
	}
	taken := map[slot]*ir.Path{}
	for _, r := range paths {
		s := slot{r.Host, matched(r), r.Rule.Match.PathKind, r.Rule.Match.Only, r.Fallback}
		if older := taken[s]; older != nil {
			reportConflict(m, r, older)
			continue
		}
		r.Precedence = [5]int{len(s.path), -rank(r)}
		taken[s], routes = r, append(routes, &r.Route)
	}
	return routes
}

// matched is the text by whose length a route takes its place.
func matched(r *ir.Path) string {
	if r.Rule.Match.PathKind == snapshot.PathRegex {
		return r.Path
	}
	return r.Rule.Match.Path
}

// rank orders routes whose paths are equally long, the narrowest first.
func rank(r *ir.Path) int {
	return slices.Index([]snapshot.PathKind{snapshot.PathExact, snapshot.PathStartsWith, snapshot.PathPrefix, snapshot.PathRegex}, r.Rule.Match.PathKind)
}

func reportConflict(m *ir.Model, r, older *ir.Path) {
	switch {
	case !r.Fallback:
		m.Fail(dialect.CodeRouteConflict, r.At, fmt.Sprintf("%s already serves the path %.80q for %s", older.Ingress.Object, r.Path, dialect.DescribeHost(r.Host)),
			"remove one of the two, or change its path")
	case r.Host != "" || len(r.Ingress.Spec.Rules) == 0: // else it still serves its own hosts
		m.Fail(dialect.CodeRouteConflict, r.At, fmt.Sprintf("%s already has the default backend for %s", older.Ingress.Object, dialect.DescribeHost(r.Host)),
			"remove one of the two")
	}
}
