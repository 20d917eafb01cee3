package objects

import (
	"cmp"
	"iter"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"limpet.dev/limpet/internal/model/finding"
)

// ServiceOf names the Service that a slice belongs to.
func ServiceOf(slice *discoveryv1.EndpointSlice) finding.Ref {
	return Service.Ref(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])
}

// PodOf returns the identity of a slice's endpoint, which has an address.
func PodOf(slice *discoveryv1.EndpointSlice, e *discoveryv1.Endpoint) finding.Ref {
	switch {
	case e.TargetRef != nil && e.TargetRef.Name != "":
		return Pod.Ref(cmp.Or(e.TargetRef.Namespace, slice.Namespace), e.TargetRef.Name)
	case e.Hostname != nil && *e.Hostname != "":
		return Pod.Ref(slice.Namespace, *e.Hostname)
	default:
		return Pod.Ref(slice.Namespace, e.Addresses[0])
	}
}

// PodsOf yields the pods that a slice lists. It has no say over another namespace's.
func PodsOf(slice *discoveryv1.EndpointSlice) iter.Seq[finding.Ref] {
	return func(yield func(finding.Ref) bool) {
		for i := range slice.Endpoints {
			if e := &slice.Endpoints[i]; len(e.Addresses) > 0 {
				if pod := PodOf(slice, e); pod.Namespace == slice.Namespace && !yield(pod) {
					return
				}
			}
		}
	}
}

// Slices returns a Service's EndpointSlices, by name.
func (s *Set) Slices(namespace, service string) []*discoveryv1.EndpointSlice {
	return slices.Clone(s.byService[Service.Ref(namespace, service)])
}

// SlicesListing returns the EndpointSlices that have the pod among [PodsOf], by name.
func (s *Set) SlicesListing(pod finding.Ref) []*discoveryv1.EndpointSlice {
	if s.byPod == nil {
		s.byPod = sliceIndex{}
		for _, slice := range EndpointSlice.All(s) {
			s.index(slice, sliceIndex.add)
		}
	}
	return slices.Clone(s.byPod[pod])
}

func (s *Set) index(slice *discoveryv1.EndpointSlice, change func(sliceIndex, finding.Ref, *discoveryv1.EndpointSlice)) {
	change(s.byService, ServiceOf(slice), slice)
	if s.byPod != nil {
		for pod := range PodsOf(slice) {
			change(s.byPod, pod, slice)
		}
	}
}

// A sliceIndex lists slices under an object of their namespace, by name.
type sliceIndex map[finding.Ref][]*discoveryv1.EndpointSlice

func bySliceName(a, b *discoveryv1.EndpointSlice) int { return cmp.Compare(a.Name, b.Name) }

func (x sliceIndex) add(ref finding.Ref, slice *discoveryv1.EndpointSlice) {
	if i, found := slices.BinarySearchFunc(x[ref], slice, bySliceName); !found {
		x[ref] = slices.Insert(x[ref], i, slice)
	}
}

func (x sliceIndex) remove(ref finding.Ref, slice *discoveryv1.EndpointSlice) {
	if i, found := slices.BinarySearchFunc(x[ref], slice, bySliceName); found {
		if x[ref] = slices.Delete(x[ref], i, i+1); len(x[ref]) == 0 {
			delete(x, ref)
		}
	}
}
