//go:build linux

package main

import (
	"slices"
	"time"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func init() { rig.Register("scale", scaleSuite) }

const (
	usualSize, tenfoldSize = "the usual size", "ten times it"

	startUnit, memoryUnit   = "seconds until ready", "MiB resident when ready"
	requestUnit, changeUnit = "µs of CPU a request", "ms from a slice's write to traffic"
	editUnit                = "ms from the write to traffic"
)

var (
	linear = []rig.Target{rig.AtMost(10, usualSize)}
	flat   = []rig.Target{rig.AtMost(1.5, usualSize)}
)

// bySize holds a value for 1 and for 10 times the usual size.
type bySize[T any] map[int]T

func bothSizes(start func(b *rig.B, times int) rig.Trial) []rig.Contender {
	return []rig.Contender{
		{Name: tenfoldSize, Start: func(b *rig.B) rig.Trial { return start(b, 10) }},
		{Name: usualSize, Start: func(b *rig.B) rig.Trial { return start(b, 1) }},
	}
}

// recorded is for figures that were taken along with another row's.
func recorded(figures bySize[[]float64]) []rig.Contender {
	return bothSizes(func(_ *rig.B, times int) rig.Trial {
		return func(time.Duration) rig.Sample {
			next := figures[times][0]
			figures[times] = figures[times][1:]
			return rig.Sample{Value: next}
		}
	})
}

func scaleSuite(b *rig.B) {
	pins := b.Size(1_000_000, 20_000)
	if b.Wants("pick", "pin-bytes") {
		pickRows(b, pins)
	}
	starts, serving := b.Wants("start", "memory"), b.Wants("request", "new-key", "change", "change-beside-routes", "changes-under-load", "ingress-change", "service-change")
	pinned := b.Wants("pins-start", "pins-memory", "pins-request", "pins-change")
	gateway := b.Wants("httproute-change")
	if !starts && !serving && !pinned && !gateway {
		return
	}

	c := cluster.Start(b, cluster.Controllers()) // the benchmark writes the slices
	estates := bySize[*estate]{1: newEstate(b, c, 1), 10: newEstate(b, c, 10)}
	process.StartCmd(b, nginxCommand(b, "http {"+nginxBasics+`
server {
  listen 8080 backlog=4096;
  add_header `+echo.Header+` $server_addr;
  location = /first { return 200; }
  location / { if ($http_x_expect != $server_addr) { return 409; } return 200 "ok\n"; }
}}`)).WaitForPort("127.0.0.1:8080")

	if starts {
		startRows(b, "", append(slices.Clip(linear), rig.AtMost(88)), min(b.Repeats, 3), func(times int) (took time.Duration, rss int64) {
			b.Scope(func(b *rig.B) {
				f, ready := estates[times].serve(b)
				took, rss = ready, f.RSS()
			})
			return took, rss
		})
	}
	if serving {
		servingRows(b, estates)
	}
	if pinned {
		pinnedRows(b, estates, pins)
	}
	if gateway { // last, since it adds to the estates
		installGatewayAPI(b, c)
		estates[1].addHTTPRoutes(b)
		estates[10].addHTTPRoutes(b)
		b.Row(rig.Row{Name: "httproute-change", Unit: editUnit, Targets: flat, Contenders: served(estates, editToTraffic(editHTTPRoute))})
	}
}

// pickRows call the affinity package in this process.
func pickRows(b *rig.B, pins int) {
	trials, bytes := bySize[rig.Trial]{}, bySize[[]float64]{}
	for _, times := range []int{1, 10} {
		keys := randomKeys(times * pins)
		pick, each := pinAllWeighed(b, keys)
		trials[times], bytes[times] = timeLookups(keys, pick), []float64{each}
	}
	b.Row(rig.Row{Name: "pick", Unit: "ns a pinned pick", Cold: true, Targets: flat,
		Contenders: bothSizes(func(_ *rig.B, times int) rig.Trial { return trials[times] })})
	b.Row(rig.Row{Name: "pin-bytes", Unit: "bytes a pin", Cold: true, Repeats: 1, Targets: []rig.Target{rig.AtMost(150)}, Contenders: recorded(bytes)})
}

// startRows takes the time and the memory from the same starts.
func startRows(b *rig.B, prefix string, ofMemory []rig.Target, repeats int, start func(times int) (took time.Duration, rss int64)) {
	seconds, memory := bySize[[]float64]{}, bySize[[]float64]{}
	for range repeats {
		for _, times := range []int{10, 1} {
			took, rss := start(times)
			seconds[times], memory[times] = append(seconds[times], took.Seconds()), append(memory[times], float64(rss)/(1<<20))
		}
	}
	b.Row(rig.Row{Name: prefix + "start", Unit: startUnit, Cold: true, Repeats: repeats, Targets: linear, Contenders: recorded(seconds)})
	b.Row(rig.Row{Name: prefix + "memory", Unit: memoryUnit, Cold: true, Repeats: repeats, Targets: ofMemory, Contenders: recorded(memory)})
}

// served starts a Limpet for each size.
func served(estates bySize[*estate], trial func(*rig.B, *estate, *httpFront) rig.Trial) []rig.Contender {
	return bothSizes(func(b *rig.B, times int) rig.Trial {
		e := estates[times]
		f, _ := e.serve(b)
		for i, placed := 0, e.placed(); i < 5000; i++ {
			f.sessions = append(f.sessions, placed(i))
		}
		return trial(b, e, f)
	})
}

func servingRows(b *rig.B, estates bySize[*estate]) {
	b.Row(rig.Row{Name: "request", Unit: requestUnit, Targets: flat, Contenders: served(estates, func(b *rig.B, _ *estate, f *httpFront) rig.Trial {
		return costOf(wrk("/", 64)(b, f))
	})})
	b.Row(rig.Row{Name: "new-key", Unit: requestUnit, Targets: flat, Contenders: served(estates, func(b *rig.B, e *estate, f *httpFront) rig.Trial {
		placed, n := e.placed(), 0
		return costOf(withoutRepeats(b, f, func() httpSession { n++; return placed(n) }))
	})})
	b.Row(rig.Row{Name: "change", Unit: changeUnit, Targets: flat, Contenders: served(estates, changeToTraffic)})
	b.Row(rig.Row{Name: "change-beside-routes", Unit: changeUnit + ", slowest of 100", Repeats: 3, Targets: flat, Contenders: served(estates, changeBesideRoutes)})
	b.Row(rig.Row{Name: "ingress-change", Unit: editUnit, Targets: flat, Contenders: served(estates, editToTraffic(editIngress))})
	b.Row(rig.Row{Name: "service-change", Unit: editUnit, Targets: flat, Contenders: served(estates, editToTraffic(editService))})
	b.Row(rig.Row{
		Name: "changes-under-load", Unit: "endpoint changes a second, with no request failed", Repeats: 3,
		Targets: []rig.Target{rig.AtLeast(100)}, Contenders: served(estates, changesUnderLoad),
	})
}

// costOf turns requests per CPU-second into microseconds a request.
func costOf(load rig.Trial) rig.Trial {
	return func(d time.Duration) rig.Sample {
		s := load(d)
		s.Value = 1e6 / s.Value
		return s
	}
}

// withoutRepeats loads a proxy with sessions of which it draws one for each request.
func withoutRepeats(b *rig.B, f *httpFront, draw func() httpSession) rig.Trial {
	rate := 40_000.0
	return func(d time.Duration) (s rig.Sample) {
		for enough := false; !enough; {
			f.sessions = make([]httpSession, int(1.5*rate*d.Seconds()))
			for i := range f.sessions {
				f.sessions[i] = draw()
			}
			b.Scope(func(b *rig.B) { s = wrk("/", 64)(b, f)(d) })
			enough, rate = s.Rate*d.Seconds() < float64(len(f.sessions)), max(rate, s.Rate) // else wrk went round again
		}
		return s
	}
}
