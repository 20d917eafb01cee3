package reconcile

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// stale are the pools that changes have made out of date.
type stale struct{ services, podBackends map[finding.Ref]bool }

// absorb takes in a batch's changes and updates the pools. It reports whether
// the routes are now out of date.
func (e *Engine) absorb(batch objects.Batch) (routes bool) {
	s := stale{services: map[finding.Ref]bool{}, podBackends: map[finding.Ref]bool{}}
	for _, change := range batch.Changes {
		before := e.set.Apply(change)
		switch change.Ref.Kind {
		case string(objects.EndpointSlice):
			e.markSlice(s, before)
			e.markSlice(s, change.Object)
		case string(objects.Pod):
			e.markPod(s, change.Ref, drainMark(before) != drainMark(change.Object))
		case string(objects.Service):
			e.edited[change.Ref], routes = true, true
		case string(objects.Deployment), string(objects.StatefulSet): // only doctor reads them
		default:
			routes = true
		}
	}
	e.version = batch.Version
	e.updatePools(s)
	return routes
}

func (e *Engine) markSlice(s stale, o objects.Object) {
	slice, ok := o.(*discoveryv1.EndpointSlice)
	if !ok {
		return
	}
	s.services[objects.ServiceOf(slice)] = true
	for pod := range objects.PodsOf(slice) {
		if hasRef(e.podBackends(), pod) {
			s.podBackends[pod] = true
		}
	}
}

func (e *Engine) markPod(s stale, pod finding.Ref, drainChanged bool) {
	if hasRef(e.podBackends(), pod) {
		s.podBackends[pod] = true
	}
	if !drainChanged || e.result == nil {
		return
	}
	id := affinity.IDOf(pod.Namespace + "/" + pod.Name)
	for _, service := range e.result.Snapshot.Services {
		if service.Namespace == pod.Namespace && e.opts.Pools.Pool(service.Pool).Member(id) != nil {
			s.services[objects.Service.Ref(service.Namespace, service.Name)] = true
		}
	}
}

func (e *Engine) podBackends() []finding.Ref {
	if e.result == nil {
		return nil
	}
	return e.result.PodBackends
}

func drainMark(o objects.Object) string {
	if pod, ok := o.(*corev1.Pod); ok {
		return pod.Annotations[compile.AnnotationDrain]
	}
	return ""
}

func (e *Engine) updatePools(s stale) {
	for ref := range s.services {
		if !e.edited[ref] {
			e.updateService(ref)
		}
	}
	for ref := range s.podBackends {
		e.updatePodBackend(ref)
	}
	if len(e.edited) == 0 {
		e.opts.Pools.Confirm(e.version)
	}
}

func (e *Engine) updateService(ref finding.Ref) {
	name := compile.PoolName(ref.Namespace, ref.Name)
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
		e.opts.Pools.Pool(name).UpdateAt(e.version, pods)
		e.problems.setPool(name, findings)
	}
}

func (e *Engine) updatePodBackend(ref finding.Ref) {
	name := compile.PodPoolName(ref)
	if !hasRef(e.result.PodBackends, ref) {
		e.emptyPool(name)
		return
	}
	pods, findings := compile.IsolatedPods(&e.set, ref)
	e.opts.Pools.Pool(name).UpdateAt(e.version, pods)
	e.problems.setPool(name, findings)
}

func (e *Engine) emptyPool(name string) {
	if pool := e.opts.Pools.Find(name); pool != nil {
		pool.UpdateAt(e.version, nil)
	}
	e.problems.setPool(name, nil)
}

func hasRef(sorted []finding.Ref, ref finding.Ref) bool {
	_, found := slices.BinarySearchFunc(sorted, ref, finding.Ref.Compare)
	return found
}
