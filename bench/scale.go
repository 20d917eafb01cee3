//go:build linux

package main

import (
	"net/http"
	"sync"
	"time"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/echo"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func init() { rig.Register("scale", scaleSuite) }

const usualSize, tenfoldSize = "the usual size", "ten times it"

func scaleSuite(b *rig.B) {
	pins := b.Size(1_000_000, 20_000)
	b.Row(rig.Row{
		Name: "pins", Unit: "ns a pinned pick", Cold: true, Repeats: 3, Targets: []rig.Target{rig.AtMost(1.5, usualSize)},
		Contenders: bothSizes(func(b *rig.B, times int) rig.Trial {
			keys := randomKeys(times * pins)
			return timeLookups(keys, pinAll(b, keys))
		}),
	})
	b.Row(rig.Row{
		Name: "pin-memory", Unit: "bytes a pin", Cold: true, Repeats: 1, Targets: []rig.Target{rig.AtMost(150)},
		Contenders: bothSizes(func(b *rig.B, times int) rig.Trial {
			return func(time.Duration) rig.Sample {
				return rig.Sample{Value: bytesPerPin(b, randomKeys(times*pins))}
			}
		}),
	})
	if !b.Wants("start", "memory", "request", "change", "changes-under-load") {
		return
	}

	c := cluster.Start(b, cluster.Controllers()) // the benchmark writes the slices
	estates := map[int]*estate{1: newEstate(b, c, 1), 10: newEstate(b, c, 10)}
	backends := process.StartCmd(b, nginxCommand(b, "http {"+nginxBasics+`
server {
  listen 8080 backlog=4096;
  add_header `+echo.Header+` $server_addr;
  location = /first { return 200; }
  location / { if ($http_x_expect != $server_addr) { return 409; } return 200 "ok\n"; }
}}`))
	backends.WaitForPort("127.0.0.1:8080")

	fresh := func(figure func(*rig.Proxy, time.Duration) float64) []rig.Contender {
		return bothSizes(func(b *rig.B, times int) rig.Trial {
			return func(time.Duration) (s rig.Sample) {
				b.Scope(func(b *rig.B) {
					started := time.Now()
					p := estates[times].serve(b, httpSite{addr: freeAddr()})
					s.Value = figure(p, time.Since(started))
				})
				return s
			}
		})
	}
	linear := []rig.Target{rig.AtMost(10, usualSize)}
	b.Row(rig.Row{Name: "start", Unit: "seconds until ready", Cold: true, Repeats: 3, Targets: linear,
		Contenders: fresh(func(_ *rig.Proxy, took time.Duration) float64 { return took.Seconds() })})
	b.Row(rig.Row{Name: "memory", Unit: "MiB resident when ready", Cold: true, Repeats: 3, Targets: linear,
		Contenders: fresh(func(p *rig.Proxy, _ time.Duration) float64 { return float64(p.RSS()) / (1 << 20) })})

	serving := func(trial func(*rig.B, *estate, *httpFront) rig.Trial) []rig.Contender {
		return bothSizes(func(b *rig.B, times int) rig.Trial {
			e := estates[times]
			return trial(b, e, e.open(b))
		})
	}
	flat := []rig.Target{rig.AtMost(1.5, usualSize)}
	b.Row(rig.Row{Name: "request", Unit: "µs of CPU a request", Targets: flat, Contenders: serving(func(b *rig.B, _ *estate, f *httpFront) rig.Trial {
		load := wrk("/", 64)(b, f)
		return func(d time.Duration) rig.Sample {
			s := load(d)
			s.Value = 1e6 / s.Value
			return s
		}
	})})
	b.Row(rig.Row{Name: "change", Unit: "ms from a slice's write to traffic", Targets: flat, Contenders: serving(changeToTraffic)})
	b.Row(rig.Row{
		Name: "changes-under-load", Unit: "endpoint changes a second, with no request failed", Repeats: 3,
		Targets: []rig.Target{{AtLeast: 100}}, Contenders: serving(changesUnderLoad),
	})
}

func bothSizes(start func(b *rig.B, times int) rig.Trial) []rig.Contender {
	return []rig.Contender{
		{Name: tenfoldSize, Start: func(b *rig.B) rig.Trial { return start(b, 10) }},
		{Name: usualSize, Start: func(b *rig.B) rig.Trial { return start(b, 1) }},
	}
}

// changeToTraffic adds a pod to the large pool, and asks for it by name until it answers.
func changeToTraffic(b *rig.B, e *estate, f *httpFront) rig.Trial {
	return func(time.Duration) rig.Sample {
		var took []time.Duration
		for range 30 {
			started := time.Now()
			pod := e.replaceSpare(b, 0)
			for status := 0; status != http.StatusOK; time.Sleep(100 * time.Microsecond) {
				request, err := http.NewRequest(http.MethodGet, f.url("/pods/"+pod+"/first"), nil)
				b.Check(err)
				request.Host = siteHost
				response, err := http.DefaultClient.Do(request)
				b.Check(err)
				b.Check(response.Body.Close())
				if status = response.StatusCode; time.Since(started) > process.Patience {
					b.Fatalf("%s still answers %d", pod, status)
				}
			}
			took = append(took, time.Since(started))
		}
		return rig.Sample{Value: rig.Percentile(took, 0.5).Seconds() * 1000, P99: rig.Percentile(took, 0.99)}
	}
}

// changesUnderLoad offers 110 changes a second to the pool under load. wrk fails
// the trial if any request does.
func changesUnderLoad(b *rig.B, e *estate, f *httpFront) rig.Trial {
	load := wrk("/", 8)(b, f)
	return func(d time.Duration) rig.Sample {
		var writers sync.WaitGroup
		defer writers.Wait()
		started, each := time.Now(), int(110*d.Seconds()/spareSlices)
		var took [spareSlices]time.Duration
		for slice := range spareSlices {
			writers.Go(func() {
				for i := range each {
					time.Sleep(time.Until(started.Add(d * time.Duration(i*spareSlices+slice) / time.Duration(each*spareSlices))))
					e.replaceSpare(b, slice)
				}
				took[slice] = time.Since(started)
			})
		}
		s := load(d)
		writers.Wait()
		s.Value = float64(each*spareSlices) / rig.Percentile(took[:], 1).Seconds()
		return s
	}
}
