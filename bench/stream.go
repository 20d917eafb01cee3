//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"time"

	"limpet.dev/limpet/bench/rig"
)

func init() { rig.Register("stream", streamSuite) }

// A streamProxy sends each client address to one of the pods, at port 9000.
type streamProxy struct {
	name  string
	start func(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy
}

func streamSuite(b *rig.B) {
	limpet, haproxy := streamProxy{"Limpet", startLimpetStream}, streamProxy{"HAProxy", haproxyStream("")}
	splicing := streamProxy{"HAProxy splicing", haproxyStream("option splice-request\n  option splice-response")}
	row := func(name, unit string, pod streamPod, load streamLoad, peers ...streamProxy) {
		var pods []netip.Addr
		r := rig.Row{Name: name, Unit: unit + " per CPU-second", Close: true, Setup: func(b *rig.B) {
			pods = newPodIPs(3)
			for i, ip := range pods {
				pod(b, netip.AddrPortFrom(ip, 9000), byte(i+1))
			}
		}}
		var names []string
		for _, proxy := range append([]streamProxy{limpet}, peers...) {
			names = append(names, proxy.name)
			r.Contenders = append(r.Contenders, rig.Contender{Name: proxy.name, Start: func(b *rig.B) rig.Trial {
				addr := freeAddr()
				p, clients := proxy.start(b, addr, pods), newStreamClients(addr)
				return func(d time.Duration) rig.Sample {
					return p.Measure(func() float64 {
						work, err := load(clients, time.Now().Add(d))
						b.Check(err)
						return work
					})
				}
			}})
		}
		r.Targets = []rig.Target{rig.AtLeast(1, names[1:]...)}
		b.Row(r)
	}
	row("bytes", "MiB", tcpPod(sendForever), (*streamClients).download, haproxy, splicing)
	row("messages", "round trips", tcpPod(answerEach), roundTrips("tcp"), haproxy)
	row("connections", "connections", tcpPod(answerOnce), (*streamClients).reconnect, haproxy)
	row("udp", "round trips", udpPod, roundTrips("udp"), streamProxy{"nginx", startNginxUDP})
}

func startLimpetStream(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy {
	const ports = "[{name: tcp, port: 9000}, {name: udp, port: 9000, protocol: UDP}]"
	listen := netip.MustParseAddrPort(addr)
	return startLimpet(b, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: app, annotations: {limpet.dev/listen: "%[1]d:9000,%[1]d:9000/udp"}}
spec: {sessionAffinity: ClientIP, ports: %s}`, listen.Port(), ports)+endpointSlice("app", ports, pods), "--stream-bind="+listen.Addr().String())
}

func haproxyStream(options string) func(*rig.B, string, []netip.Addr) *rig.Proxy {
	return func(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy {
		p := startHAProxy(b, fmt.Sprintf(`
global
  nbthread 1
  maxconn 4000
  tune.pipesize 1048576
listen app
  mode tcp
  bind %s
  timeout connect 10s
  timeout client 5m
  timeout server 5m
  option tcp-smart-accept
  option tcp-smart-connect
  %s
  balance roundrobin
  stick-table type ip size 1m expire 3h
  stick on src
%s`, addr, options, forEachPod(pods, "  server {name} {ip}:9000")))
		p.WaitForPort(addr)
		return p
	}
}

func startNginxUDP(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy {
	p := b.StartProxyCmd(nginxCommand(b, fmt.Sprintf(`stream {
upstream app {
  hash $remote_addr consistent;
  %s
}
server {
  listen %[2]s udp rcvbuf=4m sndbuf=4m;
  proxy_pass app;
  proxy_timeout 2m;
}
server { listen %[2]s; return up; } # only to tell when nginx is ready
}`, forEachPod(pods, "server {ip}:9000;"), addr)))
	p.WaitForPort(addr)
	return p
}
