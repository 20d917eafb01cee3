//go:build linux

package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/churn"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func init() { rig.Register("churn", churnSuite) }

func churnSuite(b *rig.B) {
	sessions := b.Size(10_000, 1000)
	var pods []netip.Addr
	moves := func(name string, scale func(b *rig.B, addr string) func([]netip.Addr)) rig.Contender {
		return rig.Contender{Name: name, Start: func(b *rig.B) rig.Trial {
			return func(time.Duration) rig.Sample { return rig.Sample{Value: movedInScaleUp(b, pods, sessions, scale)} }
		}}
	}
	b.Row(rig.Row{
		Name: "scale-up", Unit: fmt.Sprintf("of %d sessions moved when 3 pods become 10", sessions), Cold: true, Repeats: 1,
		Setup: func(b *rig.B) {
			pods = newPodIPs(10)
			for i, ip := range pods {
				pod, err := echo.Start(fmt.Sprint("pod-", i), ip, 8080)
				b.Check(err)
				b.Cleanup(pod.Close)
			}
		},
		Contenders: []rig.Contender{moves("Limpet", scaleLimpet), moves("HAProxy", scaleByRestart(hashingHAProxy)), moves("nginx", scaleByRestart(hashingNginx))},
		Targets:    []rig.Target{rig.AtMost(0)},
	})

	cycles := b.Size(3, 1)
	b.Row(rig.Row{
		Name: "faults", Unit: fmt.Sprintf("faults in %d cycles of churn, with %d sessions", cycles, sessions), Cold: true, Repeats: 1,
		Targets: []rig.Target{rig.AtMost(0)},
		Contenders: []rig.Contender{{Name: "Limpet", Start: func(b *rig.B) rig.Trial {
			return func(time.Duration) rig.Sample {
				v := churn.Run(b, cluster.Start(b), churn.Options{Seed: 2, Sessions: sessions, Cycles: cycles})
				b.Logf("%s", v)
				return rig.Sample{Value: float64(v.Faults())}
			}
		}}},
	})
}

// movedInScaleUp takes a proxy's way of being given pods, the first time to start it.
func movedInScaleUp(b *rig.B, pods []netip.Addr, sessions int, start func(*rig.B, string) func([]netip.Addr)) (moved float64) {
	front := &httpFront{httpSite: httpSite{keyed: &byHeader, addr: freeAddr()}, sessions: make([]httpSession, sessions+1000)}
	scale, client := start(b, front.addr), &http.Client{Transport: &http.Transport{}}
	visit := func(pods []netip.Addr) []httpSession {
		scale(pods)
		client.CloseIdleConnections()
		next := sessions
		process.Eventually(b, "a new session reaches the last pod", func() bool {
			next++
			return front.begin(client, next) == nil && front.sessions[next].pod == fmt.Sprint("pod-", len(pods)-1)
		})
		for i := range sessions {
			b.Check(front.begin(client, i))
		}
		return slices.Clone(front.sessions[:sessions])
	}
	before, after := visit(pods[:3]), visit(pods)
	for i := range before {
		if before[i].pod != after[i].pod {
			moved++
		}
	}
	return moved
}

func scaleLimpet(b *rig.B, addr string) func([]netip.Addr) {
	dir := b.TempDir()
	startLimpet(b, keyedApp, "-f", dir, "--http="+addr)
	return func(pods []netip.Addr) {
		b.Check(os.WriteFile(filepath.Join(dir, "pods.yaml"), []byte(endpointSlice("app", appPorts, pods)), 0o600))
	}
}

// scaleByRestart suits a proxy that only hashes, and so has no state to lose.
func scaleByRestart(start func(*rig.B, string, []netip.Addr) *rig.Proxy) func(*rig.B, string) func([]netip.Addr) {
	return func(b *rig.B, addr string) func([]netip.Addr) {
		var running *rig.Proxy
		return func(pods []netip.Addr) {
			if running != nil {
				running.Kill()
			}
			running = start(b, addr, pods)
			running.WaitForPort(addr)
		}
	}
}

func hashingHAProxy(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy {
	return startHAProxy(b, fmt.Sprintf(`
listen app
  mode http
  timeout connect 10s
  timeout client 1m
  timeout server 1m
  maxconn 100
  bind %s
  balance hdr(x-key)
  hash-type consistent
%s`, addr, forEachPod(pods, "  server {name} {ip}:8080")))
}

func hashingNginx(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy {
	return b.StartProxyCmd(nginxCommand(b, fmt.Sprintf(`http {%s
upstream app { hash $http_x_key consistent; keepalive 16;
%s}
server { listen %s; location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; } }
}`, nginxBasics, forEachPod(pods, "server {ip}:8080;"), addr)))
}
