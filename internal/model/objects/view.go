package objects

import (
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
	maps.DeleteFunc(view.byKind, func(kind string, _ map[finding.Ref]Change) bool { return OfPods(kind) })
	return view, view.reads
}

// Reads are the objects that were looked for in a view, whether they were there or not.
type Reads struct {
	everything bool
	kinds      map[string]bool
	refs       map[finding.Ref]bool
}

// Has reports whether a change to the object could have changed what the reader saw.
func (r *Reads) Has(ref finding.Ref) bool { return r.everything || r.kinds[ref.Kind] || r.refs[ref] }
