package pools

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
)

func newRegistry(memory int64) *Registry {
	return New(Options{Memory: memory, Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()})
}

func pickNew(t *testing.T, r *Registry, name string, keys int) (last affinity.Choice) {
	t.Helper()
	pool := r.Pool(name)
	pool.Update([]affinity.Pod{{Name: "x/p", State: affinity.Ready}})
	for range keys {
		var err error
		if last, err = pool.TryPick(affinity.Request{Key: affinity.RandomKey()}); err != nil {
			t.Fatal(err)
		}
	}
	return last
}

func TestFloodsStayWithinTheMemoryBudgetAndLeaveRoom(t *testing.T) {
	const budget = 4000
	r := newRegistry(budget * pinBytes)
	for range 30 {
		for i := range 3 {
			pickNew(t, r, fmt.Sprint("x/flooded-", i), 500)
		}
		r.sweep()
	}
	total := 0
	for _, pool := range r.All() {
		total += pool.Stats().Pins
	}
	if total < budget/2 || total > budget*4/5 {
		t.Errorf("%d pins, want about three quarters of %d", total, budget)
	}
	if pickNew(t, r, "x/quiet", 500); r.Pool("x/quiet").Stats() != (affinity.Stats{Pins: 500}) {
		t.Errorf("another pool: %+v", r.Pool("x/quiet").Stats())
	}
}

func TestARaisedLimitThatMemoryCannotHoldIsReported(t *testing.T) {
	const pins = 10_000_000
	for memory, want := range map[int64]bool{0: false, 2 * pins * pinBytes: false, pins * pinBytes: true} {
		var log strings.Builder
		New(Options{MaxPins: pins, Memory: memory, Log: slog.New(slog.NewTextHandler(&log, nil)), Metrics: prometheus.NewRegistry()})
		if strings.Contains(log.String(), "--max-pins") != want {
			t.Errorf("with %d bytes, the log is %q", memory, log.String())
		}
	}
}

func TestAPoolOutlivesItsServiceOnlyWhileItHasPins(t *testing.T) {
	r := newRegistry(0)
	pickNew(t, r, "x/pinned", 1)
	r.Pool("x/empty").Update([]affinity.Pod{{Name: "x/p"}})
	member := r.Pool("x/empty").Members()[0]
	r.Pool("x/idle")
	r.Retain(map[string]bool{"x/idle": false})
	r.sweep()
	if r.Find("x/pinned") == nil || r.Find("x/idle") == nil || r.Find("x/empty") != nil || len(r.InUse()) != 1 {
		t.Errorf("%d pools, %d in use", len(r.All()), len(r.InUse()))
	}
	if member.Context().Err() == nil {
		t.Error("a member outlives its pool")
	}
}
