//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/bench/rig"
)

func init() { rig.Register("http", httpSuite) }

const (
	perRequest     = "requests per CPU-second"
	cookieSessions = 1000
)

// An httpLoad readies a load for a running proxy.
type httpLoad func(*rig.B, *httpFront) rig.Trial

// contenders has proxies serve a site with so many sessions. The row's set-up may fill pods.
func contenders(pods *httpPods, site httpSite, sessions int, load httpLoad, proxies ...httpProxy) (all []rig.Contender) {
	for _, proxy := range proxies {
		all = append(all, rig.Contender{Name: proxy.name, Start: func(b *rig.B) rig.Trial {
			return load(b, proxy.open(b, site.over(*pods), sessions))
		}})
	}
	return all
}

// timesThePeers is the target of so many times the better of HAProxy and nginx.
func timesThePeers(ratio float64) []rig.Target {
	return []rig.Target{rig.AtLeast(ratio, haproxyHTTP.name, nginxHTTP.name)}
}

func httpSuite(b *rig.B) {
	var pods httpPods
	setup := func(b *rig.B) { pods = startHTTPPods(b) }
	each := func(site httpSite, sessions int, load httpLoad, proxies ...httpProxy) []rig.Contender {
		return contenders(&pods, site, sessions, load, proxies...)
	}
	plain, secure := httpSite{}, httpSite{tls: true}

	// wrk connects anew in each trial, which with a thousand connections would be much of its work.
	over := map[int]httpLoad{64: wrk("/", 64), 1000: keptConnections(1000)}

	for _, connections := range []int{64, 1000} {
		b.Row(rig.Row{
			Name: fmt.Sprint("cookie-", connections), Unit: perRequest, Close: true, Setup: setup, Targets: timesThePeers(1.25),
			Contenders: each(plain, cookieSessions, over[connections], limpetHTTP, haproxyHTTP, nginxHTTP),
		})
	}
	b.Row(rig.Row{
		Name: "traefik-h1", Unit: perRequest, Repeats: 3, Setup: setup, Targets: []rig.Target{rig.AtLeast(2, traefikHTTP.name)},
		Contenders: each(plain, cookieSessions, wrk("/", 64), limpetHTTP, traefikHTTP),
	})
	b.Row(rig.Row{
		Name: "traefik-h2", Unit: perRequest, Repeats: 3, Setup: setup, Targets: []rig.Target{rig.AtLeast(1.5, traefikHTTP.name)},
		Contenders: each(secure, cookieSessions, h2load, limpetHTTP, traefikHTTP),
	})
	var both rig.Together
	b.Row(rig.Row{
		Name: "beside-dialects", Unit: perRequest, Cold: true, Setup: setup,
		Contenders: each(plain, cookieSessions, func(b *rig.B, f *httpFront) rig.Trial {
			load := wrk("/", 64)(b, f)
			load(time.Second)
			return both.Add(load)
		}, limpetBesideDialects, limpetHTTP),
		Targets: []rig.Target{rig.AtLeast(0.95, limpetHTTP.name)},
	})
	b.Row(besideGatewayRow())
	for _, connections := range []int{64, 1000} {
		b.Row(rig.Row{
			Name: fmt.Sprint("header-", connections), Unit: perRequest, Setup: setup,
			Contenders: each(httpSite{keyed: &byHeader}, b.Size(100_000, 2000), afterOneUse(over[connections]), limpetHTTP, haproxyHTTP),
			Targets:    []rig.Target{rig.AtLeast(1.1, "HAProxy")},
		})
	}
	for _, key := range []*httpKey{&byJWT, &byJSON} {
		name, _, _ := strings.Cut(key.limpet, ":")
		b.Row(rig.Row{
			Name: name + "-64", Unit: perRequest, Setup: setup,
			Contenders: each(httpSite{keyed: key}, b.Size(10_000, 2000), afterOneUse(wrk("/", 64)), limpetHTTP, haproxyHTTP),
			Targets:    []rig.Target{rig.AtLeast(1.1, "HAProxy")},
		})
	}

	// All get half the top rate of the faster peer, which is also the one to compare with.
	var rate float64
	target := []rig.Target{rig.AtMost(1.2, "HAProxy")}
	b.Row(rig.Row{
		Name: "open-loop", Unit: "p99 in ms", Brief: true, Cold: true, Targets: target,
		Setup: func(b *rig.B) {
			setup(b)
			for _, peer := range []httpProxy{haproxyHTTP, nginxHTTP} {
				b.Scope(func(b *rig.B) {
					trial := wrk("/", 64)(b, peer.open(b, plain.over(pods), cookieSessions))
					rates := []float64{trial(time.Second).Rate, trial(time.Second).Rate, trial(time.Second).Rate}
					if slices.Sort(rates); rates[1]/2 > rate {
						rate, target[0] = rates[1]/2, rig.AtMost(1.2, peer.name)
					}
				})
			}
		},
		Contenders: each(plain, cookieSessions, func(b *rig.B, f *httpFront) rig.Trial { return openLoop(b, f, rate) },
			limpetHTTP, haproxyHTTP, nginxHTTP),
	})

	b.Row(rig.Row{
		Name: "tls-h1", Unit: perRequest, Brief: true, Setup: setup,
		Contenders: each(secure, cookieSessions, keptConnections(loadWorkers), limpetHTTP, haproxyHTTP, nginxHTTP),
		Targets:    []rig.Target{{AtLeast: 1, P99: 1.2, Against: []string{haproxyHTTP.name, nginxHTTP.name}}},
	})
	b.Row(rig.Row{
		Name: "tls-h2", Unit: perRequest, Close: true, Setup: setup, Targets: timesThePeers(1),
		Contenders: each(secure, cookieSessions, h2load, limpetHTTP, haproxyHTTP, nginxHTTP),
	})
	b.Row(rig.Row{
		Name: "1mib", Unit: perRequest, Close: true, Setup: setup, Targets: timesThePeers(1),
		Contenders: each(httpSite{large: true}, cookieSessions, wrk("/large", 16), limpetHTTP, haproxyHTTP, nginxHTTP),
	})
	for _, row := range []struct {
		name   string
		site   httpSite
		resume bool
	}{
		{"connect-plain", plain, false},
		{"connect-ecdsa", secure, false},
		{"connect-ecdsa-resumed", secure, true},
		{"connect-rsa", httpSite{tls: true, rsa: true}, false},
		{"connect-rsa-resumed", httpSite{tls: true, rsa: true}, true},
	} {
		b.Row(rig.Row{
			Name: row.name, Unit: "connections per CPU-second", Brief: true, Setup: setup, Targets: timesThePeers(1),
			Contenders: each(row.site, cookieSessions, newConnections(row.resume), limpetHTTP, haproxyHTTP, nginxHTTP),
		})
	}
	b.Row(threadsRow())
	b.Row(newSessionRow("new-session", true))
	b.Row(newSessionRow("new-session-replica", false))
	b.Row(grpcRow("grpc-unary", "calls per CPU-second", grpcUnary))
	b.Row(grpcRow("grpc-stream", "round trips per CPU-second", grpcStream))
	b.Row(webSocketMessagesRow())
	b.Row(eventsRow())
	b.Row(webSocketRow(b, limpetHTTP, haproxyHTTP, nginxHTTP))
}

// threadsRow lets all contenders use every core, since on a machine of two a second
// thread has to share one with the load.
func threadsRow() rig.Row {
	var pods httpPods
	row := rig.Row{
		Name: "threads", Unit: "µs of CPU a request", Brief: true, Setup: func(b *rig.B) { pods = startHTTPPods(b) },
		Targets: []rig.Target{rig.AtMost(1.1, "Limpet, one thread")},
	}
	for _, proxy := range []httpProxy{limpetHTTP, haproxyHTTP} {
		for _, threads := range []int{2, 1} {
			name := proxy.name + choose(threads == 1, ", one thread", ", two threads")
			row.Contenders = append(row.Contenders, rig.Contender{Name: name, Start: func(b *rig.B) rig.Trial {
				b.AllCores = true
				return costOf(keptConnections(loadWorkers)(b, proxy.open(b, httpSite{threads: threads}.over(pods), cookieSessions)))
			}})
		}
	}
	return row
}
