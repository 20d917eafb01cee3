package affinity_test

import (
	"bytes"
	"errors"
	"math"
	"net/netip"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"limpet.dev/limpet/affinity"
)

// Stored pins, cookies and replicas of other releases all depend on these values.
func TestVectors(t *testing.T) {
	if got := affinity.IDOf("default/web-0"); got != 0xf90e6350f009f72f {
		t.Errorf("IDOf = %#x", got)
	}
	three, hundred := newPool(ready(3), affinity.Options{}), newPool(ready(100), affinity.Options{})
	for _, v := range []struct {
		key                affinity.Key
		digest, of3, of100 string
	}{
		{affinity.ValueKey([]byte("7")), "22a706ae67234e9fce89f07dead8e03e", "default/web-1", "default/web-82"},
		{affinity.ValueKey([]byte("room-42")), "e8cd738eb7afa9d19c299fd175ce5a11", "default/web-0", "default/web-51"},
		{affinity.ValueKey(bytes.Repeat([]byte("x"), 500)), "e33e2813036d4175a4787eb336819821", "default/web-1", "default/web-91"},
		{affinity.LearnedKey([]byte("7")), "031b52ffd3cdb68797252799e4258877", "default/web-2", "default/web-25"},
		{affinity.AddrKey(netip.MustParseAddr("192.0.2.1")), "fe9c8368fa93550a833e7fa5d6d70ea3", "default/web-1", "default/web-41"},
		{affinity.AddrKey(netip.MustParseAddr("2001:db8::1")), "133160fa3262df6a5077983829f66c32", "default/web-2", "default/web-71"},
	} {
		got := [3]string{v.key.String(), three.Place(v.key).Name(), hundred.Place(v.key).Name()}
		if want := [3]string{v.digest, v.of3, v.of100}; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
		if parsed, err := affinity.ParseKey(v.digest); err != nil || parsed != v.key {
			t.Errorf("ParseKey(%s) = %v, %v", v.digest, parsed, err)
		}
	}
}

func TestMappedAddressIsItsIPv4(t *testing.T) {
	if affinity.AddrKey(netip.MustParseAddr("::ffff:192.0.2.1")) != affinity.AddrKey(netip.MustParseAddr("192.0.2.1")) {
		t.Error("the keys differ")
	}
}

func TestSpreadIsEven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const perPod = 200
		n, first := rapid.IntRange(2, 12).Draw(t, "pods"), rapid.IntRange(0, 1<<30).Draw(t, "first key")
		pool, counts := newPool(ready(n), affinity.Options{}), map[*affinity.Member]float64{}
		for i := range n * perPod {
			counts[pool.Place(key(first+i))]++
		}
		for _, m := range pool.Members() {
			if math.Abs(counts[m]-perPod) > 5*math.Sqrt(perPod) {
				t.Fatalf("%s has %v keys, want about %d", m.Name(), counts[m], perPod)
			}
		}
	})
}

func TestOrderDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pods := ready(rapid.IntRange(1, 20).Draw(t, "pods"))
		a, b := newPool(pods, affinity.Options{}), newPool(rapid.Permutation(pods).Draw(t, "order"), affinity.Options{})
		for i := range 50 {
			if x, y := a.podOf(t, i), b.podOf(t, i); x != y {
				t.Fatalf("key %d: %s and %s", i, x, y)
			}
		}
	})
}

func TestDepartureMovesOnlyThatPodsKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(2, 20).Draw(t, "pods")
		gone := podName(rapid.IntRange(0, n-1).Draw(t, "gone"))
		before, after := newPool(ready(n), affinity.Options{}), newPool(except(n, gone), affinity.Options{})
		for i := range 100 {
			if was, is := before.Place(key(i)).Name(), after.Place(key(i)).Name(); (was != is) != (was == gone) {
				t.Fatalf("key %d went from %s to %s when %s left", i, was, is, gone)
			}
		}
	})
}

func TestANewKeyGetsItsPlacementAmongThePodsThatCanTakeIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool := newPool(ready(rapid.IntRange(3, 30).Draw(t, "pods")), affinity.Options{})
		some := rapid.Permutation(pool.Members()).Draw(t, "order")
		suspect, failed := some[0], some[1]
		suspect.Suspect()
		var others []affinity.Pod
		for _, m := range some[2:] {
			others = append(others, *m.Pod())
		}
		rest := newPool(others, affinity.Options{})
		for i := range 100 {
			picked := pool.must(t, affinity.Request{Key: key(i), Failed: []*affinity.Member{failed}}).Member.Name()
			if placed, want := pool.Place(key(i), suspect, failed).Name(), rest.podOf(t, i); picked != want || placed != want {
				t.Fatalf("key %d: picked %s and placed %s, want %s", i, picked, placed, want)
			}
		}
	})
}

func TestKeylessRequestsTakeTurns(t *testing.T) {
	pool := newPool(except(4, podName(3), affinity.Draining), affinity.Options{})
	spread := func() map[string]int {
		counts := map[string]int{}
		for range 60 {
			counts[pool.must(t, affinity.Request{Mode: affinity.Keyless}).Member.Name()]++
		}
		return counts
	}
	if got := spread(); len(got) != 3 || got[podName(0)] != 20 || got[podName(1)] != 20 {
		t.Errorf("got %v, want 20 on each ready pod", got)
	}
	pool.Members()[0].Suspect()
	if got := spread(); got[podName(1)] != 30 || got[podName(2)] != 30 {
		t.Errorf("with a suspect pod: got %v, want 30 on each other", got)
	}
	if pins := pool.Stats().Pins; pins != 0 {
		t.Errorf("%d pins were made", pins)
	}
}

func TestLeastSessionsFillsNewPods(t *testing.T) {
	pool := newPool(ready(2), affinity.Options{})
	pool.SetBalance(affinity.Balance{Placement: affinity.LeastSessions})
	for i := range 40 {
		if i == 20 {
			pool.Update(ready(4))
		}
		pool.podOf(t, i)
	}
	for _, m := range pool.Members() {
		if m.Sessions() != 10 {
			t.Errorf("%s has %d sessions, want 10", m.Name(), m.Sessions())
		}
	}
}

func TestMaxSessionsHoldsInABurst(t *testing.T) {
	for _, mode := range []affinity.Mode{affinity.Pinned, affinity.Carried} {
		pool := newPool(ready(3), affinity.Options{})
		pool.SetBalance(affinity.Balance{MaxSessions: 10})
		choices, errs := make([]affinity.Choice, 200), make([]error, 200)
		var burst sync.WaitGroup
		for i := range errs {
			burst.Go(func() { choices[i], errs[i] = pool.TryPick(affinity.Request{Key: key(i), Mode: mode}) })
		}
		burst.Wait()
		served := 0
		for i, err := range errs {
			if err == nil {
				served++
				pool.must(t, affinity.Request{Key: key(i), Mode: mode, Ticket: choices[i].Ticket}) // a full pod keeps its own
			} else if !errors.Is(err, affinity.ErrFull) {
				t.Fatal(err)
			}
		}
		if served != 30 || pool.sessions() != 30 {
			t.Errorf("mode %d: %d served and %d counted, want 30", mode, served, pool.sessions())
		}
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add(key(1).String())
	f.Fuzz(func(t *testing.T, text string) {
		if k, err := affinity.ParseKey(text); err == nil && !bytes.EqualFold([]byte(k.String()), []byte(text)) {
			t.Errorf("%q became %s", text, k)
		}
	})
}
