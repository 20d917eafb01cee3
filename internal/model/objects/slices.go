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
	return s.listed(s.byService, Service.Ref(namespace, service))
}

// SlicesListing returns the EndpointSlices that have the pod among [PodsOf], by name.
func (s *Set) SlicesListing(pod finding.Ref) []*discoveryv1.EndpointSlice {
	if s.byPod == nil {
		s.byPod = sliceIndex{}
		for _, slice := range EndpointSlice.All(s) {
			s.index(slice, sliceIndex.add)
		}
	}
	return s.listed(s.byPod, pod)
}

func (s *Set) index(slice *discoveryv1.EndpointSlice, change func(sliceIndex, finding.Ref, string)) {
	change(s.byService, ServiceOf(slice), slice.Name)
	if s.byPod != nil {
		for pod := range PodsOf(slice) {
			change(s.byPod, pod, slice.Name)
		}
	}
}

// A sliceIndex has the sorted names of slices under a Service or Pod of their namespace.
type sliceIndex map[name][]string

func (s *Set) listed(x sliceIndex, ref finding.Ref) (all []*discoveryv1.EndpointSlice) {
	for _, slice := range x[nameOf(ref)] {
		all = append(all, s.byKind[string(EndpointSlice)][name{ref.Namespace, slice}].unpack().(*discoveryv1.EndpointSlice))
	}
	return all
}

func (x sliceIndex) add(ref finding.Ref, slice string) {
	under := nameOf(ref)
	if i, found := slices.BinarySearch(x[under], slice); !found {
		x[under] = slices.Insert(x[under], i, slice)
	}
}

func (x sliceIndex) remove(ref finding.Ref, slice string) {
	under := nameOf(ref)
	if i, found := slices.BinarySearch(x[under], slice); found {
		if x[under] = slices.Delete(x[under], i, i+1); len(x[under]) == 0 {
			delete(x, under)
		}
	}
}
