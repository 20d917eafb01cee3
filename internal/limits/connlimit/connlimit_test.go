package connlimit_test

import (
	"slices"
	"testing"
	"time"

	"limpet.dev/limpet/internal/limits/connlimit"
)

func TestLeastUsefulConnectionLosesItsSlot(t *testing.T) {
	table, group := connlimit.New(5), new(connlimit.Group)
	var evicted []string
	for _, c := range []struct {
		name  string
		phase connlimit.Phase
		since time.Duration
	}{
		{"busy", connlimit.Busy, 0}, {"idle", connlimit.Idle, 0}, {"stalled", connlimit.Stalled, 0},
		{"slow", connlimit.Arriving, 2}, {"slowest", connlimit.Arriving, 1},
	} {
		slot, _ := table.Take(group, 0, func(bool) { evicted = append(evicted, c.name) })
		slot.Enter(c.phase, c.since)
	}
	if slot, _ := table.Take(group, time.Millisecond, nil); slot != nil {
		t.Fatal("a connection lost its slot before its time")
	}
	for {
		slot, _ := table.Take(group, time.Minute, nil)
		if slot == nil {
			break
		}
		slot.Enter(connlimit.Busy, 0)
	}
	if want := []string{"slowest", "slow", "stalled", "idle"}; !slices.Equal(evicted, want) {
		t.Errorf("evicted %v, want %v", evicted, want)
	}
}

func TestHeavySlotTakesTheRoomOfSeveral(t *testing.T) {
	table, group := connlimit.New(4), new(connlimit.Group)
	heavy, _ := table.Take(group, 0, nil)
	light, _ := table.Take(group, 0, nil)
	if ok, _ := heavy.Weigh(3, 0); !ok {
		t.Fatal("no room for 3 and 1 in 4")
	}
	if ok, _ := light.Weigh(2, 0); ok {
		t.Fatal("room for 3 and 2 in 4")
	}
	heavy.Leave()
	if ok, _ := light.Weigh(4, 0); !ok {
		t.Fatal("the heavy slot's room was not freed")
	}
}
