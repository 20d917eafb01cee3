package affinity_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
)

// A scriptedStore answers each write as the test says.
type scriptedStore struct {
	answer  func(affinity.Write) (affinity.Pin, error)
	writes  []affinity.Write
	deleted []affinity.Key
}

func accept(w affinity.Write) (affinity.Pin, error) { return w.Pin, nil }
func away(affinity.Write) (affinity.Pin, error)     { return affinity.Pin{}, errors.New("away") }

func (*scriptedStore) Get(context.Context, string, affinity.Key) (affinity.Pin, bool, error) {
	return affinity.Pin{}, false, nil
}

func (s *scriptedStore) Delete(_ context.Context, _ string, pins []affinity.Pin) error {
	for _, pin := range pins {
		if _, err := s.answer(affinity.Write{Pin: pin}); err != nil {
			return err
		}
		s.deleted = append(s.deleted, pin.Key)
	}
	return nil
}

func (s *scriptedStore) Put(_ context.Context, _ string, writes []affinity.Write) (stands []affinity.Pin, err error) {
	for _, w := range writes {
		pin, err := s.answer(w)
		if err != nil {
			return nil, err
		}
		s.writes, stands = append(s.writes, w), append(stands, pin)
	}
	return stands, nil
}

func stored(t *testing.T, test func(*testing.T, *watched, *scriptedStore, func() string)) {
	synctest.Test(t, func(t *testing.T) {
		store := &scriptedStore{answer: accept}
		pool := newPool(ready(1), affinity.Options{Store: store})
		test(t, pool, store, func() string {
			c, err := pool.Pick(t.Context(), affinity.Request{Key: key(1), Timeout: time.Hour})
			if err != nil {
				return err.Error()
			}
			return c.Member.Name()
		})
	})
}

func pinTo(pod int, placed time.Time) affinity.Pin {
	return affinity.Pin{Key: key(1), Pod: podName(pod), Placed: placed, Expires: time.Now().Add(time.Hour)}
}

func TestABusyKeyIsWrittenTenTimesPerTimeout(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, pick func() string) {
		for range 3600 {
			pick()
			if err := pool.Flush(t.Context()); err != nil {
				t.Fatal(err)
			}
			if last := store.writes[len(store.writes)-1]; time.Until(last.Pin.Expires) < time.Hour {
				t.Fatalf("the stored pin has only %s left", time.Until(last.Pin.Expires))
			}
			time.Sleep(time.Second)
		}
		if n := len(store.writes); n < 10 || n > 12 {
			t.Errorf("%d writes", n)
		}
	})
}

func TestNobodyUsesAPinBeforeTheStoreHasAnswered(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, pick func() string) {
		store.answer = func(affinity.Write) (affinity.Pin, error) {
			time.Sleep(time.Second)
			return pinTo(1, time.Now()), nil // another replica was first
		}
		pool.Update(except(2, podName(1), affinity.Draining))
		got := make(chan string)
		for range 5 {
			go func() { got <- pick() }()
		}
		for range 5 {
			if pod := <-got; pod != podName(1) {
				t.Errorf("got %s", pod)
			}
		}
		if len(store.writes) != 1 || pool.sessions() != 1 {
			t.Errorf("%d writes and %d sessions", len(store.writes), pool.sessions())
		}
	})
}

func TestAMoveAnnouncedDuringAWriteIsNotLost(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, pick func() string) {
		pool.Update(except(2, podName(1), affinity.Draining))
		store.answer = func(w affinity.Write) (affinity.Pin, error) {
			pool.Observe(pinTo(1, time.Now().Add(time.Millisecond)))
			return w.Pin, nil
		}
		if pod := pick(); pod != podName(1) {
			t.Errorf("got %s", pod)
		}
		if pool.Observe(pinTo(0, time.Now())); pick() != podName(1) {
			t.Error("an older announcement moved the session back")
		}
	})
}

func TestAfterAnOutageAGuessGivesWayButAMoveDoesNot(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, pick func() string) {
		earlier := pinTo(1, time.Now().Add(-time.Minute))
		store.answer = away
		if pick() != podName(0) || pool.Flush(t.Context()) == nil {
			t.Fatal("want traffic to go on, and the flush to fail")
		}
		pool.Update(ready(2))
		store.answer = func(affinity.Write) (affinity.Pin, error) { return earlier, nil }
		if err := pool.Flush(t.Context()); err != nil || !store.writes[0].Replaces.IsZero() || pick() != podName(1) {
			t.Fatalf("the guess was kept: %v, %+v", err, store.writes)
		}
		if len(pool.moves) != 1 || pool.moves[0].Cause != affinity.CauseConflict {
			t.Errorf("moves: %v", pool.moves)
		}

		store.answer = away
		pool.Update(ready(1))
		pick()
		store.answer, store.writes = accept, nil
		if err := pool.Flush(t.Context()); err != nil || store.writes[0].Pin.Pod != podName(0) || store.writes[0].Replaces.Before(earlier.Placed) {
			t.Errorf("the move would not replace the old pin: %v, %+v", err, store.writes)
		}
	})
}

func TestAPinEvictedInAnOutageLeavesTheStoreAfterIt(t *testing.T) {
	stored(t, func(t *testing.T, pool *watched, store *scriptedStore, pick func() string) {
		pool.Tighten(1)
		pick()
		store.answer = away
		if _, err := pool.Pick(t.Context(), affinity.Request{Key: key(2)}); err != nil || pool.Flush(t.Context()) == nil {
			t.Fatalf("want traffic to go on, and the flush to fail: %v", err)
		}
		store.answer = accept
		if err := pool.Flush(t.Context()); err != nil || !slices.Equal(store.deleted, []affinity.Key{key(1)}) {
			t.Errorf("deleted %v: %v", store.deleted, err)
		}
	})
}

func TestWithoutVersionsOnlyAPinNewerThanThePoolAwaitsItsPod(t *testing.T) {
	for age, want := range map[time.Duration]string{time.Second: affinity.ErrBehind.Error(), 3 * time.Second: podName(0)} {
		stored(t, func(t *testing.T, pool *watched, _ *scriptedStore, pick func() string) {
			time.Sleep(2 * time.Second)
			if pool.Observe(pinTo(7, time.Now().Add(-age))); pick() != want {
				t.Errorf("a pin of age %s: want %s", age, want)
			}
		})
	}
}
