package compile

import (
	"fmt"
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// CodeNoStore is for a route whose keys need pins, when several replicas share none.
const CodeNoStore finding.Code = "replicas-need-store"

// NeedStore returns a finding for each route that would fail its sessions if several replicas
// served it, each with pins of its own. With dns, headless Services are routes too.
func NeedStore(set *objects.Set, s *snapshot.Snapshot, dns bool) []finding.Finding {
	uses, balance := s.Uses(), map[string]affinity.Balance{}
	for _, service := range s.Services {
		balance[service.Pool] = service.Balance
		if dns && service.Headless && service.Policy.Has(snapshot.ClientIP) {
			uses = append(uses, snapshot.Use{
				Owner: objects.Service.Ref(service.Namespace, service.Name), Target: snapshot.Target{Pool: service.Pool, Policy: service.Policy},
			})
		}
	}
	needsPin := func(s snapshot.Source) bool {
		return s.Kind != snapshot.IssuedCookie && s.Kind != snapshot.IssuedHeader
	}
	var findings []finding.Finding
	for _, u := range uses {
		if u.Pod != nil || !slices.ContainsFunc(u.Policy.Sources, needsPin) {
			continue
		}
		severity, harm := finding.Warning, "they agree on the keys of %s only until its pods change"
		if u.Policy.Learns() || u.AppHeaders || balance[u.Pool] != (affinity.Balance{}) {
			severity, harm = finding.Error, "the pod for a key of %s is known only to the replica that chose it"
		}
		findings = append(findings, finding.Finding{
			Code: CodeNoStore, Severity: severity, Place: set.Place(u.Owner, ""),
			Cause: "Limpet's replicas each keep their own pins, so " + fmt.Sprintf(harm, u.Pool),
			Fix:   "run Limpet with --pins=valkey://HOST:6379, or its Helm chart with valkey.enabled=true",
		})
	}
	return finding.Sort(findings)
}
