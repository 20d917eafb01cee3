package ratelimit

import (
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
)

func address(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

// zones returns one for each namespace in the list.
func zones(room int, namespaces ...string) (list []*Zone) {
	all, kept := New(room), map[finding.Ref]*Zone{}
	for i, namespace := range namespaces {
		owner := finding.Ref{Namespace: namespace, Name: fmt.Sprint(i)}
		kept[owner] = all.Of(owner)
		list = append(list, kept[owner])
	}
	all.Retain(kept)
	return list
}

func admitted(z *Zone, limit *snapshot.Limit, at time.Duration) (n int) {
	for range 100 {
		if _, verdict := z.Admit(address(0), limit, z.began.Add(at)); verdict == Admitted {
			n++
		}
	}
	return n
}

func TestBothRatesHoldAndRefusalsCostNothing(t *testing.T) {
	z := zones(100, "a")[0]
	limit := &snapshot.Limit{Rates: [2]snapshot.Rate{{Interval: time.Second / 2, Burst: 10}, {Interval: time.Minute, Burst: 15}}}
	for _, step := range []struct {
		at   time.Duration
		want int
	}{{0, 11}, {time.Second / 4, 0}, {time.Second, 2}, {30 * time.Second, 3}, {time.Minute, 1}, {time.Hour, 11}} {
		if got := admitted(z, limit, step.at); got != step.want {
			t.Errorf("at %s: %d requests passed, want %d", step.at, got, step.want)
		}
	}
}

func TestAFloodStaysInItsZoneAndItsBudget(t *testing.T) {
	const room = 120_000
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, all := heap(), zones(room, "quiet", "loud", "loud", "loud")
	slow, one := &snapshot.Limit{Rates: [2]snapshot.Rate{{Interval: time.Hour}}}, &snapshot.Limit{Open: 1}
	admitted(all[0], slow, 0)
	all[1].Admit(address(0), one, all[1].began)
	for _, z := range all[1:] {
		for n := range room {
			z.Admit(address(1+n), slow, z.began)
		}
	}
	if took := heap() - before; took > room/2*budget.RateClient {
		t.Errorf("half of the room takes %d bytes for each client", took/(room/2))
	}
	if admitted(all[0], slow, 0) != 0 || all[0].room != room/2 {
		t.Error("another namespace has lost its count or its room")
	}
	if admitted(all[1], one, 0) != 0 {
		t.Error("a request under way was forgotten")
	}
}

func TestOpenRequestsAreBoundedUnderContention(t *testing.T) {
	z, limit := zones(100, "a")[0], &snapshot.Limit{Open: 3}
	var open atomic.Int32
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for range 500 {
				if c, _ := z.Admit(address(0), limit, time.Now()); c != nil {
					if open.Add(1) > 3 {
						t.Error("too many are open")
					}
					runtime.Gosched()
					open.Add(-1)
					c.Done()
				}
			}
		})
	}
	clients.Wait()
	if got := admitted(z, limit, 0); got != 3 {
		t.Errorf("%d places are left, want 3", got)
	}
}
