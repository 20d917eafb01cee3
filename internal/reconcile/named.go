package reconcile

import (
	"maps"
	"slices"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
)

// namedPools returns the pools that are named after an update, with true for those that a
// door may send sessions to. It does not change before.
func namedPools(before map[string]bool, update compile.Update) map[string]bool {
	s := update.Part.Snapshot
	part := make(map[string]bool, len(s.Services))
	for i := range s.Services {
		part[s.Services[i].Pool] = len(s.Services[i].Policy.Sources) > 0
	}
	for _, use := range s.Uses() {
		part[use.Pool] = true
	}
	for _, pod := range update.Part.PodBackends {
		part[ir.PodPoolName(pod)] = true
	}
	if update.Touched == nil {
		return part
	}

	var touched []string
	for _, ref := range update.Touched {
		switch ref.Kind {
		case string(objects.Service):
			touched = append(touched, ir.PoolName(ref.Namespace, ref.Name))
		case string(objects.Pod):
			touched = append(touched, ir.PodPoolName(ref))
		}
	}
	differs := func(pool string) bool {
		wasUsed, was := before[pool]
		isUsed, is := part[pool]
		return was != is || wasUsed != isUsed
	}
	if !slices.ContainsFunc(touched, differs) {
		return before
	}
	named := maps.Clone(before)
	for _, pool := range touched {
		delete(named, pool)
	}
	maps.Copy(named, part)
	return named
}
