//go:build linux

package main

import (
	"context"
	"log/slog"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/session/pinstore"
	"limpet.dev/limpet/internal/session/pools"
	"limpet.dev/limpet/test/valkey"
)

func init() { rig.Register("stores", storesSuite) }

// keyedApp is the Service app with a header key, on every host.
const keyedApp = `
apiVersion: v1
kind: Service
metadata: {name: app, annotations: {limpet.dev/affinity: "header:X-Key"}}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app}
spec: {defaultBackend: {service: {name: app, port: {number: 80}}}}`

const appPorts = "[{name: http, port: 8080}]"

func storesSuite(b *rig.B) {
	var pods httpPods
	var loads rig.Together
	withStore := func(name string, spec func(*rig.B) string) rig.Contender {
		return rig.Contender{Name: name, Start: func(b *rig.B) rig.Trial {
			keys := b.Size(10_000, 1000)
			load := wrk("/", 64)(b, openKeyed(b, spec(b), pods, keys))
			// A pin's second use is written to the store too, so it is warm only after that.
			for d := time.Second; load(d).Rate*d.Seconds() < float64(keys); {
				d *= 2
			}
			return loads.Add(load)
		}}
	}
	b.Row(rig.Row{
		Name: "warm", Unit: perRequest, Cold: true, Setup: func(b *rig.B) { pods = startHTTPPods(b) },
		Contenders: []rig.Contender{
			withStore("Valkey", func(b *rig.B) string { return "valkey://" + valkey.Start(b).Addr }),
			withStore("file", func(b *rig.B) string { return "file:" + filepath.Join(b.TempDir(), "pins.db") }),
			withStore("memory", func(*rig.B) string { return "memory" }),
		},
		Targets: []rig.Target{rig.AtLeast(0.95, "memory"), {Of: "file", AtLeast: 0.95, Against: []string{"memory"}}},
	})
	b.Row(rig.Row{
		Name: "new-key", Unit: "round trips to Valkey", Cold: true, Repeats: 1, Targets: []rig.Target{rig.AtMost(1.01)},
		Contenders: []rig.Contender{{Name: "Limpet", Start: newKeyTrips}},
	})
	var early, late float64
	b.Row(rig.Row{
		Name: "expiry", Unit: "MiB of live heap", Cold: true, Repeats: 1, Targets: []rig.Target{rig.AtMost(1.25, "the second quarter")},
		Setup:      func(b *rig.B) { early, late = heapOverExpiringKeys(b) },
		Contenders: []rig.Contender{measured("the last quarter", &late), measured("the second quarter", &early)},
	})
}

// openKeyed starts Limpet with that --pins, and begins sessions through it.
func openKeyed(b *rig.B, pins string, pods httpPods, sessions int) *httpFront {
	return httpProxy{start: func(b *rig.B, s httpSite) *rig.Proxy {
		return startLimpet(b, keyedApp+endpointSlice("app", appPorts, s.pods), "--http="+s.addr, "--pins="+pins)
	}}.open(b, httpSite{keyed: &byHeader}.over(pods), sessions)
}

// measured is a contender whose figure the row's set-up has found.
func measured(name string, value *float64) rig.Contender {
	return rig.Contender{Name: name, Start: func(*rig.B) rig.Trial {
		return func(time.Duration) rig.Sample { return rig.Sample{Value: *value} }
	}}
}

// newKeyTrips makes one request at a time, so each read of the server's is one round trip.
func newKeyTrips(b *rig.B) rig.Trial {
	server := valkey.Start(b)
	b.Version("Valkey", "valkey-server", "--version")
	front := openKeyed(b, "valkey://"+server.Addr, startHTTPPods(b), 1)
	reads := func() float64 {
		n, err := strconv.ParseFloat(regexp.MustCompile(`total_reads_processed:(\d+)`).FindStringSubmatch(server.CLI("info", "stats"))[1], 64)
		b.Check(err)
		return n
	}
	return func(time.Duration) rig.Sample {
		const keys = 5000
		front.sessions = make([]httpSession, keys+1)
		before := reads()
		for i := range keys {
			b.Check(front.begin(http.DefaultClient, i+1))
		}
		return rig.Sample{Value: (reads() - before) / keys}
	}
}

// heapOverExpiringKeys passes an hour's keys, at 100 new ones a second with a
// timeout of three minutes, through a pool with a pin file, 120 times as fast.
// It returns the heap's median in the second and the last quarter: in the first the table
// is still growing, and a peak shows only whether a write was under way.
func heapOverExpiringKeys(b *rig.B) (early, late float64) {
	const (
		speed, steps = 120, 300
		timeout      = 3 * time.Minute / speed
		perStep      = 100 * 3600 / steps
	)
	before := liveHeap()
	log := slog.New(slog.DiscardHandler)
	store, err := pinstore.Open("file:"+filepath.Join(b.TempDir(), "pins.db"), pinstore.Options{Log: log, Metrics: prometheus.NewRegistry()})
	b.Check(err)
	registry := pools.New(pools.Options{Store: store, Log: log, Metrics: prometheus.NewRegistry()})
	pool := registry.Pool("default/app")
	pool.Update([]affinity.Pod{{Name: "default/pod-0", State: affinity.Ready}})
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() { registry.Run(ctx); close(stopped) }()
	b.Cleanup(func() { stop(); <-stopped; b.Check(store.Close()) })

	pace := time.NewTicker(time.Hour / speed / steps)
	defer pace.Stop()
	total := b.Size(steps, steps/10)
	var heaps [4][]float64
	for step := range total {
		var picks errgroup.Group
		for range perStep {
			picks.Go(func() error {
				_, err := pool.Pick(ctx, affinity.Request{Key: affinity.RandomKey(), Timeout: timeout})
				return err
			})
		}
		b.Check(picks.Wait())
		if <-pace.C; step%5 == 0 {
			quarter := step * 4 / total
			heaps[quarter] = append(heaps[quarter], (liveHeap()-before)/(1<<20))
		}
	}
	if !store.Up() {
		b.Fatalf("the store failed")
	}
	return rig.Percentile(heaps[1], 0.5), rig.Percentile(heaps[3], 0.5)
}
