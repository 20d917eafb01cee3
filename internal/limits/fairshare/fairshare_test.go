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

func TestAKeyKeepsItsPlacesBetweenUsers(t *testing.T) {
	k := NewKeyed[string](800)
	if s := k.Join("a"); s.TakeN(Most(800)+1) || !s.TakeN(Most(800)) {
		t.Fatal("want one share to take exactly Most")
	}
	k.Leave("a")
	if k.Join("a").Take() || !k.Join("b").TakeN(50) {
		t.Error("want the full share refused, and another admitted")
	}
	k.Join("a").Add(-Most(800))
	k.Leave("a")
	k.Leave("a")
	if len(k.shares) != 1 {
		t.Errorf("%d shares are kept, want only the one in use", len(k.shares))
	}
}
