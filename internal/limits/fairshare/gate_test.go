package fairshare

import (
	"context"
	"testing"
)

func TestAGateDrains(t *testing.T) {
	var g Gate
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if !g.Enter() || g.Drain(ended) == nil || g.Enter() {
		t.Fatal("want work admitted, waited for, and then no more")
	}
	go g.Leave()
	if g.Drain(t.Context()) != nil || g.Drain(ended) != nil {
		t.Error("an empty gate did not drain")
	}
}
