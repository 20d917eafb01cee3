package gatewayapi

import (
	"cmp"
	"fmt"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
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

// A route is of any kind. An HTTPRoute or a GRPCRoute has rules, and the others have shares.
type route struct {
	subject
	// rank is its place among all routes, oldest first.
	rank    int
	hosts   []string
	parents []*parent // those that are Limpet's
	rules   []*rule
	shares  []snapshot.Share
	// attached are the listeners that count it.
	attached []listenerPlace

	// invalid covers the rules that are dropped or closed; degraded, those that are served.
	invalid, unresolved, degraded fault
}

// An attachment is what a parentRef can name: the listeners of a Gateway, or of one of its sets.
type attachment struct {
	gateway   *gateway
	listeners []*listener
}

// A parent is one of a route's parentRefs, with what came of it.
type parent struct {
	ref   gatewayv1.ParentReference
	field string
	name  finding.Ref
	attachment
	bindings  []*binding
	refused   fault
	lostHosts fault
}

func (r *route) grpc() bool { return r.ref.Kind == string(objects.GRPCRoute) }

// usable reports whether any rule does what it says.
func (r *route) usable() bool {
	return len(r.shares) > 0 || slices.ContainsFunc(r.rules, func(u *rule) bool { return !u.closed })
}

// answers reports whether the route takes any client, if only to refuse it.
func (r *route) answers() bool { return len(r.rules)+len(r.shares) > 0 }

func (p *Plan) readRoutes() {
	var all []subject
	for _, k := range []kind{objects.HTTPRoute, objects.GRPCRoute, objects.TLSRoute, objects.TCPRoute, objects.UDPRoute} {
		all = append(all, p.subjects(k)...)
	}
	slices.SortStableFunc(all, func(a, b subject) int { return objects.ByAge(a.object, b.object) })
	for i, s := range all {
		r := &route{subject: s, rank: i}
		p.routes = append(p.routes, r)
		switch kind(s.ref.Kind) {
		case objects.HTTPRoute:
			readRoute(r, httpMatch)
		case objects.GRPCRoute:
			readRoute(r, grpcMatch)
		default:
			r.readStreamRoute()
		}
	}
}

// readCommon reads what every kind has, and reports whether the rules are to be read.
func (r *route) readCommon(spec gatewayv1.CommonRouteSpec, hosts []string, rules int, unknown []*problem) bool {
	r.findParents(spec.ParentRefs)
	if len(r.parents) == 0 && !r.plan.fromFiles {
		return false
	}
	for _, u := range unknown {
		r.degraded.add(r.warn(u))
	}
	if len(r.parents) == 0 {
		return false
	}
	if spec.UseDefaultGateways == gatewayv1.GatewayDefaultScopeAll {
		r.degraded.add(r.ignore(defaultGateways, "spec.useDefaultGateways"))
	}
	hostLimit := maxHostnames
	if r.ref.Kind == string(objects.TLSRoute) {
		hostLimit = maxServerNames
	}
	bad := cmp.Or(tooMany("spec.parentRefs", len(spec.ParentRefs), maxParents),
		tooMany("spec.hostnames", len(hosts), hostLimit), tooMany("spec.rules", rules, maxRules))
	for i, host := range hosts {
		bad = cmp.Or(bad, checkHost(index("spec.hostnames", i), host, true))
	}
	r.hosts, r.invalid = hosts, fail(r.subject, gatewayv1.RouteReasonUnsupportedValue, bad)
	return bad == nil
}

func readRoute[Match any](r *route, compile func(string, Match) (match, *problem)) {
	spec, unknown, ok := decode[routeSpec[Match]](r.subject)
	if !ok || !r.readCommon(spec.CommonRouteSpec, spec.Hostnames, len(spec.Rules), unknown) {
		return
	}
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
	r.attachAll()
}

func (r *route) findParents(refs []gatewayv1.ParentReference) {
	if len(refs) == 0 && r.plan.fromFiles {
		r.warn(&problem{CodeNotAttached, "spec.parentRefs", "the route names no Gateway, so it is not served", "name one in parentRefs"})
	}
	for i, ref := range refs {
		k := kind(or(ref.Kind, "Gateway"))
		if or(ref.Group, group) != group || k != objects.Gateway && k != objects.ListenerSet {
			continue
		}
		field, name := index("spec.parentRefs", i), k.Ref(cmp.Or(string(or(ref.Namespace, "")), r.ref.Namespace), string(ref.Name))
		if to, ours := r.plan.parents[name]; ours {
			r.parents = append(r.parents, &parent{ref: ref, field: field, name: name, attachment: to})
		} else {
			r.warnOfMissing(field, name)
		}
	}
}

// warnOfMissing reports a parent that the files lack. In a cluster it would be another controller's to report.
func (s subject) warnOfMissing(field string, parent finding.Ref) {
	if s.plan.model.Set.Lookup(parent).Object == nil && s.plan.fromFiles {
		s.warn(&problem{CodeNotAttached, field, fmt.Sprintf("%s is not in the files", parent), "add it, or correct the name and namespace"})
	}
}

func (r *route) attachAll() {
	for _, parent := range r.parents {
		r.attach(parent)
	}
}

// attach binds the route to each listener that the parent selects and that takes it.
func (r *route) attach(p *parent) {
	selected, admitted := false, false
	for _, l := range p.listeners {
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
		p.refused = fail(r.subject, reason, &problem{CodeNotAttached, p.field, fmt.Sprintf(cause, p.name), fix})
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
