package control

import (
	"fmt"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
)

// CodePodRefusing is a Service with a pod that is listed as serving, but takes no connections.
const CodePodRefusing finding.Code = "pod-refusing"

// namedRefusing is how many of a Service's pods one finding names.
const namedRefusing = 3

// findings adds what only traffic shows to the findings about objects.
func (s *Server) findings() []finding.Finding {
	all := []finding.Finding{}
	for _, pool := range s.Pools.InUse() {
		var pods []string
		for _, m := range pool.Members() {
			if m.Refusing() && m.Pod().State != affinity.NotReady {
				pods = append(pods, m.Name())
			}
		}
		if len(pods) == 0 {
			continue
		}
		if more := len(pods) - namedRefusing; more > 0 {
			pods = append(pods[:namedRefusing], fmt.Sprintf("%d more", more))
		}
		namespace, name, _ := strings.Cut(pool.Name(), "/")
		all = append(all, finding.Finding{
			Code: CodePodRefusing, Severity: finding.Error, Place: finding.Place{Object: finding.Ref{Kind: "Service", Namespace: namespace, Name: name}},
			Cause: "requests cannot connect to pods that are listed as serving, and sessions that may not move fail there: " + strings.Join(pods, ", "),
			Fix:   "restart the pod, or give it a readiness probe on the port that the Service uses; if it does listen, look for a NetworkPolicy",
		})
	}
	return append(all, s.Findings()...)
}
