package affinity_test

import (
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
)

func TestAPinLivesForItsTimeoutAfterItsLastUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, r := newPool(ready(3), affinity.Options{}), affinity.Request{Key: key(1), Timeout: time.Minute}
		m := pool.must(t, r).Member
		after := func(d time.Duration, want bool, when string) {
			t.Helper()
			time.Sleep(d)
			pool.Sweep()
			counted := m.Sessions() == 1
			if _, ok := pool.Lookup(r.Key); ok != want || counted != want {
				t.Fatalf("%s: pinned %t and counted %t, want %t", when, ok, counted, want)
			}
		}
		for range 3 {
			after(time.Minute, true, "in use")
			pool.must(t, r)
		}
		hold := pool.Hold(r, m, func() { t.Error("the connection was closed") })
		after(time.Hour, true, "with a connection")
		hold.Release()
		after(time.Minute, true, "after the connection")
		after(time.Second, false, "once idle")
	})
}

func TestAFloodEvictsNoEstablishedPin(t *testing.T) {
	pool := newPool(ready(2), affinity.Options{MaxPins: 100})
	was := make([]string, 90)
	for i := range was {
		pool.podOf(t, i)
		was[i] = pool.podOf(t, i)
	}
	pool.Update(ready(10))
	for i := range 5000 {
		pool.podOf(t, 1000+i)
	}
	for i := range was {
		if got := pool.podOf(t, i); got != was[i] {
			t.Errorf("key %d moved from %s to %s", i, was[i], got)
		}
	}
	if got, want := pool.Stats(), (affinity.Stats{Pins: 100, Evicted: 4990}); got != want || pool.sessions() != 100 {
		t.Errorf("got %+v and %d sessions, want %+v", got, pool.sessions(), want)
	}
}

func TestAFullTableServesByPlacementUntilPinsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(ready(5), affinity.Options{MaxPins: 10})
		for i := range 20 {
			pool.must(t, affinity.Request{Key: key(i / 2), Timeout: time.Minute})
		}
		newcomer := affinity.Request{Key: key(99)}
		if c := pool.must(t, newcomer); c.Reason != affinity.ReasonUnpinned || c.Member != pool.Place(newcomer.Key) || pool.Stats().Unpinned != 1 {
			t.Errorf("got %v and %+v", c, pool.Stats())
		}
		time.Sleep(2 * time.Minute)
		if c := pool.must(t, newcomer); c.Reason != affinity.ReasonPlaced {
			t.Errorf("without a sweep, expired pins kept their room: %s", c.Reason)
		}
	})
}

func TestARoomWithoutAPinFollowsItsOpenConnection(t *testing.T) {
	pool, r := newPool(ready(1), affinity.Options{MaxPins: -1}), affinity.Request{Key: key(2)}
	m, closed := pool.must(t, r).Member, false
	defer pool.Hold(r, m, func() { closed = true }).Release()
	if pool.Update(ready(50)); pool.Place(r.Key) == m || pool.must(t, r).Member != m || closed {
		t.Error("the room was split by a scale-up")
	}
	if pool.Update(except(50, m.Name())); pool.must(t, r).Member == m || !closed {
		t.Error("the connection to the old pod stayed open")
	}
}

func TestNoPinExpiresDuringAReprieve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(ready(1), affinity.Options{})
		pool.must(t, affinity.Request{Key: key(1), Timeout: time.Second})
		pool.Reprieve(time.Minute)
		for _, want := range []int{1, 0} {
			time.Sleep(40 * time.Second)
			if pool.Sweep(); pool.Stats().Pins != want {
				t.Errorf("%d pins, want %d", pool.Stats().Pins, want)
			}
		}
	})
}

func TestTicketsThatNeverReturnStopCounting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(ready(1), affinity.Options{})
		pool.must(t, affinity.Request{Key: key(1), Mode: affinity.Carried})
		browser := affinity.Request{Key: key(2), Mode: affinity.Carried}
		browser.Ticket = pool.must(t, browser).Ticket
		pool.must(t, browser)
		time.Sleep(2 * time.Minute)
		if pool.Sweep(); pool.sessions() != 1 || !pool.Carries(browser.Key) {
			t.Errorf("%d sessions, want the browser's alone", pool.sessions())
		}
	})
}
