package reconcile

import (
	"slices"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/objects"
)

// markNode marks the pools that have a pod on the node. It searches, because
// a source reports a node only when it is cordoned or opened again.
func (e *Engine) markNode(name string) {
	if e.result == nil {
		return
	}
	onNode := func(m *affinity.Member) bool { return m.Pod().Node == name }
	for _, service := range e.result.Snapshot.Services {
		if slices.ContainsFunc(e.opts.Pools.Pool(service.Pool).Members(), onNode) {
			e.stale[objects.Service.Ref(service.Namespace, service.Name)] = true
		}
	}
}
