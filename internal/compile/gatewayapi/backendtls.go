package gatewayapi

import (
	"fmt"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/finding"
	"limpet.dev/limpet/internal/objects"
	"limpet.dev/limpet/internal/snapshot"
)

// tlsPolicySpec is what Limpet reads of a BackendTLSPolicy: enough to say where it
// is not honoured.
type tlsPolicySpec struct {
	TargetRefs []gatewayv1.LocalPolicyTargetReferenceWithSectionName `json:"targetRefs"`
	// In v1alpha2.
	TargetRef gatewayv1.LocalPolicyTargetReferenceWithSectionName `json:"targetRef"`
}

// A tlsTarget is a Service's port, by name, or with none all of its ports.
type tlsTarget struct {
	service finding.Ref
	port    string
}

func (p *Plan) readTLSPolicies() {
	if len(p.gateways) == 0 {
		return
	}
	p.tlsPolicies = map[tlsTarget]subject{}
	for _, s := range p.subjects(objects.BackendTLSPolicy) {
		spec, _, _ := decode[tlsPolicySpec](s)
		for _, ref := range append(spec.TargetRefs, spec.TargetRef) {
			target := tlsTarget{objects.Service.Ref(s.ref.Namespace, string(ref.Name)), string(or(ref.SectionName, ""))}
			if _, older := p.tlsPolicies[target]; !older && ref.Group == "" && ref.Kind == "Service" {
				p.tlsPolicies[target] = s
			}
		}
	}
}

// checkTLSPolicy reports a policy whose owner expects the route's traffic to a backend to be verified.
func (r *route) checkTLSPolicy(service finding.Ref, b snapshot.Backend) {
	policy, ok := r.plan.tlsPolicies[tlsTarget{service, b.Port}]
	if !ok {
		policy, ok = r.plan.tlsPolicies[tlsTarget{service: service}]
	}
	if !ok || b.Status != 0 {
		return
	}
	gets, fix := "plain text", "remove the policy; appProtocol: https on the Service's port gives TLS that is not verified"
	if b.Protocol == snapshot.HTTP1TLS || b.Protocol == snapshot.H2TLS {
		gets, fix = "TLS whose certificate is not verified", "remove the policy, or have a service mesh verify the pods"
	}
	r.degraded.add(policy.without(&problem{dialect.CodeUnsupported, "spec",
		fmt.Sprintf("Limpet does not honour %s, so its routes reach %s in %s", policy.ref, service, gets), fix}))
}
