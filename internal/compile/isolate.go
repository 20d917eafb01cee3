package compile

import (
	"cmp"
	"slices"
	"sort"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// Each search for the object that causes a panic takes some twenty compiles.
const (
	maxSearches            = 64
	maxSearchesInNamespace = 8
)

// Isolated is [Compile] for a process that must outlive a bug. An object that makes
// it panic gets a finding and is replaced by a placeholder, which keeps its hosts and
// ports but serves nothing. If that does not help, the result has only Findings.
func Isolated(set *objects.Set, opts Options) *Result {
	return isolate(set, func(set *objects.Set) *Result { return Compile(set, opts) })
}

func isolate(set *objects.Set, compile func(*objects.Set) *Result) (result *Result) {
	if !panics.Compile.Catch(func() { result = compile(set) }) {
		return result
	}
	result = nil
	s := search{compile: compile, culprits: map[finding.Ref]*culprit{}}
	if panics.Compile.Catch(func() { result = s.run(set) }) || result == nil {
		return &Result{Findings: []finding.Finding{panics.Finding(s.last, "no change to the routes takes effect")}}
	}
	return result
}

// A search finds the objects that make compile panic. It depends on nothing but
// the objects, so every replica blames the same ones.
type search struct {
	compile func(*objects.Set) *Result
	// changes has each object after those that it may refer to, and else by age: of
	// two that panic only together, the one that refers or the newer is blamed.
	changes  []objects.Change
	culprits map[finding.Ref]*culprit
	last     finding.Place // of the last that was blamed
}

// A culprit is an object that is not served.
type culprit struct {
	objects.Change
	// placeholders are those that have yet to be tried. A nil one leaves the object out.
	placeholders []objects.Object
	effect       string
}

func (s *search) run(set *objects.Set) (result *Result) {
	s.changes = slices.DeleteFunc(set.Changes(), func(c objects.Change) bool { return objects.OfPods(c.Ref.Kind) })
	slices.SortFunc(s.changes, func(a, b objects.Change) int {
		return cmp.Or(cmp.Compare(dependence(a.Ref), dependence(b.Ref)), objects.ByAge(a.Object, b.Object), cmp.Compare(a.Ref.Kind, b.Ref.Kind))
	})
	fails := func(first int) bool {
		trial := new(objects.Set)
		for _, c := range s.changes[:first] {
			trial.Apply(c)
		}
		return panics.Raises(func() { result = s.compile(trial) })
	}
	if fails(0) {
		return nil
	}
	searches := map[string]int{}
	for total := 0; fails(len(s.changes)); total++ {
		i := sort.Search(len(s.changes)-1, func(i int) bool { return fails(i + 1) })
		blamed := s.changes[i].Ref
		s.last = set.Place(blamed, "")
		if total == maxSearches || !s.replace(i, "this object is not served") {
			return nil
		}
		if searches[blamed.Namespace]++; searches[blamed.Namespace] < maxSearchesInNamespace {
			continue
		}
		// One namespace must not use up the searches of all.
		for j, c := range s.changes {
			if j > i && c.Ref.Namespace == blamed.Namespace && c.Ref.Kind == blamed.Kind {
				s.replace(j, "this object is not served: too many others of its namespace have the bug")
			}
		}
	}
	s.closeCulprits(set, result)
	s.keepSecrets(result)
	result.isolated = true
	return result
}

// keepSecrets keeps in use those that are loaded. A placeholder may not name the one that
// its object panics on: the source would drop it, and the object ask for it again, without end.
func (s *search) keepSecrets(result *Result) {
	for _, c := range s.changes {
		if c.Ref.Kind == string(objects.Secret) || c.Ref.Kind == string(objects.ConfigMap) {
			result.Secrets = append(result.Secrets, c.Ref)
		}
	}
	slices.SortFunc(result.Secrets, finding.Ref.Compare)
	result.Secrets = slices.Compact(result.Secrets)
}

// replace puts an object's next placeholder in its place, and reports whether there was one.
func (s *search) replace(i int, effect string) bool {
	c := s.culprits[s.changes[i].Ref]
	if c == nil {
		c = &culprit{Change: s.changes[i], placeholders: placeholders(s.changes[i]), effect: effect}
		s.culprits[c.Ref] = c
	}
	if len(c.placeholders) == 0 {
		return false
	}
	s.changes[i].Object, c.placeholders = c.placeholders[0], c.placeholders[1:]
	return true
}

// dependence ranks an object above the kinds that it may refer to.
func dependence(ref finding.Ref) int {
	switch ref.Kind {
	case string(objects.Ingress), string(objects.HTTPRoute), string(objects.GRPCRoute), string(objects.TLSRoute), string(objects.TCPRoute), string(objects.UDPRoute):
		return 5
	case string(objects.BackendTLSPolicy), string(objects.BackendLBPolicy), string(objects.BackendTrafficPolicy), string(objects.ListenerSet):
		return 4
	case string(objects.Gateway):
		return 3
	case string(objects.Service):
		return 2
	}
	return min(len(ref.Namespace), 1)
}

// IsolatedPods is [endpoints.Pods] for a Service and [endpoints.PodPool] for a Pod. After a panic the pool is
// empty: that moves no session, where a part of its pods would, and keeps no stale address.
func IsolatedPods(set *objects.Set, ref finding.Ref) (pods []affinity.Pod, findings []finding.Finding) {
	defer panics.Compile.Recover(func() {
		findings = []finding.Finding{panics.Finding(set.Place(ref, ""), "its pool has no pods")}
	})
	if ref.Kind == string(objects.Pod) {
		return endpoints.PodPool(set, ref)
	}
	return endpoints.Pods(set, ref.Namespace, ref.Name)
}
