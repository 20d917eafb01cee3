package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
)

func TestAStormLeavesOtherPoolsTheirHistoryAndIsCounted(t *testing.T) {
	j := New(Options{Size: 1000})
	recordMoves(j, "x/quiet", 300)
	j.take()
	recordMoves(j, "x/storm", 3*maxQueued)
	recordMoves(j, "x/quiet", 5) // behind a full queue
	quiet, storm := j.Query(Filter{Pool: "x/quiet"}), j.Query(Filter{Pool: "x/storm"})
	if quiet.Total != 305 || quiet.Omitted != 0 {
		t.Errorf("the quiet pool has %d moves and lacks %d", quiet.Total, quiet.Omitted)
	}
	if storm.Total > 695 || storm.Total < 600 || storm.Total+storm.Omitted != 3*maxQueued {
		t.Errorf("the storm has %d moves and lacks %d", storm.Total, storm.Omitted)
	}
}

func TestEveryMoveIsKeptOrCountedAtEveryReplica(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			random, store, made := rand.New(rand.NewPCG(seed, 0)), &fakeStore{}, map[string]int{}
			start := func() *Journal { return New(Options{Size: 200, Store: store}) }
			all := []*Journal{start(), start(), start()}
			for range 150 {
				time.Sleep(time.Duration(random.IntN(120_000)) * time.Millisecond)
				switch at, action := random.IntN(len(all)), random.IntN(20); {
				case action < 8:
					pool, n := fmt.Sprint("x/", random.IntN(4)), 1+random.IntN(40)
					recordMoves(all[at], pool, n)
					made[pool] += n
					all[at].take()
				case action < 16:
					all[at].Sync(t.Context())
				case action == 16:
					store.empty()
				case action == 17:
					store.err = errors.New("away")
				case action == 18:
					store.err = nil
				case store.err == nil:
					all[at].Sync(t.Context())
					all[at] = start()
					all[at].Sync(t.Context())
				}
			}
			store.err = nil
			syncAll(t, all...)
			before := store.last
			all = append(all, start())
			syncAll(t, all...)
			if store.last != before {
				t.Errorf("seed %d: replicas go on writing", seed)
			}
			stored := 0
			for _, s := range store.records {
				r, _, _ := decode(s.Data)
				stored += len(r.Moves)
			}
			if stored > 200 || stored < 100 {
				t.Errorf("seed %d: the store has %d moves", seed, stored)
			}
			for i, j := range all {
				for pool, n := range made {
					if page := j.Query(Filter{Pool: pool}); page.Total+page.Omitted != n {
						t.Errorf("seed %d: replica %d has %d and lacks %d of the %d moves in %s", seed, i, page.Total, page.Omitted, n, pool)
					}
				}
			}
		})
	}
}

func TestOldMovesLeaveMemoryAndTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &fakeStore{}
		r := newReplica(t, store)
		r.update(ready("a"))
		r.update()
		recordMoves(r.Journal, "x/web", 10)
		time.Sleep(DefaultAge - time.Minute)
		r.expire(time.Now())
		if r.pass(time.Second); r.Query(Filter{}).Total != 10 || len(r.Losses("")) != 1 {
			t.Fatal("the moves or the loss went early")
		}
		time.Sleep(2 * time.Minute)
		if page := r.Query(Filter{}); page.Total+page.Omitted != 0 || len(r.Losses("")) != 0 {
			t.Errorf("past their age: %+v, %+v", page, r.Losses(""))
		}
		time.Sleep(time.Hour)
		r.expire(time.Now())
		if r.pass(0); len(r.pools)+len(store.records) != 0 {
			t.Errorf("%d pools and %d records are left", len(r.pools), len(store.records))
		}
	})
}

func TestPagesOfSeveralReplicasHaveEachMoveOnce(t *testing.T) {
	for _, store := range []Store{nil, &fakeStore{}} {
		synctest.Test(t, func(t *testing.T) {
			a, b := New(Options{Replica: "a", Store: store}), New(Options{Replica: "B", Store: store})
			for _, j := range []*Journal{a, b, a} {
				recordMoves(j, "x/web", 25)
				time.Sleep(time.Second)
			}
			syncAll(t, a, b)
			var all []Entry
			for f := (Filter{Limit: 7}); ; {
				page := Merge(f, a.Query(f), b.Query(f))
				if all, f.After = append(all, page.Entries...), page.Next; page.Total != 75 || page.Causes[Operator] != 75 {
					t.Fatalf("a page counts %d moves, as %v", page.Total, page.Causes)
				}
				if again, err := ParseCursor(page.Next.String()); err != nil || again != page.Next {
					t.Fatalf("the cursor %s reads as %s, %v", page.Next, again, err)
				}
				if page.Next == (Cursor{}) {
					break
				}
			}
			if len(all) != 75 || len(slices.Compact(slices.Clone(all))) != 75 || !slices.IsSortedFunc(all, newestFirst) {
				t.Errorf("the pages have %d moves, repeat some, or are out of order", len(all))
			}
			for f, want := range map[Filter]int{
				{Pool: "x/other"}: 0, {Pod: "b"}: 75, {Pod: "x/a"}: 75, {Pod: "y/a"}: 0, {Key: key(3)}: 3, {Cause: Crash}: 0,
				{Text: "BY HAND"}: 75, {Text: key(3).String()[4:20]}: 3, {Since: all[0].Time}: 25, {Until: all[0].Time}: 50, {Limit: -1}: 75,
			} {
				if got := Merge(f, a.Query(f), b.Query(f)).Total; got != want {
					t.Errorf("%+v selects %d, want %d", f, got, want)
				}
			}
		})
	}
}

func golden(t testing.TB) [][]byte {
	text, err := os.ReadFile("testdata/format-1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Split(bytes.TrimSpace(text), []byte("\n"))
}

// The file is what users have stored: never change it.
func TestRecordsOfFormat1AreReadAndWrittenAlike(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // its clock starts on the day of the records
		time.Sleep(time.Minute)
		store, newer := &fakeStore{}, []byte(`{"format":2,"pool":"default/web","made":1}`)
		_ = store.Append(t.Context(), append(golden(t), newer, []byte("damaged")), 0)
		j := New(Options{Store: store})
		syncAll(t, j)
		room, _ := affinity.ParseKey("00112233445566778899aabbccddeeff")
		want := Entry{
			Time: time.UnixMicro(946684801000000), Pool: "default/web", Key: room, From: "default/web-0", To: "default/web-1",
			Replica: "limpet-0", Cause: OutOfMemory, Detail: "container app was OOMKilled", Trigger: affinity.CauseUnreachable,
		}
		if page := j.Query(Filter{}); page.Total != 2 || page.Omitted != 3 || page.Entries[1] != want || page.Entries[0].Cause != Operator {
			t.Errorf("read %+v", page)
		}
		if losses := j.Losses(""); len(losses) != 1 || losses[0].Sessions != 4 || len(store.records) != 5 {
			t.Errorf("read the losses %+v, and left %d records", losses, len(store.records))
		}
		store.empty()
		syncAll(t, j)
		for i, want := range golden(t) {
			if !bytes.Equal(store.records[i].Data, want) {
				t.Errorf("wrote %s, want %s", store.records[i].Data, want)
			}
		}
	})
}

func FuzzRecord(f *testing.F) {
	for _, data := range golden(f) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, b, err := decode(data)
		if err != nil {
			return
		}
		if b != nil {
			if _, again, err := decode(b.record(r.Pool).encode()); err != nil || !reflect.DeepEqual(again, b) {
				t.Fatalf("%+v reads back as %+v, %v", b, again, err)
			}
		}
		j := New(Options{Size: 1, Store: &fakeStore{records: []Stored{{1, data}}, last: 1}})
		syncAll(t, j)
		if j.expire(time.Now()); j.Query(Filter{}).Total > 1 {
			t.Fatal("the journal is over its size")
		}
	})
}

func FuzzCursor(f *testing.F) {
	f.Add(Cursor{1, key(1)}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := ParseCursor(text); err == nil {
			if again, err := ParseCursor(c.String()); err != nil || again != c {
				t.Fatalf("%q reads back as %v, %v", text, again, err)
			}
		}
	})
}

func TestEveryCauseIsExplainedAndDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../docs/journal.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range Causes {
		if parsed, err := ParseCause(string(c)); parsed != c || err != nil || explanations[c] == "" || !bytes.Contains(page, []byte("| `"+c+"` |")) {
			t.Errorf("%s needs an explanation, and a row in docs/journal.md", c)
		}
	}
}

// A stuckStore answers no write until it is released.
type stuckStore struct {
	fakeStore
	release chan struct{}
}

func (s *stuckStore) Append(ctx context.Context, records [][]byte, keep time.Duration) error {
	<-s.release
	return s.fakeStore.Append(ctx, records, keep)
}

func TestAStoreThatHangsDelaysNoMoveOrQueryAndGetsAllAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &stuckStore{release: make(chan struct{})}
		j := New(Options{Store: store})
		ctx, stop := context.WithCancel(t.Context())
		var running, requests sync.WaitGroup
		running.Go(func() { j.Run(ctx) })
		for range 4 {
			requests.Go(func() {
				for range 10 {
					recordMoves(j, "x/web", 10)
					time.Sleep(syncEvery)
					j.Query(Filter{})
				}
			})
		}
		requests.Wait()
		close(store.release)
		synctest.Wait()
		recordMoves(j, "x/web", 1)
		stop()
		running.Wait()
		next := New(Options{Store: store})
		if next.Sync(t.Context()); next.Query(Filter{}).Total != 401 {
			t.Errorf("the store has %d moves", next.Query(Filter{}).Total)
		}
	})
}
