package gatewayapi

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// policySpec is an XBackendTrafficPolicy's, or that of BackendLBPolicy, its forerunner.
type policySpec struct {
	TargetRefs         []gatewayv1.LocalPolicyTargetReference `json:"targetRefs"`
	SessionPersistence *persistenceSpec                       `json:"sessionPersistence"`
	RetryConstraint    json.RawMessage                        `json:"retryConstraint"`
}

// A backendPolicy gives session persistence to the rules that lead to its Services.
type backendPolicy struct {
	subject
	persistence *persistence
	// ancestors are the Gateways whose routes lead to a target.
	ancestors         []*gateway
	refused, degraded fault
}

func (p *Plan) readPolicies() {
	p.policiesOf = map[finding.Ref][]*backendPolicy{}
	all := append(p.subjects(objects.BackendTrafficPolicy), p.subjects(objects.BackendLBPolicy)...)
	slices.SortStableFunc(all, func(a, b subject) int { return objects.ByAge(a.object, b.object) })
	for _, s := range all {
		b := &backendPolicy{subject: s}
		p.policies = append(p.policies, b)
		if len(p.gateways) > 0 {
			b.read()
		}
	}
}

func (b *backendPolicy) read() {
	spec, problems, ok := decode[policySpec](b.subject)
	if !ok {
		return
	}
	if spec.RetryConstraint != nil {
		b.degraded.add(b.ignore(retryConstraint, "spec.retryConstraint"))
	}
	for _, p := range problems {
		b.degraded.add(b.warn(p))
	}
	if spec.SessionPersistence != nil {
		b.persistence, problems = readPersistence("spec.sessionPersistence", spec.SessionPersistence)
		for _, p := range problems {
			b.degraded.add(b.without(p))
		}
	}
	if len(spec.TargetRefs) == 0 {
		b.refused = fail(b.subject, gatewayv1.PolicyReasonInvalid, invalid("spec.targetRefs", "the policy has no target", "list its Services"))
	}
	settleTargets(b, spec.TargetRefs, b.attach)
}

// settleTargets refuses a policy that governs none of its targets, and degrades one that has lost some.
func settleTargets[T any](b *backendPolicy, targets []T, check func(field string, target T) fault) {
	var lost fault
	applies := false
	for i, target := range targets {
		f := check(index("spec.targetRefs", i), target)
		lost.add(f)
		applies = applies || f.none()
	}
	if applies {
		b.degraded.add(lost)
	} else {
		lost.add(b.refused)
		b.refused = lost
	}
}

// target returns the Service that a policy names, or why there is none.
func (b *backendPolicy) target(field string, target gatewayv1.LocalPolicyTargetReference) (*corev1.Service, fault) {
	ref, ok := b.service(target)
	if !ok {
		return nil, fail(b.subject, gatewayv1.PolicyReasonInvalid, otherTargets.at(field))
	}
	service, exists := objects.Service.Get(b.plan.model.Set, ref.Namespace, ref.Name)
	if !exists {
		return nil, fail(b.subject, gatewayv1.PolicyReasonTargetNotFound, &problem{dialect.CodeServiceMissing, field, fmt.Sprintf("%s does not exist", ref), "create it, or correct the name"})
	}
	return service, fault{}
}

func (b *backendPolicy) service(target gatewayv1.LocalPolicyTargetReference) (finding.Ref, bool) {
	service := objects.Service.Ref(b.ref.Namespace, string(target.Name))
	b.plan.model.Link(b.ref, service)
	return service, target.Group == "" && target.Kind == "Service"
}

// reachedBy notes that the route's Gateways are among the policy's ancestors.
func (b *backendPolicy) reachedBy(r *route) {
	for _, parent := range r.parents {
		if len(b.ancestors) < maxAncestors && !slices.Contains(b.ancestors, parent.gateway) {
			b.ancestors = append(b.ancestors, parent.gateway)
		}
	}
}

// attach says why the policy does not govern the target, if so.
func (b *backendPolicy) attach(field string, target gatewayv1.LocalPolicyTargetReference) fault {
	service, ok := b.service(target)
	older := governing(b.plan.policiesOf[service])
	if ok {
		b.plan.policiesOf[service] = append(b.plan.policiesOf[service], b)
	}
	if _, f := b.target(field, target); !f.none() {
		return f
	}
	if older != nil && older != b && b.persistence != nil {
		return fail(b.subject, gatewayv1.PolicyReasonConflicted, &problem{CodeConflict, field,
			fmt.Sprintf("%s is older, and sets the session persistence of %s", older.ref, service), "remove the Service from one of the two policies"})
	}
	return fault{}
}

// governing returns the oldest of a Service's policies that sets session persistence.
func governing(policies []*backendPolicy) *backendPolicy {
	for _, b := range policies {
		if b.persistence != nil {
			return b
		}
	}
	return nil
}

// persistenceOf returns what the Service's policies ask for, if anything.
func (p *Plan) persistenceOf(service finding.Ref, r *route) *persistence {
	for _, b := range p.policiesOf[service] {
		b.reachedBy(r)
	}
	if b := governing(p.policiesOf[service]); b != nil {
		return b.persistence
	}
	return nil
}
