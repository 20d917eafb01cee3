package compile

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/model/snapshot"
)

// mergeCanaries makes each canary's backend the second of the route that it shadows.
func mergeCanaries(routes []*route, canaries []*nginxIngress) {
	type place struct {
		hostKey
		path            string
		exact, fallback bool
	}
	placeOf := func(r *route) place { return place{r.hostKey(), r.path, r.isExact(), r.fallback} }
	primaries := map[place]*route{}
	for _, r := range slices.Backward(routes) { // the oldest serves
		primaries[placeOf(r)] = r
	}
	for _, x := range canaries {
		canary, weight, total := x.canary()
		x.affinity()
		for _, r := range x.routes {
			switch primary := primaries[placeOf(r)]; {
			case primary == nil:
				x.fail(CodeRouteConflict, r.at, fmt.Sprintf("this canary has no main Ingress with the path %.80q for %s", r.path, describeHost(r.host)),
					"give it the host and path of an Ingress in its namespace")
			case primary.rule.Canary != nil:
				x.fail(CodeRouteConflict, r.at, "the path already has a canary", "keep one canary for each path")
			case x.inherits(primary.ingress) && r.rule.Backends[0].Status == 0:
				x.merge(primary, r, canary, weight, total)
			}
		}
	}
}

func (x *nginxIngress) canary() (c snapshot.Canary, weight, total int32) {
	c.Header.Name = nginxValue(x, "canary-by-header", "", checked(checkHeaderName))
	c.Cookie = nginxValue(x, "canary-by-cookie", "", checked(checkCookieName))
	if c.Header.Value = nginxValue(x, "canary-by-header-value", "", checked(checkHeaderValue)); c.Header.Value == "" {
		c.Header.Regex = nginxValue(x, "canary-by-header-pattern", nil, parseRegex)
	}
	if c.Header.Name == "" {
		x.unused("canary-by-header", "canary-by-header-value", "canary-by-header-pattern")
	}
	total = int32(max(nginxValue(x, "canary-weight-total", 100, wholeNumber(0, math.MaxInt32)), 100))
	return c, min(int32(nginxValue(x, "canary-weight", 0, wholeNumber(0, math.MaxInt32))), total), total
}

// inherits reports the annotations in which a canary differs from its main
// Ingress in vain. If one is a guard, the canary must not serve without it.
func (x *nginxIngress) inherits(primary *ingress) bool {
	ok := x.closed == ""
	for _, key := range slices.Sorted(maps.Keys(x.values)) {
		name, isNginx := strings.CutPrefix(key, nginxPrefix)
		own := strings.HasPrefix(name, "canary") || strings.HasPrefix(name, "affinity") || strings.HasPrefix(name, "session-cookie-") || name == "upstream-hash-by"
		switch {
		case !isNginx && !strings.HasPrefix(key, AnnotationPrefix), own, x.values[key] == primary.values[key]:
		case guardWords.MatchString(name):
			x.fail(CodeGuardClosed, x.field(key), "the canary gets no traffic: it has only the guards of "+primary.object.String(), "give both the same value")
			ok = false
		default:
			x.warn(CodeUnusedAnnotation, x.field(key), "a canary takes this from "+primary.object.String(), "give both the same value, or remove it")
		}
	}
	return ok
}

func (x *nginxIngress) merge(primary, r *route, c snapshot.Canary, weight, total int32) {
	behavior := nginxPrefix + "affinity-canary-behavior"
	parse := oneOf(map[string]bool{"sticky": false, "legacy": true})
	c.Unsticky, _ = annotation(&x.reporter, primary.ingress.notes, behavior, parse)
	c.Unsticky = nginxValue(x, "affinity-canary-behavior", c.Unsticky, parse)

	main, second := &primary.rule.Backends[0], r.rule.Backends[0]
	if !c.Unsticky && (main.Policy.Has(snapshot.IssuedCookie) || len(second.Policy.Sources) == 0) {
		second.Policy = main.Policy
		if adopt := main.Policy.Cookie.Adopt; adopt != nil {
			second.Policy.Cookie.Adopt = &snapshot.NginxCookie{Name: adopt.Name, Upstreams: upstreamNames(r)}
		}
	}
	if primary.ingress.has(nginxPrefix + "backend-protocol") {
		second.Protocol = main.Protocol
	}
	main.Weight, second.Weight = total-weight, weight
	primary.rule.Backends, primary.rule.Canary = append(primary.rule.Backends, second), &c
}
