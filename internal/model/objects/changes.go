package objects

// Changes returns what would make an empty set equal to s, in no order.
func (s *Set) Changes() (all []Change) {
	if s.reads != nil {
		s.reads.everything = true
	}
	for _, kind := range s.byKind {
		for _, c := range kind {
			all = append(all, c)
		}
	}
	return all
}
