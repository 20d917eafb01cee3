package reconcile

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// changePods makes a change to a slice or a Pod, and marks the pools that it concerns.
func (e *Engine) changePods(change objects.Change) {
	before := e.set.Apply(change)
	if change.Ref.Kind == string(objects.Pod) {
		e.markPod(change.Ref, !objects.SameAnnotations(before, change.Object))
		return
	}
	if change.Ref.Kind == string(objects.Node) {
		e.markNode(change.Ref.Name)
	}
	e.markSlice(before)
	e.markSlice(change.Object)
}

func (e *Engine) markSlice(o objects.Object) {
	slice, ok := o.(*discoveryv1.EndpointSlice)
	if !ok {
		return
	}
	e.stale[objects.ServiceOf(slice)] = true
	for pod := range objects.PodsOf(slice) {
		if hasRef(e.podBackends(), pod) {
			e.stale[pod] = true
		}
	}
}

func (e *Engine) markPod(pod finding.Ref, annotated bool) {
	if hasRef(e.podBackends(), pod) {
		e.stale[pod] = true
	}
	if !annotated || e.result == nil {
		return
	}
	id := affinity.IDOf(pod.Namespace + "/" + pod.Name)
	for _, service := range e.result.Snapshot.Services {
		if service.Namespace == pod.Namespace && e.opts.Pools.Pool(service.Pool).Member(id) != nil {
			e.stale[objects.Service.Ref(service.Namespace, service.Name)] = true
		}
	}
}

func (e *Engine) podBackends() []finding.Ref {
	if e.result == nil {
		return nil
	}
	return e.result.PodBackends
}

func (e *Engine) updatePools() {
	for ref := range e.stale {
		if ref.Kind == string(objects.Pod) {
			e.updatePodBackend(ref)
		} else if !e.edited[ref] {
			e.updateService(ref)
		}
	}
	e.stale = map[finding.Ref]bool{} // one that was large stays slow to walk
	if len(e.edited) == 0 {
		e.opts.Pools.Confirm(e.version)
	}
}

func (e *Engine) updateService(ref finding.Ref) {
	name := ir.PoolName(ref.Namespace, ref.Name)
	switch service, exists := objects.Service.Get(&e.set, ref.Namespace, ref.Name); {
	case !exists:
		delete(e.aliases, name)
		e.emptyPool(name)
	case service.Spec.Type == corev1.ServiceTypeExternalName: // its pods come from DNS
		if host, was := e.aliases[name]; !was || host != service.Spec.ExternalName {
			e.aliases[name] = service.Spec.ExternalName
			e.emptyPool(name)
		}
	default:
		delete(e.aliases, name)
		pods, findings := compile.IsolatedPods(&e.set, ref)
		e.opts.Pools.Update(name, e.version, pods)
		e.problems.setPool(name, findings)
	}
}

func (e *Engine) updatePodBackend(ref finding.Ref) {
	name := ir.PodPoolName(ref)
	if !hasRef(e.result.PodBackends, ref) {
		e.emptyPool(name)
		return
	}
	pods, findings := compile.IsolatedPods(&e.set, ref)
	e.opts.Pools.Update(name, e.version, pods)
	e.problems.setPool(name, findings)
}

func (e *Engine) emptyPool(name string) {
	if e.opts.Pools.Find(name) != nil {
		e.opts.Pools.Update(name, e.version, nil)
	}
	e.problems.setPool(name, nil)
}

func hasRef(sorted []finding.Ref, ref finding.Ref) bool {
	_, found := slices.BinarySearchFunc(sorted, ref, finding.Ref.Compare)
	return found
}
