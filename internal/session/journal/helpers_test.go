package journal

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
)

// A fakeStore gives two records at a time. pinstore tests the real ones.
type fakeStore struct {
	records    []Stored
	last       uint64
	generation string
	err        error
}

func (*fakeStore) Shared() bool { return true }

func (s *fakeStore) Append(_ context.Context, records [][]byte, _ time.Duration) error {
	for _, data := range records {
		if s.err == nil && !slices.ContainsFunc(s.records, func(r Stored) bool { return bytes.Equal(r.Data, data) }) {
			s.last++
			s.records = append(s.records, Stored{s.last, data})
		}
	}
	return s.err
}

func (s *fakeStore) Read(_ context.Context, after uint64) (records []Stored, _ string, _ error) {
	for _, r := range s.records {
		if r.Place > after && len(records) < 2 {
			records = append(records, r)
		}
	}
	return records, s.generation, s.err
}

func (s *fakeStore) Remove(_ context.Context, places []uint64) error {
	if s.err == nil {
		s.records = slices.DeleteFunc(s.records, func(r Stored) bool { return slices.Contains(places, r.Place) })
	}
	return s.err
}

func (s *fakeStore) empty() { s.records, s.generation = nil, s.generation+"+" }

func key(i int) affinity.Key { return affinity.ValueKey(fmt.Append(nil, i)) }

func recordMoves(j *Journal, pool string, n int) {
	for i := range n {
		j.Record(affinity.Move{Pool: pool, Key: key(i), From: "x/a", FromID: affinity.IDOf("x/a"), To: "x/b", Cause: affinity.CauseOperator})
	}
}

func syncAll(t *testing.T, journals ...*Journal) {
	for range 3 {
		for _, j := range journals {
			j.Sync(t.Context())
		}
	}
}

// A replica is a journal, its one pool, and what Kubernetes says of pods by their UIDs.
type replica struct {
	*Journal
	t        *testing.T
	pool     *affinity.Pool
	evidence map[string]Evidence
	told     []Loss
}

func newReplica(t *testing.T, store Store) *replica {
	r := &replica{t: t, evidence: map[string]Evidence{}}
	r.Journal = New(Options{
		Store: store, OnLoss: func(l Loss) { r.told = append(r.told, l) },
		Member: func(_ string, id affinity.PodID) *affinity.Member { return r.pool.Member(id) },
		Explain: func(_ context.Context, uid string, _ time.Time) (Evidence, bool) {
			e, ok := r.evidence[uid]
			return e, ok
		},
	})
	r.pool = affinity.NewPool("x/web", affinity.Options{OnMove: r.Record})
	r.pool.Remember(new(affinity.Expiries))
	return r
}

func pod(name string, state affinity.State) affinity.Pod {
	return affinity.Pod{Name: "x/" + name, UID: name, State: state}
}

func ready(name string) affinity.Pod { return pod(name, affinity.Ready) }

func (r *replica) update(pods ...affinity.Pod) {
	after := r.Before(r.pool, true)
	r.pool.Update(pods)
	after()
	r.pass(0)
}

// pass lets time pass in a synctest bubble, with the work that Run would do.
func (r *replica) pass(d time.Duration) {
	for end := time.Now().Add(d); ; time.Sleep(takeEvery) {
		r.Sync(r.t.Context())
		if r.settle(r.t.Context(), time.Now()); !time.Now().Before(end) {
			return
		}
	}
}

func (r *replica) pick(request affinity.Request) affinity.Choice {
	r.t.Helper()
	choice, err := r.pool.Pick(r.t.Context(), request)
	if err != nil {
		r.t.Fatal(err)
	}
	return choice
}

func (r *replica) expect(i int, cause Cause, from string) {
	r.t.Helper()
	if got := r.Query(Filter{Key: key(i)}).Entries; len(got) != 1 || got[0].Cause != cause || got[0].From != from {
		r.t.Errorf("key %d has the moves %+v, want one from %q with the cause %s", i, got, from, cause)
	}
}
