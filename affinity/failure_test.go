package affinity_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
)

// A blip is a session on one of three pods, which accept connections until the test says otherwise.
type blip struct {
	*watched
	t       *testing.T
	request affinity.Request
	home    string
	refuses atomic.Bool
	probes  atomic.Int64
}

func eachBlip(t *testing.T, test func(*testing.T, *blip)) {
	for name, mode := range map[string]affinity.Mode{"pin": affinity.Pinned, "ticket": affinity.Carried} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := &blip{t: t, request: affinity.Request{Key: key(1), Mode: mode}}
				b.watched = newPool(ready(3), affinity.Options{
					Accepts: func(context.Context, *affinity.Pod) bool { b.probes.Add(1); return !b.refuses.Load() },
					Returns: func(string) bool { return false },
				})
				c := b.must(t, b.request)
				b.request.Ticket, b.home = c.Ticket, c.Member.Name()
				time.Sleep(time.Minute / 2)
				test(t, b)
			})
		})
	}
}

// expect makes a request, which must take that long and stay on its pod or not.
func (b *blip) expect(stays bool, takes time.Duration) {
	b.t.Helper()
	started := time.Now()
	c, err := b.Pick(b.t.Context(), b.request)
	if took := time.Since(started); err != nil || (c.Member.Name() == b.home) != stays || took != takes {
		b.t.Errorf("got %s, %v after %s; want stays %t after %s", c.Reason, err, took, stays, takes)
	}
}

func TestOneFailedProbeMovesNothing(t *testing.T) {
	eachBlip(t, func(t *testing.T, b *blip) {
		defer b.Hold(b.request, b.must(t, b.request).Member, func() { t.Error("a connection was closed") }).Release()
		b.Update(except(3, b.home, affinity.NotReady))
		time.AfterFunc(14*time.Second, func() { b.Update(ready(3)) })
		var requests sync.WaitGroup
		for range 100 {
			requests.Go(func() { b.expect(true, 14*time.Second) })
		}
		if requests.Wait(); len(b.moves) > 0 || b.probes.Load() > 30 {
			t.Errorf("%d moves and %d probes", len(b.moves), b.probes.Load())
		}
	})
}

func TestTheGraceRunsFromThePodsFailure(t *testing.T) {
	eachBlip(t, func(_ *testing.T, b *blip) {
		b.Update(except(3, b.home, affinity.NotReady))
		time.Sleep(10 * time.Second)
		b.Update(except(4, b.home, affinity.NotReady))
		b.expect(false, 5*time.Second)
	})
}

func TestAPodThatTakesNoConnectionsGetsNoGrace(t *testing.T) {
	eachBlip(t, func(t *testing.T, b *blip) {
		b.Update(except(3, b.home, affinity.NotReady))
		time.AfterFunc(1950*time.Millisecond, func() { b.refuses.Store(true) })
		if b.expect(false, 2*time.Second); b.Awaits(affinity.IDOf(b.home)) {
			t.Error("the pod is still awaited")
		}
	})
}

func TestTheFirstPodBackDoesNotTakeEverySession(t *testing.T) {
	eachBlip(t, func(t *testing.T, b *blip) {
		b.Update([]affinity.Pod{pod(0, affinity.NotReady), pod(1, affinity.NotReady), pod(2, affinity.NotReady)})
		time.Sleep(time.Minute / 3)
		if _, err := b.Pick(t.Context(), b.request); !errors.Is(err, affinity.ErrNoPod) {
			t.Fatal(err)
		}
		b.Update(except(3, b.home, affinity.NotReady))
		time.AfterFunc(10*time.Second, func() { b.Update(ready(3)) })
		b.expect(true, 10*time.Second)
	})
}

func TestWaitingForNoTimeOrForANameThatCannotReturn(t *testing.T) {
	eachBlip(t, func(_ *testing.T, b *blip) {
		b.request.OnFailure = affinity.WaitOnFailure
		b.Update(except(3, b.home, affinity.NotReady))
		b.expect(false, 0)
	})
	eachBlip(t, func(_ *testing.T, b *blip) {
		b.request.OnFailure, b.request.Wait = affinity.WaitOnFailure, time.Minute
		b.Update(except(3, b.home, affinity.NotReady))
		time.AfterFunc(20*time.Second, func() { b.Update(except(3, b.home)) })
		b.expect(false, 20*time.Second)
	})
}

func TestWithoutVersionsASessionNewerThanItsPodsFailureAwaitsIt(t *testing.T) {
	for name, stale := range map[string][]affinity.Pod{"not ready": except(2, podName(1), affinity.NotReady), "gone": ready(1)} {
		t.Run(name, func(t *testing.T) {
			stored(t, func(t *testing.T, pool *watched, _ *scriptedStore, pick func() string) {
				pool.Update(ready(2))
				pool.Update(stale)
				time.Sleep(time.Hour)
				pool.Observe(pinTo(1, time.Now()))
				time.AfterFunc(5*time.Second, func() { pool.Update(ready(2)) })
				if got := pick(); got != podName(1) {
					t.Errorf("got %s", got)
				}
			})
		})
	}
}

func TestAVersionFromAnotherHistoryNeitherSpreadsNorLasts(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, pick func() string) {
		pool.UpdateAt(10, ready(1))
		old := pinTo(0, time.Now())
		old.Key, old.Version = key(2), 9_000_000
		pool.Observe(old)
		time.Sleep(time.Second)
		pick()
		pick()
		if err := pool.Flush(t.Context()); err != nil || len(store.writes) != 2 || store.writes[0].Pin.Version != 10 || store.writes[1].Pin.Version != 10 {
			t.Errorf("%v; wrote %+v", err, store.writes)
		}
		pool.UpdateAt(11, ready(2)[1:])
		if started := time.Now(); pick() != podName(1) || time.Since(started) > 3*time.Second {
			t.Errorf("the session had not moved after %s", time.Since(started))
		}
	})
	synctest.Test(t, func(t *testing.T) {
		old := pinTo(7, time.Now().Add(-time.Second))
		old.Version = 9_000_000
		pool := newPool(nil, affinity.Options{Started: time.Now()})
		pool.UpdateAt(10, ready(1))
		if pool.Observe(old); pool.podOf(t, 1) != podName(0) {
			t.Error("a pin from before the replica's start was taken for news")
		}
	})
}

func TestARebuiltTicketKeepsItsVersion(t *testing.T) {
	pool, r := newPool(nil, affinity.Options{}), affinity.Request{Key: key(1), Mode: affinity.Carried}
	pool.UpdateAt(10, ready(1))
	r.Ticket = pool.must(t, r).Ticket
	pool.UpdateAt(11, ready(2)[1:])
	moved := pool.must(t, r).Ticket
	if again := pool.must(t, r).Ticket; moved != again || again.Version != 11 {
		t.Errorf("the move gave %+v, and the old ticket then %+v", moved, again)
	}

	other := newPool(nil, affinity.Options{}) // it learns of the move from the new ticket alone
	other.UpdateAt(11, ready(2)[1:])
	other.must(t, affinity.Request{Key: r.Key, Mode: r.Mode, Ticket: moved})
	if again := other.must(t, r).Ticket; again != moved {
		t.Errorf("the move gave %+v, and the old ticket at another replica %+v", moved, again)
	}
}
