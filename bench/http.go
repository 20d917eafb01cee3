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

func httpSuite(b *rig.B) {
	var pods httpPods
	setup := func(b *rig.B) { pods = startHTTPPods(b) }
	// each makes contenders of proxies that serve a site with so many sessions.
	each := func(site httpSite, sessions int, load func(*rig.B, *httpFront) rig.Trial, proxies ...httpProxy) []rig.Contender {
		var contenders []rig.Contender
		for _, proxy := range proxies {
			contenders = append(contenders, rig.Contender{Name: proxy.name, Start: func(b *rig.B) rig.Trial {
				return load(b, proxy.open(b, site.over(pods), sessions))
			}})
		}
		return contenders
	}
	plain, secure := httpSite{}, httpSite{tls: true}
	ahead := rig.AtLeast(1.1, "HAProxy", "nginx")

	b.Row(rig.Row{
		Name: "cookie-64", Unit: perRequest, Close: true, Setup: setup,
		Contenders: each(plain, cookieSessions, wrk("/", 64), limpetHTTP, haproxyHTTP, nginxHTTP, traefikFastHTTP, traefikHTTP),
		Targets:    []rig.Target{ahead, rig.AtLeast(2, traefikFastHTTP.name)},
	})
	b.Row(rig.Row{
		Name: "cookie-1000", Unit: perRequest, Close: true, Setup: setup,
		Contenders: each(plain, cookieSessions, wrk("/", 1000), limpetHTTP, haproxyHTTP, nginxHTTP),
		Targets:    []rig.Target{ahead},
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
			Contenders: each(httpSite{keyed: &byHeader}, b.Size(100_000, 2000), wrk("/", connections), limpetHTTP, haproxyHTTP),
			Targets:    []rig.Target{rig.AtLeast(1.1, "HAProxy")},
		})
	}
	for _, key := range []*httpKey{&byJWT, &byJSON} {
		name, _, _ := strings.Cut(key.limpet, ":")
		b.Row(rig.Row{
			Name: name + "-64", Unit: perRequest, Setup: setup,
			Contenders: each(httpSite{keyed: key}, b.Size(10_000, 2000), wrk("/", 64), limpetHTTP, haproxyHTTP),
			Targets:    []rig.Target{rig.AtLeast(1.1, "HAProxy")},
		})
	}

	// All get half the top rate of the faster peer, which is also the one to compare with.
	var rate float64
	target := []rig.Target{rig.AtMost(1.2, "HAProxy")}
	b.Row(rig.Row{
		Name: "open-loop", Unit: "p99 in ms", Targets: target,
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
		Name: "tls-h1", Unit: perRequest, Setup: setup,
		Contenders: each(secure, cookieSessions, wrk("/", 64), limpetHTTP, haproxyHTTP, nginxHTTP),
		Targets:    []rig.Target{rig.AtLeast(0.9, "HAProxy")},
	})
	b.Row(rig.Row{
		Name: "tls-h2", Unit: perRequest, Close: true, Setup: setup,
		Contenders: each(secure, cookieSessions, h2load, limpetHTTP, haproxyHTTP, nginxHTTP, traefikFastHTTP, traefikHTTP),
		Targets:    []rig.Target{rig.AtLeast(1.5, traefikFastHTTP.name, traefikHTTP.name), rig.AtLeast(1, "HAProxy", "nginx")},
	})
	b.Row(rig.Row{
		Name: "1mib", Unit: perRequest, Close: true, Setup: setup,
		Contenders: each(httpSite{large: true}, cookieSessions, wrk("/large", 16), limpetHTTP, haproxyHTTP, nginxHTTP),
		Targets:    []rig.Target{rig.AtLeast(1, "HAProxy")},
	})
	b.Row(webSocketRow(b, limpetHTTP, haproxyHTTP, nginxHTTP))
}
