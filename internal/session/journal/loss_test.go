package journal

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
)

// onA returns a replica with keys 0 to 2 on the pod a, which has since got the neighbour b.
func onA(t *testing.T, store Store) *replica {
	r := newReplica(t, store)
	r.update(ready("a"))
	for i := range 3 {
		r.pick(affinity.Request{Key: key(i)})
	}
	r.update(ready("a"), ready("b"))
	return r
}

func (r *replica) refused(i int) {
	r.pick(affinity.Request{Key: key(i), Failed: []*affinity.Member{r.pool.Member(affinity.IDOf("x/a"))}})
}

func TestARefusalIsPutDownToTheCrashThatKubernetesReportsLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := onA(t, nil)
		r.refused(0)
		r.pass(time.Minute)
		r.refused(1)
		r.pass(time.Second)
		r.expect(1, Refused, "x/a")
		r.evidence["a"] = Evidence{Cause: OutOfMemory, Episode: "1"}
		r.update(pod("a", affinity.NotReady), ready("b"))
		r.pass(time.Minute)
		r.expect(0, Refused, "x/a")
		r.expect(1, OutOfMemory, "x/a")
		if len(r.told) != 1 || r.told[0].Sessions != 2 || r.told[0].Cause != OutOfMemory {
			t.Errorf("told %+v", r.told)
		}
		r.update(ready("a"), ready("b"))
		r.pass(time.Second)
		r.refused(2)
		r.expect(2, Refused, "x/a")
	})
}

func TestACookieThatReturnsDaysLaterToAnotherReplicaHasItsPodAndCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &fakeStore{}
		first, second := onA(t, store), onA(t, store)
		first.evidence["a"] = Evidence{Cause: Rollout, Episode: "1"}
		second.update(ready("b"))
		time.Sleep(time.Second)
		first.update(ready("b"))
		syncAll(t, first.Journal, second.Journal)
		if len(store.records) != 1 {
			t.Errorf("one loss has %d records", len(store.records))
		}
		time.Sleep(72 * time.Hour)
		later := newReplica(t, store)
		later.update(ready("b"))
		for range 2 {
			later.pick(affinity.Request{Mode: affinity.Carried, Key: key(9), Ticket: affinity.Ticket{Pod: affinity.IDOf("x/a"), Placed: 2}})
		}
		later.expect(9, Rollout, "x/a")
	})
}

func TestACookieThatEndsWithItsPodIsShownOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &fakeStore{}
		a, b := onA(t, store), onA(t, store)
		for _, r := range []*replica{a, b, a} {
			r.update(ready("b"))
			time.Sleep(time.Minute)
			request := affinity.Request{Mode: affinity.Carried, OnFailure: affinity.FailOnFailure, Key: key(9), Ticket: affinity.Ticket{Pod: affinity.IDOf("x/a"), Placed: 2}}
			if _, err := r.pool.Pick(t.Context(), request); !errors.Is(err, affinity.ErrLost) {
				t.Fatal(err)
			}
		}
		syncAll(t, a.Journal, b.Journal)
		b.expect(9, Unknown, "x/a")
	})
}

func TestWhatBefallsAPodLaterIsNotTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := onA(t, nil)
		r.evidence["a"] = Evidence{Cause: NotReady, Episode: "1"}
		r.update(pod("a", affinity.NotReady), ready("b"))
		r.pass(20 * time.Second)
		r.pick(affinity.Request{Key: key(0)})
		r.evidence["a"] = Evidence{Cause: Operator, Episode: "2"}
		r.update(ready("b"))
		r.pass(time.Minute)
		r.pick(affinity.Request{Key: key(1)})
		r.expect(0, NotReady, "x/a")
		r.expect(1, NotReady, "x/a")
	})
}

func TestAPodThatIsStartingDoesNotHideWhyItsNamesakeWent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := onA(t, nil)
		r.evidence["a"], r.evidence["a2"] = Evidence{Cause: Rollout, Episode: "1"}, Evidence{Cause: NotReady, Episode: "2"}
		r.update(affinity.Pod{Name: "x/a", UID: "a2"}, ready("b"))
		r.pass(time.Minute)
		r.pick(affinity.Request{Key: key(0)})
		r.pass(time.Minute)
		r.expect(0, Rollout, "x/a")
	})
}

func TestALossThatNoReplicaSawEndExplainsNothingLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &fakeStore{}
		first := onA(t, store)
		first.evidence["a"] = Evidence{Cause: Crash, Episode: "1"}
		first.update(pod("a", affinity.NotReady), ready("b"))
		first.pass(time.Minute)

		recovered := onA(t, store)
		recovered.pass(time.Second)
		recovered.refused(0)
		recovered.expect(0, Refused, "x/a")

		removed := newReplica(t, &fakeStore{records: store.records[:1:1], last: store.last})
		removed.update(ready("b"))
		removed.pool.Restore(affinity.Pin{Key: key(1), Pod: "x/a", Placed: time.UnixMicro(2), Expires: time.Now().Add(time.Hour)})
		removed.pick(affinity.Request{Key: key(1)})
		removed.expect(1, Unknown, "x/a")
	})
}

func TestOnlyALossOfSessionsIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := onA(t, nil)
		r.evidence["a"] = Evidence{Cause: NotReady, Episode: "1"}
		r.update(pod("a", affinity.NotReady), ready("b"))
		r.pass(5 * time.Second)
		r.update(ready("a"))
		if r.pass(time.Minute); len(r.told) != 0 || len(r.watching) != 0 {
			t.Fatalf("after one failed probe and the loss of an idle pod: told %+v, watching %d", r.told, len(r.watching))
		}
		r.update(pod("a", affinity.NotReady))
		if r.pass(time.Minute); len(r.told) != 1 || r.told[0].Sessions != 3 || len(r.Losses("x/web")) != 3 {
			t.Errorf("told %+v of %+v", r.told, r.Losses("x/web"))
		}
	})
}

func TestAKeyThatExpiredShowsOnlyIfItsPodChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 40
		r := newReplica(t, nil)
		r.update(ready("a"))
		for i := range keys {
			r.pick(affinity.Request{Key: key(i), Timeout: time.Minute})
		}
		r.update(ready("a"), ready("b"))
		time.Sleep(2 * time.Minute)
		r.pool.Sweep()
		moved := 0
		for i := range 2 * keys {
			if r.pick(affinity.Request{Key: key(i)}).Member.Name() == "x/b" && i < keys {
				moved++
				r.expect(i, Expired, "x/a")
			}
		}
		if total := r.Query(Filter{}).Total; total != moved || moved == 0 || moved == keys {
			t.Errorf("the journal has %d moves, and %d keys changed pods", total, moved)
		}
		if err := r.pool.DropPin(t.Context(), key(keys)); err != nil || r.Query(Filter{Key: key(keys), Cause: Operator}).Total != 1 {
			t.Errorf("a dropped pin is not shown: %v", err)
		}
	})
}
