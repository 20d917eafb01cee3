package pinstore

import (
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
)

// The records of a pool whose name extends another's lie among those of the other.
func TestFileLoadsPoolsWhoseRecordsInterleave(t *testing.T) {
	const pins = 500
	spec, names := "file:"+tempPins(t), []string{"default/web", "default/web2", "default/web-b"}
	first := start(t, spec)
	for _, name := range names {
		writes := make([]affinity.Write, pins)
		for i := range writes {
			writes[i].Pin = affinity.Pin{Key: key(i), Pod: name + "-0", Placed: epoch, Expires: time.Now().Add(time.Duration(i%2) * time.Hour)}
		}
		_, err := first.Put(t.Context(), name, writes)
		process.Check(t, err)
	}
	first.stop()

	second := start(t, spec)
	for _, name := range names {
		pool := second.pools.Pool(name)
		if got := pool.Stats().Pins; got != pins/2 {
			t.Errorf("%s has %d pins, want the %d that are live", name, got, pins/2)
		}
		for i := 1; i < pins; i += 2 {
			if pin, _ := pool.Lookup(key(i)); pin.Pod != name+"-0" {
				t.Fatalf("%s, key %d: %+v", name, i, pin)
			}
		}
	}
}
