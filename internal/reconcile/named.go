package reconcile

import (
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/ir"
)

// namedPools returns the pools that a result names, with true for those that a
// door may send sessions to.
func namedPools(result *compile.Result) map[string]bool {
	s := result.Snapshot
	named := make(map[string]bool, len(s.Services))
	for _, service := range s.Services {
		named[service.Pool] = len(service.Policy.Sources) > 0
	}
	for _, use := range s.Uses() {
		named[use.Pool] = true
	}
	for _, pod := range result.PodBackends {
		named[ir.PodPoolName(pod)] = true
	}
	return named
}
