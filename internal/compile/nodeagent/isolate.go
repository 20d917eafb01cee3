package nodeagent

import (
	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

func leftToKubeProxy(set *objects.Set, service finding.Ref) []finding.Finding {
	return []finding.Finding{panics.Finding(set.Place(service, ""), "the node agent leaves this Service to kube-proxy")}
}

// isolatedAgentService keeps the claims of a Service that causes a panic, if its spec
// alone does not: without them another Service could have the agent take its addresses.
func isolatedAgentService(set *objects.Set, object *corev1.Service) (s *agentService) {
	defer panics.Compile.Recover(func() {
		s = &agentService{findings: leftToKubeProxy(set, objects.Service.RefOf(object))}
		bare := *object
		bare.Annotations = nil
		s.claims = compileAgentService(set, &bare).claims
	})
	return compileAgentService(set, object)
}
