package gatewayapi

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// RuleBody is a rule without its matches. It is exported only for the decoder.
type RuleBody struct {
	Name               string                      `json:"name"`
	Filters            []gatewayv1.HTTPRouteFilter `json:"filters"`
	BackendRefs        []gatewayv1.HTTPBackendRef  `json:"backendRefs"`
	Timeouts           gatewayv1.HTTPRouteTimeouts `json:"timeouts"`
	Retry              *gatewayv1.HTTPRouteRetry   `json:"retry"`
	SessionPersistence *persistenceSpec            `json:"sessionPersistence"`
}

// A rule is one of a route's, compiled but for where it is served.
type rule struct {
	// Rule has no Match: each of matches gets a copy.
	snapshot.Rule
	route   *route
	field   string
	matches []match
	// scope tells this rule's sessions from those of every other.
	scope string
	// closed is set if the rule cannot do what it says. It still answers, so that
	// its requests do not reach a broader rule that lacks its filters.
	closed bool
}

func (u *rule) close(status int, reason gatewayv1.RouteConditionReason, p *problem) {
	if p == nil {
		return
	}
	p.cause += fmt.Sprintf(", so the rule answers %d", status)
	u.route.invalid.add(fail(u.route.subject, reason, p))
	if !u.closed {
		u.closed, u.Status, u.Cause = true, status, "the route has a rule that Limpet cannot serve as written"
	}
}

// reject closes the rule for a bad value, if there is one.
func (u *rule) reject(p *problem) {
	u.close(u.route.errorStatus(), gatewayv1.RouteReasonUnsupportedValue, p)
}

// errorStatus is the specification's answer for a broken rule or backend. gRPC
// clients must see UNAVAILABLE.
func (r *route) errorStatus() int {
	if r.grpc() {
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

func (r *route) readRule(field string, matches []match, spec RuleBody) *rule {
	u := &rule{route: r, field: field, matches: matches, scope: scopeOf(r.ref, spec.Name, matches)}
	u.Owner = r.ref
	u.Filters = u.readFilters(field+".filters", spec.Filters, false)
	u.Retry = u.readRetry(spec.Retry)
	u.readTimeouts(spec.Timeouts)
	if bad := tooMany(field+".backendRefs", len(spec.BackendRefs), maxBackends); bad != nil {
		u.reject(bad)
		spec.BackendRefs = nil
	}
	var services []finding.Ref
	for i, ref := range spec.BackendRefs {
		backend, service := u.readBackend(index(field+".backendRefs", i), ref)
		u.Backends, services = append(u.Backends, backend), append(services, service)
	}
	u.persist(spec.SessionPersistence, services)
	switch {
	case u.closed:
		u.Filters, u.Backends = snapshot.Filters{}, nil
	case u.Filters.Redirect != nil:
		u.Backends = nil
	case len(u.Backends) == 0:
		u.Status, u.Cause = r.errorStatus(), "the rule has no backend"
	}
	return u
}

// readBackend returns a backend, and the Service that the route may name for it.
func (u *rule) readBackend(field string, ref gatewayv1.HTTPBackendRef) (snapshot.Backend, finding.Ref) {
	b, service := u.route.httpBackend(field, ref.BackendObjectReference)
	b.Weight = or(ref.Weight, 1)
	u.reject(checkWeight(field+".weight", b.Weight))
	filters := u.readFilters(field+".filters", ref.Filters, true)
	b.RequestHeaders, b.ResponseHeaders = filters.RequestHeaders, filters.ResponseHeaders
	return b, service
}

func checkWeight(field string, weight int32) *problem {
	if weight >= 0 && weight <= maxWeight {
		return nil
	}
	return invalid(field, fmt.Sprintf("%d is not a weight", weight), fmt.Sprintf("use a number from 0 to %d", maxWeight))
}

// service returns the Service that a reference names, if the route may name it, and whether the reference is whole.
func (r *route) service(field string, ref gatewayv1.BackendObjectReference) (_ finding.Ref, usable bool) {
	service := objects.Service.Ref(cmp.Or(string(or(ref.Namespace, "")), r.ref.Namespace), string(ref.Name))
	r.plan.model.Link(r.ref, service)
	switch forbidden := r.plan.forbidden(field, r.ref, service); {
	case or(ref.Group, "") != "" || or(ref.Kind, "Service") != "Service":
		r.unresolved.add(fail(r.subject, gatewayv1.RouteReasonInvalidKind, otherBackends.at(field)))
		return finding.Ref{}, false
	case forbidden != nil:
		r.unresolved.add(fail(r.subject, gatewayv1.RouteReasonRefNotPermitted, forbidden))
		return finding.Ref{}, false
	case ref.Port == nil:
		r.unresolved.add(fail(r.subject, gatewayv1.RouteReasonBackendNotFound, invalid(field+".port", "the backend has no port", "give the number of one of the Service's ports")))
	}
	return service, ref.Port != nil
}

const unusableBackend = "the route's backend cannot be used"

func (r *route) httpBackend(field string, ref gatewayv1.BackendObjectReference) (snapshot.Backend, finding.Ref) {
	b := snapshot.Backend{Status: r.errorStatus(), Cause: unusableBackend}
	service, usable := r.service(field, ref)
	if usable {
		var failed *finding.Finding
		if b, failed = r.plan.model.Services.Backend(service.Namespace, service.Name, ir.PortRef{Number: *ref.Port}, dialect.At(r.ref, field)); failed != nil {
			r.unresolved.add(faultOf(gatewayv1.RouteReasonBackendNotFound, *failed))
			b.Status = r.errorStatus()
		}
	}
	switch {
	case r.grpc() && b.Protocol == snapshot.HTTP1:
		b.Protocol = snapshot.H2C
	case r.grpc() && b.Protocol == snapshot.HTTP1TLS:
		b.Protocol = snapshot.H2TLS
	}
	r.applyTLSPolicy(service, &b)
	return b, service
}

// readTimeouts follows readRetry. Without retries a request is sent once, so the shorter of the two bounds it.
func (u *rule) readTimeouts(spec gatewayv1.HTTPRouteTimeouts) {
	read := func(name string, value *gatewayv1.Duration) time.Duration {
		d, bad := duration(u.field+".timeouts."+name, value)
		u.route.degraded.add(u.route.without(bad))
		return d
	}
	u.Timeouts = ir.DefaultTimeouts
	u.Timeouts.Total = read("request", spec.Request)
	if attempt := read("backendRequest", spec.BackendRequest); u.Retry != nil {
		u.Timeouts.Attempt = attempt
	} else if attempt > 0 {
		u.Timeouts.Total = min(attempt, cmp.Or(u.Timeouts.Total, attempt))
	}
}

var durationPattern = regexp.MustCompile(`^([0-9]{1,5}(h|m|s|ms)){1,4}$`)

// duration returns zero for a value that is absent or bad.
func duration(field string, value *gatewayv1.Duration) (time.Duration, *problem) {
	if value == nil {
		return 0, nil
	}
	d, err := time.ParseDuration(string(*value))
	if err != nil || !durationPattern.MatchString(string(*value)) {
		return 0, invalid(field, fmt.Sprintf("%.64q is not a duration, and is ignored", *value), "write whole numbers with h, m, s or ms, such as 1h30m")
	}
	return d, nil
}
