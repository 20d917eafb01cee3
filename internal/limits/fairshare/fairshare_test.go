package fairshare

import "testing"

func fill(s *Share) (n int) {
	for s.Take() {
		n++
	}
	return n
}

func TestAFloodLeavesRoomForOthers(t *testing.T) {
	limit := New(800)
	flood := limit.Share()
	if got := fill(flood); got != 700 {
		t.Errorf("the first share took %d of 800, want 700", got)
	}
	if !flood.Crowded() || limit.Share().Crowded() {
		t.Error("want the full share crowded, and a new one not")
	}
	total := 700
	for range 10 {
		total += fill(limit.Share())
	}
	if total != 800 {
		t.Errorf("all shares took %d, want the limit of 800", total)
	}
	flood.Return()
	if got := fill(limit.Share()); got != 1 {
		t.Errorf("%d places after one was returned", got)
	}
}
