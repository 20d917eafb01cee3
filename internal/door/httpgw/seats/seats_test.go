package seats_test

import (
	"slices"
	"testing"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/seats"
)

func TestLeastUsefulConnectionLosesItsSeat(t *testing.T) {
	table, group := seats.New(5), new(seats.Group)
	var evicted []string
	for _, c := range []struct {
		name  string
		phase seats.Phase
		since time.Duration
	}{
		{"busy", seats.Busy, 0}, {"idle", seats.Idle, 0}, {"stalled", seats.Stalled, 0},
		{"slow", seats.Arriving, 2}, {"slowest", seats.Arriving, 1},
	} {
		seat, _ := table.Take(group, 0, func(bool) { evicted = append(evicted, c.name) })
		seat.Enter(c.phase, c.since)
	}
	if seat, _ := table.Take(group, time.Millisecond, nil); seat != nil {
		t.Fatal("a connection lost its seat before its time")
	}
	for {
		seat, _ := table.Take(group, time.Minute, nil)
		if seat == nil {
			break
		}
		seat.Enter(seats.Busy, 0)
	}
	if want := []string{"slowest", "slow", "stalled", "idle"}; !slices.Equal(evicted, want) {
		t.Errorf("evicted %v, want %v", evicted, want)
	}
}

func TestHeavySeatTakesTheRoomOfSeveral(t *testing.T) {
	table, group := seats.New(4), new(seats.Group)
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
		t.Fatal("the heavy seat's room was not freed")
	}
}
