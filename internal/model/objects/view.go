package objects

import (
	"iter"
	"maps"

	"limpet.dev/limpet/internal/model/finding"
)

// OfPods reports whether objects of a kind make up the pools. No route depends on them.
func OfPods(kind string) bool {
	return kind == string(EndpointSlice) || kind == string(Pod) || kind == string(Node)
}

// WithoutPods returns a view of the kinds that are not [OfPods], and the record of what is read
// through it. One other goroutine may read it for as long as s takes only changes that are.
func (s *Set) WithoutPods() (*Set, *Reads) {
	view := &Set{byKind: maps.Clone(s.byKind), reads: &Reads{kinds: map[string]bool{}, refs: map[finding.Ref]bool{}}}
	maps.DeleteFunc(view.byKind, func(kind string, _ entries) bool { return OfPods(kind) })
	return view, view.reads
}

// Only returns a view in which [Kind.All] gives, of those kinds, only the named objects.
// The others can still be looked up.
func (s *Set) Only(kinds []string, named iter.Seq[finding.Ref]) *Set {
	view := &Set{byKind: s.byKind, reads: s.reads, only: make(map[string]entries, len(kinds))}
	for _, kind := range kinds {
		view.only[kind] = entries{}
	}
	for ref := range named {
		if e, exists := s.byKind[ref.Kind][nameOf(ref)]; exists && view.only[ref.Kind] != nil {
			view.only[ref.Kind][nameOf(ref)] = e
		}
	}
	return view
}

// Refs yields the objects of a kind, in no order. That is all of them, even after [Set.Only].
func (s *Set) Refs(kind string) iter.Seq[finding.Ref] {
	return func(yield func(finding.Ref) bool) {
		for name := range s.byKind[kind] {
			if !yield(name.ref(kind)) {
				return
			}
		}
	}
}

// Names returns those of [Set.Refs], by namespace.
func (k Kind[T]) Names(s *Set) map[string][]string {
	names := map[string][]string{}
	for ref := range s.Refs(string(k)) {
		names[ref.Namespace] = append(names[ref.Namespace], ref.Name)
	}
	return names
}

// Reads are the objects that were looked for in a view, whether they were there or not.
type Reads struct {
	everything bool
	kinds      map[string]bool
	refs       map[finding.Ref]bool
}

// Add adds what another view's reader has looked for.
func (r *Reads) Add(more *Reads) {
	r.everything = r.everything || more.everything
	maps.Copy(r.kinds, more.kinds)
	maps.Copy(r.refs, more.refs)
}

// Len returns how many objects were looked for by name.
func (r *Reads) Len() int { return len(r.refs) }

// Has reports whether a change to the object could have changed what the reader saw.
func (r *Reads) Has(ref finding.Ref) bool { return r.everything || r.kinds[ref.Kind] || r.refs[ref] }
