package affinity_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
)

// leaving returns n pods, of which the first leaves over ten seconds, a minute from now.
func leaving(n int) []affinity.Pod {
	pods := except(n, podName(0), affinity.Draining)
	pods[0].Leave = affinity.Leave{From: time.Now().Add(time.Minute), Over: 10 * time.Second}
	return pods
}

func TestSessionsLeaveInTurnOnceAndAlikeAtEveryReplica(t *testing.T) {
	for name, mode := range map[string]affinity.Mode{"pins": affinity.Pinned, "tickets": affinity.Carried} {
		synctest.Test(t, func(t *testing.T) {
			const sessions = 1000
			a, b := newPool(ready(1), affinity.Options{}), newPool(ready(1), affinity.Options{})
			requests, closed := make([]affinity.Request, sessions), make([]int, sessions)
			for i := range requests {
				r := affinity.Request{Key: key(i), Mode: mode}
				c := a.must(t, r)
				r.Ticket = c.Ticket
				b.must(t, r)
				requests[i] = r
				defer a.Hold(r, c.Member, func() { closed[i]++; b.must(t, r) }).Release()
			}
			a.Update(leaving(4))
			b.Update(leaving(4))
			time.Sleep(time.Minute - time.Millisecond)

			moved := 0
			for second := range 13 {
				a.Sweep()
				before := moved
				moved = 0
				for i, r := range requests {
					at := b.must(t, r).Member.Name()
					if left := at != podName(0); left != (closed[i] == 1) || closed[i] > 1 {
						t.Fatalf("%s, second %d: a session is on %s, and its connection was closed %d times", name, second, at, closed[i])
					}
					moved += closed[i]
				}
				if step := moved - before; second == 0 && step > 0 || second >= 1 && second <= 10 && (step < 60 || step > 140) {
					t.Errorf("%s: %d sessions moved in second %d", name, step, second)
				}
				time.Sleep(time.Second)
			}
			if moved != sessions || len(b.moves) != sessions || slices.ContainsFunc(b.moves, func(m affinity.Move) bool { return m.Cause != affinity.CauseHoldCap }) {
				t.Errorf("%s: %d sessions left in %d moves", name, moved, len(b.moves))
			}
		})
	}
}

func TestReplicasWithoutAStoreMoveASessionToOnePod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newPool(ready(1), affinity.Options{}), newPool(ready(1), affinity.Options{})
		for i := range 100 {
			a.podOf(t, i)
			b.podOf(t, i)
		}
		a.Update(leaving(4))
		b.Update(leaving(4))
		time.Sleep(time.Minute + 5*time.Second)
		for i := range 100 {
			if at, other := a.podOf(t, i), b.podOf(t, i); at != other {
				t.Errorf("a session is on %s and on %s", at, other)
			}
		}
	})
}

func TestWhichSessionsLeave(t *testing.T) {
	for name, c := range map[string]struct {
		request affinity.Request
		other   affinity.Pod
		returns bool
		most    int
		leaves  bool
	}{
		"by default":                     {other: pod(1, affinity.Ready), leaves: true},
		"to a cordoned node":             {other: affinity.Pod{Name: podName(1), State: affinity.Draining, Cordoned: true}, leaves: true},
		"not to a pod that drains too":   {other: pod(1, affinity.Draining)},
		"not to a pod that is not ready": {other: pod(1, affinity.NotReady)},
		"not to a full pod":              {other: pod(1, affinity.Ready), most: 1},
		"not if it would fail":           {other: pod(1, affinity.Ready), request: affinity.Request{OnFailure: affinity.FailOnFailure}},
		"not if it waits for its pod":    {other: pod(1, affinity.Ready), request: affinity.Request{OnFailure: affinity.WaitOnFailure, Wait: time.Minute}, returns: true},
		"if its pod cannot return":       {other: pod(1, affinity.Ready), request: affinity.Request{OnFailure: affinity.WaitOnFailure, Wait: time.Minute}, leaves: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			pool, closed := newPool(ready(1), affinity.Options{Returns: func(string) bool { return c.returns }}), false
			pool.SetBalance(affinity.Balance{MaxSessions: c.most})
			c.request.Key = key(0)
			hold := pool.Hold(c.request, pool.must(t, c.request).Member, func() { closed = true })
			pool.Update(append(leaving(1), c.other))
			pool.podOf(t, 1)
			time.Sleep(2 * time.Minute)
			pool.Sweep()
			hold.Release()
			if at := pool.must(t, c.request).Member.Name(); closed != c.leaves || (at != podName(0)) != c.leaves {
				t.Errorf("%s: the session is on %s; its connection was closed: %v", name, at, closed)
			}
		})
	}
}

func TestCordonedPodsComeBetweenReadyAndMarkedOnes(t *testing.T) {
	pods := []affinity.Pod{pod(0, affinity.Draining), pod(1, affinity.Draining), pod(2, affinity.Ready)}
	pods[1].Cordoned = true
	for n := range 3 {
		pool := newPool(slices.Clone(pods[:n+1]), affinity.Options{})
		for i := range 50 {
			if got := pool.podOf(t, i); got != podName(n) {
				t.Fatalf("of %d pods, a new session got %s", n+1, got)
			}
		}
	}
}

func TestASessionThatLeavesWaitsForItsOldConnection(t *testing.T) {
	for _, closes := range []time.Duration{0, 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			pool, r := newPool(ready(1), affinity.Options{}), affinity.Request{Key: key(1), CloseFirst: true}
			pool.SetEpochs(true)
			m := pool.must(t, r).Member
			var hold *affinity.Hold
			hold = pool.Hold(r, m, func() { time.AfterFunc(closes, hold.Release) })
			defer pool.Hold(affinity.Request{Mode: affinity.Direct}, m, func() { t.Error("a per-pod connection was closed") }).Release()
			pool.Update(leaving(2))
			time.Sleep(2 * time.Minute)
			pool.Sweep()
			synctest.Wait()
			started := time.Now()
			c, err := pool.TryPick(r)
			if closes > 0 && errors.Is(err, affinity.ErrWouldBlock) {
				c, err = pool.Pick(t.Context(), r)
			}
			if took := time.Since(started); err != nil || c.State != affinity.SessionMoved || took < closes || took > closes+time.Second {
				t.Errorf("got %+v, %v after %s, want %s", c, err, took, closes)
			}
		})
	}
}
