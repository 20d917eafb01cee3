package objects

// Changes returns what would make an empty set equal to s, in no order.
func (s *Set) Changes() (all []Change) {
	if s.reads != nil {
		s.reads.everything = true
	}
	for kind, entries := range s.byKind {
		for name, e := range entries {
			all = append(all, e.change(name.ref(kind)))
		}
	}
	return all
}
