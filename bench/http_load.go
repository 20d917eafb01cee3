//go:build linux

package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/process"
)

// The script sends the sessions' requests in turn, from a random start. A form feed ends each.
const wrkScript = `
local requests, at = {}, 0
function init(args)
  for text in io.open(args[1]):read("*a"):gmatch("(.-)\f") do requests[#requests + 1] = text end
  math.randomseed(os.time())
  at = math.random(#requests)
end
function request()
  at = at % #requests + 1
  return requests[at]
end
function done(summary, latency)
  local e = summary.errors
  print(string.format("result %d %d %d %d %d", summary.requests, summary.bytes, latency:percentile(99),
    e.status, e.connect + e.read + e.write + e.timeout))
end
`

// wrk loads a proxy in a closed loop over HTTP/1.1.
func wrk(path string, connections int) httpLoad {
	return func(b *rig.B, f *httpFront) rig.Trial {
		b.Version("wrk", "wrk", "--version")
		var text strings.Builder
		for _, s := range f.sessions {
			text.WriteString(s.request(path) + "\f")
		}
		script, requests := b.File("load.lua", wrkScript), b.File("requests", text.String())
		return func(d time.Duration) rig.Sample {
			var p99 time.Duration
			var done float64
			sample := f.Measure(func() float64 {
				out := process.Run(b, "wrk", "-t1", fmt.Sprint("-c", connections), fmt.Sprintf("-d%.0fs", d.Seconds()),
					"--timeout=30s", "-s", script, f.localURL(path), "--", requests)
				n := scan(b, out, `result (\d+) (\d+) (\d+) (\d+) (\d+)`)
				if n[3]+n[4] > 0 {
					b.Fatalf("of %v requests, %v reached the wrong pod or were refused, and %v broke", n[0], n[3], n[4])
				}
				if f.large && n[1] < n[0]*(1<<20) {
					b.Fatalf("%v responses had only %v bytes", n[0], n[1])
				}
				done, p99 = n[0], time.Duration(n[2])*time.Microsecond
				return done
			})
			sample.Rate, sample.P99 = done/d.Round(time.Second).Seconds(), p99 // without wrk's start
			return sample
		}
	}
}

// localURL names the proxy as its certificate does: load generators take SNI from the URL.
func (f *httpFront) localURL(path string) string {
	return strings.Replace(f.url(path), "127.0.0.1", "localhost", 1)
}

// h2load loads a proxy over HTTP/2. It can send only one cookie, so each pod has a
// process of its own, with 4 connections of 6 streams.
func h2load(b *rig.B, f *httpFront) rig.Trial {
	b.Version("h2load", "h2load", "--version")
	return func(d time.Duration) (sample rig.Sample) {
		b.Scope(func(b *rig.B) {
			var logs []string
			sample = f.Measure(func() (done float64) {
				var loads []*process.Process
				for _, s := range f.onePerPod() {
					logs = append(logs, b.File("log", ""))
					loads = append(loads, process.Start(b, "h2load", "-c4", "-m6", fmt.Sprintf("-D%.0f", d.Seconds()),
						"--npn-list=h2", "--log-file="+logs[len(logs)-1], "--connect-to="+f.addr,
						"-H", s.field, "-H", "X-Expect: "+s.pod, "https://"+siteHost+"/"))
				}
				for _, load := range loads {
					load.Wait()
					n := scan(b, load.Output(), `(?s)protocol: h2\n.* (\d+) succeeded, (\d+) failed, (\d+) errored, (\d+) timeout.* (\d+) 3xx`)
					if bad := n[1] + n[2] + n[3] + n[4]; bad > 0 {
						b.Fatalf("%v requests reached the wrong pod or failed", bad)
					}
					done += n[0]
				}
				return done
			})
			sample.P99 = rig.Percentile(readH2loadLogs(b, logs), 0.99)
		})
		return sample
	}
}

func readH2loadLogs(b *rig.B, paths []string) (latencies []time.Duration) {
	for _, path := range paths {
		text, err := os.ReadFile(path)
		b.Check(err)
		for line := range strings.Lines(string(text)) { // start, status, microseconds
			micros, err := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, '\t')+1:]))
			b.Check(err)
			latencies = append(latencies, time.Duration(micros)*time.Microsecond)
		}
	}
	return latencies
}

// scan returns the numbers that a pattern's groups find in a tool's output.
func scan(b *rig.B, out, pattern string) (numbers []float64) {
	match := regexp.MustCompile(pattern).FindStringSubmatch(out)
	if match == nil {
		b.Fatalf("no result in:\n%s", out)
	}
	for _, group := range match[1:] {
		n, err := strconv.ParseFloat(group, 64)
		b.Check(err)
		numbers = append(numbers, n)
	}
	return numbers
}
