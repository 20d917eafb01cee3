package gatewayapi

import (
	"cmp"
	"fmt"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// routeSpec is an HTTPRoute's or a GRPCRoute's, which differ only in their matches:
// the rest of a GRPCRoute is a subset.
type routeSpec[Match any] struct {
	gatewayv1.CommonRouteSpec
	Hostnames []string          `json:"hostnames"`
	Rules     []ruleSpec[Match] `json:"rules"`
}

type ruleSpec[Match any] struct {
	Matches []Match `json:"matches"`
	RuleBody
}

// A route is an HTTPRoute or a GRPCRoute.
type route struct {
	subject
	// rank is its place among all routes, oldest first.
	rank    int
	hosts   []string
	parents []*parent // those that are Limpet's
	rules   []*rule

	// invalid covers the rules that are dropped or closed; degraded, those that are served.
	invalid, unresolved, degraded fault
}

// A parent is one of a route's parentRefs, with what came of it.
type parent struct {
	ref       gatewayv1.ParentReference
	field     string
	gateway   *gateway
	bindings  []*binding
	refused   fault
	lostHosts fault
}

func (r *route) grpc() bool { return r.ref.Kind == string(objects.GRPCRoute) }

// usable reports whether any rule does what it says.
func (r *route) usable() bool {
	return slices.ContainsFunc(r.rules, func(u *rule) bool { return !u.closed })
}

func (p *Plan) readRoutes() {
	gateways := map[finding.Ref]*gateway{}
	for _, g := range p.gateways {
		gateways[g.ref] = g
	}
	all := append(p.subjects(objects.HTTPRoute), p.subjects(objects.GRPCRoute)...)
	slices.SortStableFunc(all, func(a, b subject) int { return objects.ByAge(a.object, b.object) })
	for i, s := range all {
		r := &route{subject: s, rank: i}
		p.routes = append(p.routes, r)
		if r.grpc() {
			readRoute(r, gateways, grpcMatch)
		} else {
			readRoute(r, gateways, httpMatch)
		}
	}
}

func readRoute[Match any](r *route, gateways map[finding.Ref]*gateway, compile func(string, Match) (match, *problem)) {
	spec, unknown, ok := decode[routeSpec[Match]](r.subject)
	if !ok {
		return
	}
	r.findParents(spec.ParentRefs, gateways)
	if len(r.parents) == 0 && !r.plan.fromFiles {
		return
	}
	for _, u := range unknown {
		r.degraded.add(r.warn(u))
	}
	if len(r.parents) == 0 {
		return
	}
	if spec.UseDefaultGateways == gatewayv1.GatewayDefaultScopeAll {
		r.degraded.add(r.ignore(defaultGateways, "spec.useDefaultGateways"))
	}
	bad := cmp.Or(tooMany("spec.parentRefs", len(spec.ParentRefs), maxParents),
		tooMany("spec.hostnames", len(spec.Hostnames), maxHostnames), tooMany("spec.rules", len(spec.Rules), maxRules))
	for i, host := range spec.Hostnames {
		bad = cmp.Or(bad, checkHost(index("spec.hostnames", i), host, true))
	}
	if bad != nil {
		r.invalid = fail(r.subject, gatewayv1.RouteReasonUnsupportedValue, bad)
		return
	}
	r.hosts = spec.Hostnames
	if len(spec.Rules) == 0 {
		spec.Rules = make([]ruleSpec[Match], 1)
	}
	for i, u := range spec.Rules {
		field := index("spec.rules", i)
		if matches, bad := compileMatches(field+".matches", u.Matches, compile); bad != nil {
			r.invalid.add(fail(r.subject, gatewayv1.RouteReasonUnsupportedValue, bad))
		} else {
			r.rules = append(r.rules, r.readRule(field, matches, u.RuleBody))
		}
	}
	for _, parent := range r.parents {
		r.attach(parent)
	}
}

func (r *route) findParents(refs []gatewayv1.ParentReference, gateways map[finding.Ref]*gateway) {
	if len(refs) == 0 && r.plan.fromFiles {
		r.warn(&problem{CodeNotAttached, "spec.parentRefs", "the route names no Gateway, so it is not served", "name one in parentRefs"})
	}
	for i, ref := range refs {
		if or(ref.Group, group) != group || or(ref.Kind, "Gateway") != "Gateway" {
			continue
		}
		field := index("spec.parentRefs", i)
		name := objects.Gateway.Ref(cmp.Or(string(or(ref.Namespace, "")), r.ref.Namespace), string(ref.Name))
		if g := gateways[name]; g != nil {
			r.parents = append(r.parents, &parent{ref: ref, field: field, gateway: g})
		} else if _, exists := objects.Gateway.Get(r.plan.model.Set, name.Namespace, name.Name); !exists && r.plan.fromFiles {
			r.warn(&problem{CodeNotAttached, field, fmt.Sprintf("%s is not in the files", name), "add it, or correct the name and namespace"})
		}
	}
}

// attach binds the route to each listener that the parent selects and that takes it.
func (r *route) attach(p *parent) {
	selected, admitted := false, false
	for _, l := range p.gateway.listeners {
		if or(p.ref.SectionName, l.Name) != l.Name || or(p.ref.Port, l.Port) != l.Port {
			continue
		}
		selected = true
		if !l.admits(r) {
			continue
		}
		admitted = true
		for _, host := range intersect(l.host, r.hosts) {
			p.bindings = append(p.bindings, r.bind(p, l, host))
		}
	}
	refuse := func(reason gatewayv1.RouteConditionReason, cause, fix string) {
		p.refused = fail(r.subject, reason, &problem{CodeNotAttached, p.field, fmt.Sprintf(cause, p.gateway.ref), fix})
	}
	switch {
	case !selected:
		refuse(gatewayv1.RouteReasonNoMatchingParent, "%s has no such listener", "correct sectionName or port")
	case !admitted:
		refuse(gatewayv1.RouteReasonNotAllowedByListeners, "no listener of %s allows this kind of route from this namespace", "widen the listener's allowedRoutes")
	case len(p.bindings) == 0:
		refuse(gatewayv1.RouteReasonNoMatchingListenerHostname, "no listener of %s has a hostname that matches the route's", "correct spec.hostnames, or add a listener")
	}
}
