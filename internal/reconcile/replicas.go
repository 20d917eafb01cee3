package reconcile

import (
	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
)

// Unshared describes replicas that each keep their own pins.
type Unshared struct {
	// Peers is the pool of the replicas. It is empty if they share a store, or cannot be counted.
	Peers string
	// DNS says that they serve DNS.
	DNS bool
}

// unsharedKey is no pool's name.
const unsharedKey = "unshared pins"

// checkReplicas reports the routes that need a shared store, while several replicas are ready.
func (e *Engine) checkReplicas(compiled bool) {
	ready := 0
	if peers := e.opts.Pools.Find(e.opts.Unshared.Peers); peers != nil {
		for _, m := range peers.Members() {
			if m.Pod().State == affinity.Ready || m.Pod().Cordoned {
				ready++
			}
		}
	}
	if several := ready > 1; compiled || several != e.several {
		var findings []finding.Finding
		if e.several = several; several {
			findings = compile.NeedStore(&e.set, e.result.Snapshot, e.opts.Unshared.DNS)
		}
		e.problems.setPool(unsharedKey, findings)
	}
}
