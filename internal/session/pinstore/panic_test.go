package pinstore

import (
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
)

func TestAPanicInAStoreIsAnOutage(t *testing.T) {
	store := guard(&hangingBackend{}, "test", time.Minute, options()) // it has no Put
	defer store.Close()
	before := panics.Pins.Count()
	if _, err := store.Put(t.Context(), "default/web", []affinity.Write{{}}); err == nil || store.Up() || panics.Pins.Count() == before {
		t.Errorf("got %v; the store is up: %t", err, store.Up())
	}
}
