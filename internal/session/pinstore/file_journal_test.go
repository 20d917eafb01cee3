package pinstore

import (
	"path/filepath"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/journal"
)

func recordMoves(r *replica, n int) {
	for i := range n {
		r.pools.Journal().Record(affinity.Move{Pool: "default/web", Key: key(i), From: "default/web-0", To: "default/web-1", Cause: affinity.CauseOperator})
	}
}

func movesAt(t *testing.T, r *replica) journal.Page {
	r.pools.Journal().Sync(t.Context())
	return r.pools.Journal().Query(journal.Filter{})
}

// journalContract needs a store whose journal is empty.
func journalContract(t *testing.T, store journal.Store) {
	t.Helper()
	read := func(after uint64) []journal.Stored {
		t.Helper()
		records, _, err := store.Read(t.Context(), after)
		if err != nil {
			t.Fatal(err)
		}
		return records
	}
	add := func(records ...[]byte) {
		t.Helper()
		if err := store.Append(t.Context(), records, journal.DefaultAge); err != nil {
			t.Fatal(err)
		}
	}
	add([]byte("b b"), []byte("a"))
	both := read(0)
	if len(both) != 2 || string(both[0].Data) != "b b" || len(read(both[0].Place)) != 1 || len(read(both[1].Place)) != 0 {
		t.Fatalf("read %v", both)
	}
	if err := store.Remove(t.Context(), []uint64{both[1].Place, both[1].Place + 1}); err != nil {
		t.Fatal(err)
	}
	add([]byte("c"))
	if after := read(both[1].Place); len(after) != 1 || string(after[0].Data) != "c" || len(read(0)) != 2 {
		t.Fatalf("after the last record was removed and another added, read %v of %v", after, read(0))
	}
}

func TestTheFileKeepsTheJournalsContract(t *testing.T) {
	journalContract(t, start(t, "file:"+filepath.Join(t.TempDir(), "pins.db")).Journal())
}

func TestTheJournalOutlivesItsProcessInAFile(t *testing.T) {
	spec := "file:" + filepath.Join(t.TempDir(), "pins.db")
	r := start(t, spec)
	recordMoves(r, 10_000)
	movesAt(t, r)
	r.stop()
	if page := movesAt(t, start(t, spec)); page.Total != 10_000 || page.Shared {
		t.Errorf("after a restart there are %d moves; shared: %t", page.Total, page.Shared)
	}
}
