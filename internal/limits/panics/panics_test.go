package panics

import (
	"bytes"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

func faulty() { panic(strings.Repeat("long ", 100_000)) }

func TestEveryPanicIsCountedAndOneIsLogged(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	places[DNS].log = rate.Sometimes{Interval: time.Hour}
	before, cleaned := DNS.Count(), 0
	for range 100 {
		func() {
			defer DNS.Recover(func() { cleaned++; faulty() })
			faulty()
		}()
	}
	if DNS.Catch(func() {}) || !DNS.Catch(faulty) || !Raises(faulty) || cleaned != 100 {
		t.Errorf("wrong reports, or %d clean-ups", cleaned)
	}
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "panics.faulty") || len(text) > 10_000 {
		t.Errorf("want one short line with the stack, got %.2000s", text)
	}

	registry := prometheus.NewRegistry()
	Register(registry)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	counts := map[string]float64{}
	for _, m := range families[0].GetMetric() {
		counts[m.GetLabel()[0].GetValue()] = m.GetCounter().GetValue()
	}
	if len(counts) != len(places) || counts["dns"] != float64(before+201) || counts["http"] != 0 {
		t.Errorf("the metric has %v", counts)
	}
}

func TestNoPanicAllocatesNothing(t *testing.T) {
	calls := 0
	if n := testing.AllocsPerRun(100, func() {
		defer HTTP.Recover(func() { calls-- })
		HTTP.Catch(func() { calls++ })
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestALockLeftHeldEndsTheProcess(t *testing.T) {
	if os.Getenv("LEAVE_A_LOCK") != "" {
		MustReturn(time.Millisecond, func() { time.Sleep(50 * time.Millisecond) }) // slow, but nothing has panicked
		var mu sync.Mutex
		HTTP.Catch(func() { mu.Lock(); panic("first") })
		MustReturn(time.Millisecond, mu.Lock)
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), "LEAVE_A_LOCK=1")
	out, err := child.CombinedOutput()
	if _, after, _ := strings.Cut(string(out), "panic=first"); err == nil || !strings.Contains(after, "left a lock held") {
		t.Errorf("%v: %s", err, out)
	}
}
