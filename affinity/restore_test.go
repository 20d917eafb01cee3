package affinity_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"limpet.dev/limpet/affinity"
)

func TestRestoreAllEqualsRestoreOfEach(t *testing.T) {
	byKey := func(a, b affinity.Pin) int { return bytes.Compare(a.Key[:], b.Key[:]) }
	rapid.Check(t, func(t *rapid.T) {
		now := time.Now()
		pins := make([]affinity.Pin, rapid.IntRange(0, 200).Draw(t, "pins"))
		for i := range pins {
			bits := rapid.Uint8().Draw(t, "bits")
			set := func(bit int) bool { return bits>>bit&1 != 0 }
			pins[i] = affinity.Pin{
				Key: key(i), Pod: podName(i % 4), Placed: time.UnixMicro(now.UnixMicro() | 1), Expires: now.Add(time.Duration(i+1) * time.Hour),
				Established: set(0), Alias: set(1), Connected: set(2), Untold: set(3), Handshake: set(4),
			}
			if set(5) {
				pins[i].Life, pins[i].From = 7, podName(9)
			}
			if set(6) {
				copy(pins[i].Key[8:], "\x00ticket\x00")
			}
		}
		if rapid.Bool().Draw(t, "in order") {
			slices.SortFunc(pins, byKey)
		}
		each, all := newPool(ready(3), affinity.Options{}), newPool(ready(3), affinity.Options{})
		for _, pin := range pins {
			each.Restore(pin)
		}
		all.RestoreAll(slices.Values(pins[:len(pins)/2]))
		all.RestoreAll(slices.Values(pins)) // half of them for the second time

		stored := func(w *watched) []affinity.Pin { return slices.SortedFunc(w.Stored(), byKey) }
		if diff := cmp.Diff(stored(each), stored(all), cmpopts.EquateApproxTime(time.Minute)); diff != "" {
			t.Fatal(diff)
		}
		if each.Stats() != all.Stats() {
			t.Fatalf("stats are %+v, want %+v", all.Stats(), each.Stats())
		}
		for i, m := range each.Members() {
			if got := all.Members()[i].Sessions(); got != m.Sessions() {
				t.Fatalf("%s has %d sessions, want %d", m.Name(), got, m.Sessions())
			}
		}
	})
}

func TestRestoredPinsAreSwept(t *testing.T) {
	pool := newPool(ready(1), affinity.Options{})
	pool.RestoreAll(slices.Values([]affinity.Pin{
		{Key: key(1), Pod: podName(0), Expires: time.Now().Add(-time.Second)},
		{Key: key(2), Pod: podName(0), Expires: time.Now().Add(time.Hour)},
	}))
	if pool.Sweep(); pool.Stats().Pins != 1 || pool.sessions() != 1 {
		t.Errorf("%d pins and %d sessions are left, want 1", pool.Stats().Pins, pool.sessions())
	}
}
