package affinity_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"limpet.dev/limpet/affinity"
)

// cutOff is a store that never answers, and the replicas that have lost it.
type cutOff struct {
	scriptedStore
	pools []*watched
}

func (c *cutOff) Offer(_ context.Context, _ string, pin affinity.Pin) (stand []affinity.Pin, all bool) {
	for _, pool := range c.pools {
		if stands, ok := pool.Offer(pin); ok {
			stand = append(stand, stands)
		}
	}
	return stand, true
}

func TestPeersAgreeWithoutTheStoreWhateverTheirViews(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := &cutOff{scriptedStore: scriptedStore{answer: away}}
		for i := range 3 {
			pods := ready(4)
			for j := range pods {
				if j != i {
					pods[j].State = affinity.Draining // each replica would place every key on another pod
				}
			}
			all.pools = append(all.pools, newPool(pods, affinity.Options{Store: all, Peers: all}))
			all.pools[i].Freeze(nil)
		}
		r := affinity.Request{Key: key(rapid.Int().Draw(t, "key"))}
		got := make([]string, 3)
		pick := func(i int) {
			if c, err := all.pools[i].Pick(context.Background(), r); err == nil {
				got[i] = c.Member.Name()
			}
		}
		var racers sync.WaitGroup
		racers.Go(func() { pick(0) })
		racers.Go(func() { pick(1) })
		racers.Wait()
		if pick(2); got[0] == "" || got[1] != got[0] || got[2] != got[0] {
			t.Fatalf("got %q", got)
		}

		learned, issuer := affinity.Request{Key: affinity.LearnedKey(r.Key[:]), Mode: affinity.Learned}, all.pools[0].Members()[3]
		all.pools[0].Learn(context.Background(), learned.Key, issuer, 0)
		if m := all.pools[2].must(t, learned).Member; m.Name() != issuer.Name() {
			t.Fatalf("a learned key went to %s", m.Name())
		}
	})
}

func TestPeersAgreeOnTwoPinsOfOneMicrosecond(t *testing.T) {
	now := time.Now()
	pins := []affinity.Pin{pinTo(0, now), pinTo(1, now)}
	var stand [2]affinity.Pin
	for i := range pins {
		pool := newPool(ready(2), affinity.Options{Store: &scriptedStore{answer: away}})
		pool.Offer(pins[i])
		stand[i], _ = pool.Offer(pins[1-i])
	}
	if stand[0].Pod == "" || stand[0].Pod != stand[1].Pod {
		t.Errorf("got %+v", stand)
	}
}

func TestAFrozenPoolPlacesOnItsOldPodsWhileOneServes(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, _ func() string) {
		lost := time.Now()
		time.Sleep(time.Second)
		pool.Update(ready(9))
		store.answer = func(w affinity.Write) (affinity.Pin, error) {
			pool.Freeze(pool.OpenAt(lost)) // the first write is how the outage is noticed
			return away(w)
		}
		podOf := func(i int) string {
			c, err := pool.Pick(t.Context(), affinity.Request{Key: key(i)})
			if err != nil {
				t.Fatal(err)
			}
			return c.Member.Name()
		}
		for i := range 50 {
			if pool.Thaw(); podOf(i) != podName(0) || podOf(100+i) != podName(0) {
				t.Fatalf("keys %d and %d went to %s and %s", i, 100+i, podOf(i), podOf(100+i))
			}
		}
		if pool.sessions() != 100 || len(pool.moves) > 0 {
			t.Errorf("%d sessions and %d moves", pool.sessions(), len(pool.moves))
		}
		if pool.Update(except(9, podName(0), affinity.Draining)); podOf(999) != pool.Place(key(999)).Name() {
			t.Error("a new key did not go by the hash once no old pod was ready")
		}
	})
}

func TestALaterFirstPlacementNeverBeatsAnEstablishedPin(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, pick func() string) {
		pick()
		pick()
		pool.Update(ready(2))
		time.Sleep(time.Second)
		stranger := pinTo(1, time.Now())
		stranger.Established = true
		if pool.Observe(stranger); pick() != podName(0) {
			t.Fatal("the session moved")
		}
		store.writes = nil
		if err := pool.Flush(t.Context()); err != nil || store.writes[0].Pin.Pod != podName(0) || store.writes[0].Replaces.Before(stranger.Placed) {
			t.Errorf("the pin was not put back: %v, %+v", err, store.writes)
		}
		if len(pool.moves) != 1 || pool.moves[0].Cause != affinity.CauseConflict {
			t.Errorf("moves: %v", pool.moves)
		}
		time.Sleep(time.Second)
		if pool.Observe(pinTo(1, time.Now().Add(time.Microsecond))); pick() != podName(1) || len(pool.moves) != 1 {
			t.Error("another replica's move was not followed, or was counted here")
		}
	})
}

// cutOffPair returns two replicas that have lost their store.
func cutOffPair(pods []affinity.Pod, maxPins int) (a, b *watched) {
	all := &cutOff{scriptedStore: scriptedStore{answer: away}}
	for range 2 {
		pool := newPool(pods, affinity.Options{Store: all, Peers: all, MaxPins: maxPins})
		pool.Freeze(nil)
		all.pools = append(all.pools, pool)
	}
	return all.pools[0], all.pools[1]
}

func TestAFloodAtOneReplicaFillsNoOtherInAnOutage(t *testing.T) {
	a, b := cutOffPair(ready(3), 100)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	flood := func(first, n int) {
		for i := range n {
			if _, err := a.Pick(t.Context(), affinity.Request{Key: key(first + i)}); err != nil {
				t.Fatal(err)
			}
		}
	}
	flood(0, 100_000) // fills the queues that have a fixed bound
	before := heap()
	flood(100_000, 100_000)
	if grown := heap() - before; grown > 1<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	if pins := b.Stats().Pins; pins != 100 || b.sessions() != pins {
		t.Errorf("the other replica has %d pins and counts %d", pins, b.sessions())
	}
}

func TestALostSessionFailsOnceInAnOutage(t *testing.T) {
	a, b := cutOffPair(ready(1), 0)
	r := affinity.Request{Key: key(1), OnFailure: affinity.FailOnFailure}
	if _, err := a.Pick(t.Context(), r); err != nil {
		t.Fatal(err)
	}
	a.Update(ready(2)[1:])
	b.Update(ready(2)[1:])
	if _, err := a.Pick(t.Context(), r); !errors.Is(err, affinity.ErrLost) {
		t.Fatal(err)
	}
	for _, pool := range []*watched{a, b} {
		if _, err := pool.Pick(t.Context(), r); err != nil {
			t.Errorf("the next request: %v", err)
		}
	}
	if moves := len(a.moves) + len(b.moves); moves != 1 {
		t.Errorf("%d moves", moves)
	}
}
