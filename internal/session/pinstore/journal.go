package pinstore

import "limpet.dev/limpet/internal/session/journal"

// Journal returns the part of the store that keeps the journal. Its failures are the
// journal's alone: they never make requests do without the store.
func (s *Store) Journal() journal.Store {
	switch b := s.backend.(type) {
	case *valkeyStore:
		return &valkeyJournal{store: s}
	case *fileStore:
		return fileJournal{b}
	default:
		return nil
	}
}
