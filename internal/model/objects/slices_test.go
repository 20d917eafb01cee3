package objects

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

func equal(a, b []*discoveryv1.EndpointSlice) bool {
	return slices.EqualFunc(a, b, func(x, y *discoveryv1.EndpointSlice) bool { return reflect.DeepEqual(x, y) })
}

func TestTheIndexesAgreeWithASearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func() string { return fmt.Sprint(random.IntN(4)) }
	var set Set
	all := map[string]*discoveryv1.EndpointSlice{}
	search := func(has func(*discoveryv1.EndpointSlice) bool) []*discoveryv1.EndpointSlice {
		return slices.DeleteFunc(slices.SortedFunc(maps.Values(all), func(a, b *discoveryv1.EndpointSlice) int { return ByAge(a, b) }), func(s *discoveryv1.EndpointSlice) bool { return !has(s) })
	}
	for step := range 500 {
		s := &discoveryv1.EndpointSlice{}
		s.Namespace, s.Name, s.Labels = "a", name(), map[string]string{discoveryv1.LabelServiceName: name()}
		for range random.IntN(4) + random.IntN(2)*(maxPacked-1) {
			ref := &corev1.ObjectReference{Name: name(), Namespace: []string{"", "a", "other"}[random.IntN(3)]}
			s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{Addresses: []string{"10.0.0.1"}, TargetRef: ref})
		}
		change := Change{Ref: EndpointSlice.RefOf(s), Object: s}
		if all[s.Name] = s; random.IntN(4) == 0 {
			delete(all, s.Name)
			change.Object = nil
		}
		if set.Apply(change); step < 10 { // so that the pods' index starts from slices that are there
			continue
		}

		asked := name()
		if want := search(func(s *discoveryv1.EndpointSlice) bool { return ServiceOf(s).Name == asked }); !equal(set.Slices("a", asked), want) {
			t.Fatalf("step %d, Service %s: got %v, want %v", step, asked, set.Slices("a", asked), want)
		}
		want := search(func(s *discoveryv1.EndpointSlice) bool {
			return slices.ContainsFunc(s.Endpoints, func(e discoveryv1.Endpoint) bool {
				return e.TargetRef.Name == asked && e.TargetRef.Namespace != "other"
			})
		})
		if got := set.SlicesListing(Pod.Ref("a", asked)); !equal(got, want) || set.SlicesListing(Pod.Ref("other", asked)) != nil {
			t.Fatalf("step %d, pod %s: got %v, want %v", step, asked, got, want)
		}
	}
}
