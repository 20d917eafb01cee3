package objects

import (
	discoveryv1 "k8s.io/api/discovery/v1"

	"limpet.dev/limpet/internal/model/finding"
)

// A Set is the objects at one moment. The zero value is empty. It is not safe
// for concurrent use.
type Set struct {
	byKind    map[string]entries
	byService sliceIndex
	byPod     sliceIndex // nil until it is asked for: only Pod backends need it
	reads     *Reads     // nil unless the set is a view
	// only has, for some kinds, the objects that a view lists.
	only map[string]entries
}

// entries are the objects of one kind.
type entries map[name]entry

type name struct{ namespace, name string }

func nameOf(ref finding.Ref) name { return name{ref.Namespace, ref.Name} }

func (n name) ref(kind string) finding.Ref {
	return finding.Ref{Kind: kind, Namespace: n.namespace, Name: n.name}
}

type entry struct {
	object Object
	packed *[]byte // in place of object
	origin *Origin // nil in a cluster
}

// maxPacked is the most endpoints of a slice that is kept in protobuf, at a sixth of the size, and
// decoded each time that it is read. A large pool's slices are fuller, and are read at each of its changes.
const maxPacked = 50

func entryOf(c Change) (e entry) {
	if c.Origin != (Origin{}) {
		e.origin = new(c.Origin)
	}
	if slice, ok := c.Object.(*discoveryv1.EndpointSlice); ok && e.origin == nil && len(slice.Endpoints) <= maxPacked {
		if data, err := slice.Marshal(); err == nil {
			e.packed = &data
			return e
		}
	}
	e.object = c.Object
	return e
}

func (e entry) unpack() Object {
	if e.packed == nil {
		return e.object
	}
	slice := new(discoveryv1.EndpointSlice)
	_ = slice.Unmarshal(*e.packed) // Marshal wrote it
	return slice
}

func (e entry) change(ref finding.Ref) Change {
	c := Change{Object: e.unpack()}
	if c.Object != nil {
		c.Ref = ref
	}
	if e.origin != nil {
		c.Origin = *e.origin
	}
	return c
}

// Apply makes one change, and returns the object that was there, or nil.
func (s *Set) Apply(c Change) Object {
	if s.byKind == nil {
		s.byKind, s.byService = map[string]entries{}, sliceIndex{}
	}
	kind, name := s.byKind[c.Ref.Kind], nameOf(c.Ref)
	if kind == nil {
		kind = entries{}
		s.byKind[c.Ref.Kind] = kind
	}
	old := kind[name].unpack()
	if slice, ok := old.(*discoveryv1.EndpointSlice); ok {
		s.index(slice, sliceIndex.remove)
	}
	if c.Object == nil {
		delete(kind, name)
		return old
	}
	kind[name] = entryOf(c)
	if slice, ok := c.Object.(*discoveryv1.EndpointSlice); ok {
		s.index(slice, sliceIndex.add)
	}
	return old
}

func (s *Set) read(ref finding.Ref) entry {
	if s.reads != nil && !s.reads.kinds[ref.Kind] {
		s.reads.refs[ref] = true
	}
	return s.byKind[ref.Kind][nameOf(ref)]
}

// Lookup returns the change that put an object in the set, or the zero one.
func (s *Set) Lookup(ref finding.Ref) Change { return s.read(ref).change(ref) }

// Place returns the place of a field of an object, for a finding.
func (s *Set) Place(ref finding.Ref, field string) finding.Place {
	place := finding.Place{Object: ref, Field: field}
	if origin := s.read(ref).origin; origin != nil {
		place.File, place.Line = origin.File, origin.LineOf(field)
	}
	return place
}
