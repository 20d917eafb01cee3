package journal

import (
	"runtime"
	"testing"

	"limpet.dev/limpet/affinity"
)

// BenchmarkFullJournal times a query, and reports what a move takes when moves come in batches of each size.
func BenchmarkFullJournal(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for name, together := range map[string]int{"together": maxBatch, "singly": 1} {
		b.Run(name, func(b *testing.B) {
			const from, to = "default/rooms-6d4cf56db6-x7k2p", "default/rooms-7b9f8c5d44-m4q9z"
			before, j, stored := heap(), New(Options{Replica: "limpet-5c8d7f6b9d-h2w4t"}), 0
			for i := 1; i <= DefaultSize; i++ {
				if j.Record(affinity.Move{Pool: "default/rooms", Key: key(i), From: from, FromID: affinity.IDOf(from), To: to, Cause: affinity.CauseOperator}); i%together == 0 {
					j.take()
				}
			}
			memory := heap() - before
			for _, batch := range j.pools["default/rooms"].batches {
				stored += len(batch.record("default/rooms").encode())
			}
			for b.Loop() {
				j.Query(Filter{})
			}
			b.ReportMetric(memory/DefaultSize, "memory-B/move")
			b.ReportMetric(float64(stored)/DefaultSize, "stored-B/move")
		})
	}
}
