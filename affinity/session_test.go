package affinity_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
)

func TestASessionLingersOnlyAfterItsFirstConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, r := newPool(ready(1), affinity.Options{}), affinity.Request{Key: key(1), Linger: affinity.DefaultLinger}
		m := pool.must(t, r).Member
		after := func(d time.Duration, want int, when string) {
			t.Helper()
			time.Sleep(d)
			if pool.Sweep(); pool.sessions() != want {
				t.Fatalf("%s: %d sessions", when, pool.sessions())
			}
		}
		after(time.Hour, 1, "before anybody has joined")
		first, second := pool.Hold(r, m, func() {}), pool.Hold(r, m, func() {})
		first.Release()
		after(time.Minute, 1, "with one connection left")
		second.Release()
		after(r.Linger, 1, "while a client may return")
		pool.must(t, r)
		after(r.Linger, 1, "after a plain request")
		after(time.Second, 0, "after that")
	})
}

func TestAMoveWaitsForItsOwnOldConnections(t *testing.T) {
	for closes, want := range map[time.Duration]time.Duration{2 * time.Second: 2 * time.Second, time.Minute: 6 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			pool := newPool(ready(1), affinity.Options{})
			r, other := affinity.Request{Key: key(1), CloseFirst: true}, affinity.Request{Key: key(2), CloseFirst: true}
			pool.must(t, other)
			var hold *affinity.Hold
			hold = pool.Hold(r, pool.must(t, r).Member, func() { time.AfterFunc(closes, hold.Release) })
			pool.Update(ready(2)[1:])
			if _, err := pool.TryPick(r); !errors.Is(err, affinity.ErrWouldBlock) || len(pool.moves) > 0 {
				t.Fatal(err, pool.moves)
			}
			started := time.Now()
			for range 3 {
				go func() {
					_, err := pool.Pick(t.Context(), r)
					if took := time.Since(started); err != nil || took < want || took > want+time.Second/5 {
						t.Errorf("%v after %s, want %s", err, took, want)
					}
				}()
			}
			synctest.Wait()
			pool.must(t, other)
			time.Sleep(2 * time.Minute)
			pool.must(t, r)
		})
	}
}

func TestAnOpeningRequestHoldsItsPlaceUntilItEnds(t *testing.T) {
	pool := newPool(ready(2), affinity.Options{})
	pool.SetBalance(affinity.Balance{MaxSessions: 1})
	first, second := affinity.Request{Key: key(1), Mode: affinity.Opening}, affinity.Request{Key: key(2), Mode: affinity.Opening}
	first.Failed = append(first.Failed, pool.must(t, first).Member)
	if m := pool.must(t, first).Member; m == first.Failed[0] || pool.must(t, second).Member == m {
		t.Fatal("the place did not follow the request to its second pod")
	}
	third := affinity.Request{Key: key(3), Mode: affinity.Opening}
	if _, err := pool.TryPick(third); !errors.Is(err, affinity.ErrFull) {
		t.Fatal(err)
	}
	pool.Finish(first)
	pool.must(t, third)
}

func TestTheEpochRisesOnceAfterAPodWasNotReady(t *testing.T) {
	for _, mode := range []affinity.Mode{affinity.Pinned, affinity.Carried} {
		synctest.Test(t, func(t *testing.T) {
			pool, r := newPool(ready(1), affinity.Options{}), affinity.Request{Key: key(1), Mode: mode}
			pool.SetEpochs(true)
			first := pool.must(t, r)
			r.Ticket = first.Ticket
			for _, state := range []affinity.State{affinity.NotReady, affinity.Ready} {
				time.Sleep(time.Second)
				pool.Update(except(1, podName(0), state))
			}
			second, third := pool.must(t, r), pool.must(t, r)
			if first.State != affinity.SessionNew || second.State != affinity.SessionHeld || second.Epoch <= first.Epoch || third != second || len(pool.moves) > 0 {
				t.Errorf("got %+v, %+v and %+v, with the moves %v", first, second, third, pool.moves)
			}
		})
	}
}

func TestTheEpochRisesWhenAGuessGivesWay(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, _ func() string) {
		pool.SetEpochs(true)
		store.answer = away
		guess, _ := pool.Pick(t.Context(), affinity.Request{Key: key(1)})
		time.Sleep(time.Second)
		pool.Update(ready(2))
		store.answer = accept
		pool.Observe(pinTo(1, time.Now().Add(-time.Minute)))
		if c, err := pool.Pick(t.Context(), affinity.Request{Key: key(1)}); err != nil || c.Member.Name() != podName(1) || c.Epoch <= guess.Epoch {
			t.Errorf("got %+v, %v after %+v", c, err, guess)
		}
	})
}

func TestAnEndInAnOutageReachesThePeersAndThenTheStore(t *testing.T) {
	all := &cutOff{scriptedStore: scriptedStore{answer: away}}
	for range 2 {
		all.pools = append(all.pools, newPool(ready(1), affinity.Options{Store: all, Peers: all}))
	}
	a, b, r := all.pools[0], all.pools[1], affinity.Request{Key: key(1)}
	if _, err := a.Pick(t.Context(), r); err != nil || b.sessions() != 1 {
		t.Fatal(err, b.sessions())
	}
	stale, _ := b.Lookup(r.Key)
	a.End(t.Context(), r, nil)
	b.Offer(stale)
	if b.Observe(stale); a.sessions()+b.sessions() != 0 {
		t.Fatal("the session is still counted")
	}
	all.answer = accept
	if err := b.Flush(t.Context()); err != nil || len(all.writes) > 0 || !slices.Contains(all.deleted, r.Key) {
		t.Errorf("wrote %v and deleted %v: %v", all.writes, all.deleted, err)
	}
}

func TestAValueKeepsThePinThatAnEarlierReleaseLearned(t *testing.T) {
	pool, old, fresh := newPool(ready(1), affinity.Options{}), []byte("old"), []byte("fresh")
	pool.Learn(t.Context(), affinity.LearnedKey(old), pool.Members()[0], 0)
	for _, learned := range []bool{false, true} {
		if pool.KeyOf(old, learned) != affinity.LearnedKey(old) || pool.KeyOf(fresh, learned) != affinity.ValueKey(fresh) {
			t.Errorf("learned %t: the wrong key", learned)
		}
	}
}

func TestAPinnedPickWithEverythingOnAllocatesNothing(t *testing.T) {
	pool, value := newFleet(1, ready(3)).replicas[0], []byte("room")
	pool.SetEpochs(true)
	pool.SetBalance(affinity.Balance{MaxSessions: 5})
	pick := func() {
		r := affinity.Request{Key: pool.KeyOf(value, false), Linger: affinity.DefaultLinger, CloseFirst: true}
		if _, err := pool.Pick(t.Context(), r); err != nil {
			t.Fatal(err)
		}
	}
	pick()
	if n := testing.AllocsPerRun(100, pick); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestAValueThatAnEarlierReleasePinnedTwiceMovesNeitherSession(t *testing.T) {
	pool, value := newPool(ready(2), affinity.Options{}), []byte("7")
	pool.Learn(t.Context(), affinity.LearnedKey(value), pool.Members()[0], 0)
	pool.Learn(t.Context(), affinity.ValueKey(value), pool.Members()[1], 0)
	if pool.KeyOf(value, true) != affinity.LearnedKey(value) || pool.KeyOf(value, false) != affinity.ValueKey(value) {
		t.Error("one of them has the other's key")
	}
}
