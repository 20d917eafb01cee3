package affinity_test

import (
	"testing"

	"limpet.dev/limpet/affinity"
)

// BenchmarkPick is the pick of a session that has its pod, in a pool with default settings.
func BenchmarkPick(b *testing.B) {
	for name, mode := range map[string]affinity.Mode{"pin": affinity.Pinned, "ticket": affinity.Carried, "keyless": affinity.Keyless} {
		b.Run(name, func(b *testing.B) {
			pool, r := newPool(ready(8), affinity.Options{}), affinity.Request{Key: key(1), Mode: mode}
			r.Ticket = pool.must(b, r).Ticket
			b.ReportAllocs()
			for b.Loop() {
				if _, err := pool.TryPick(r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
