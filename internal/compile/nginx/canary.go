package nginx

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/snapshot"
)

var canarySupport = dialect.Table{
	{Names: []string{"canary", "canary-by-header", "canary-by-header-value", "canary-by-header-pattern", "canary-by-cookie", "canary-weight", "canary-weight-total"}, Level: dialect.Supported},
}

// mergeCanaries makes each canary's backend the second of the route that it shadows.
func mergeCanaries(routes []*ir.Path, canaries []*reader) {
	type place struct {
		key             ir.HostKey
		path            string
		exact, fallback bool
	}
	placeOf := func(r *ir.Path) place { return place{r.HostKey(), r.Path, r.IsExact(), r.Fallback} }
	primaries := map[place]*ir.Path{}
	for _, r := range slices.Backward(routes) { // the oldest serves
		primaries[placeOf(r)] = r
	}
	for _, x := range canaries {
		canary, weight, total := x.canary()
		x.affinity()
		for _, r := range x.routes {
			switch primary := primaries[placeOf(r)]; {
			case primary == nil:
				x.Fail(dialect.CodeRouteConflict, r.At, fmt.Sprintf("this canary has no main Ingress with the path %.80q for %s", r.Path, dialect.DescribeHost(r.Host)),
					"give it the host and path of an Ingress in its namespace")
			case primary.Rule.Canary != nil:
				x.Fail(dialect.CodeRouteConflict, r.At, "the path already has a canary", "keep one canary for each path")
			case x.inherits(primary.Ingress) && r.Rule.Backends[0].Status == 0:
				x.merge(primary, r, canary, weight, total)
			}
		}
	}
}

func (x *reader) canary() (c snapshot.Canary, weight, total int32) {
	c.Header.Name = setting(x, "canary-by-header", "", dialect.Checked(dialect.CheckHeaderName))
	c.Cookie = setting(x, "canary-by-cookie", "", dialect.Checked(dialect.CheckCookieName))
	if c.Header.Value = setting(x, "canary-by-header-value", "", dialect.Checked(dialect.CheckHeaderValue)); c.Header.Value == "" {
		c.Header.Regex = setting(x, "canary-by-header-pattern", nil, dialect.ParseRegex)
	}
	if c.Header.Name == "" {
		x.unused("canary-by-header", "canary-by-header-value", "canary-by-header-pattern")
	}
	total = int32(max(setting(x, "canary-weight-total", 100, dialect.WholeNumber(0, math.MaxInt32)), 100))
	return c, min(int32(setting(x, "canary-weight", 0, dialect.WholeNumber(0, math.MaxInt32))), total), total
}

// inherits reports the annotations in which a canary differs from its main
// Ingress, to no effect. If one is a guard, the canary must not serve without it.
func (x *reader) inherits(primary *ir.Ingress) bool {
	ok := x.closed == ""
	for _, key := range slices.Sorted(maps.Keys(x.Values)) {
		name, isNginx := strings.CutPrefix(key, Prefix)
		own := strings.HasPrefix(name, "canary") || strings.HasPrefix(name, "affinity") || strings.HasPrefix(name, "session-cookie-") || strings.HasPrefix(name, "upstream-hash-by")
		switch {
		case !isNginx && !strings.HasPrefix(key, native.AnnotationPrefix), own, x.Values[key] == primary.Values[key]:
		case guardWords.MatchString(name):
			x.Fail(dialect.CodeGuardClosed, x.Field(key), "the canary gets no traffic: it has only the guards of "+primary.Object.String(), "give both the same value")
			ok = false
		default:
			x.Warn(dialect.CodeUnusedAnnotation, x.Field(key), "a canary takes this from "+primary.Object.String(), "give both the same value, or remove it")
		}
	}
	return ok
}

func (x *reader) merge(primary, r *ir.Path, c snapshot.Canary, weight, total int32) {
	behavior := Prefix + "affinity-canary-behavior"
	parse := dialect.OneOf(map[string]bool{"sticky": false, "legacy": true})
	c.Unsticky, _ = dialect.Parse(x.Reporter, primary.Ingress.Annotations, behavior, parse)
	c.Unsticky = setting(x, "affinity-canary-behavior", c.Unsticky, parse)

	main, second := &primary.Rule.Backends[0], r.Rule.Backends[0]
	if !c.Unsticky && (main.Policy.Has(snapshot.IssuedCookie) || len(second.Policy.Sources) == 0) {
		second.Policy = main.Policy
		if adopt := main.Policy.Cookie.Adopt; adopt != nil {
			second.Policy.Cookie.Adopt = &snapshot.NginxCookie{Name: adopt.Name, Upstreams: upstreamNames(r)}
		}
	}
	if primary.Ingress.Has(Prefix + "backend-protocol") {
		second.Protocol = main.Protocol
	}
	// upstream-hash-by has no say in the side, so people roll a canary back by its weight.
	c.EmptyAtZero = second.Policy.Template != nil || main.Policy.Template != nil
	main.Weight, second.Weight = total-weight, weight
	primary.Rule.Backends, primary.Rule.Canary = append(primary.Rule.Backends, second), &c
}
