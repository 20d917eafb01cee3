//go:build linux

package main

import (
	"fmt"
	"net/netip"

	"limpet.dev/limpet/bench/rig"
)

func init() { rig.Register("stream", streamSuite) }

// A streamProxy sends each client address to one of the pods, at port 9000.
type streamProxy struct {
	name  string
	start func(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy
}

func streamSuite(b *rig.B) {
	limpet, haproxy := streamProxy{"Limpet", startLimpetStream}, streamProxy{"HAProxy", haproxyStream(false)}
	splicing := streamProxy{"HAProxy splicing", haproxyStream(true)}
	row := func(name, unit string, pod streamPod, load streamLoad, peers ...streamProxy) {
		var pods []netip.Addr
		r := rig.Row{Name: name, Unit: unit + " per CPU-second", Close: name == "bytes", Brief: name != "bytes", Setup: func(b *rig.B) {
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
				return load(b, proxy.start(b, addr, pods), &streamClients{addr, make(stickiness, 1024)})
			}})
		}
		r.Targets = []rig.Target{rig.AtLeast(1, names[1:]...)}
		b.Row(r)
	}
	row("bytes", "MiB", tcpPod(sendForever), downloads, haproxy, splicing)
	row("messages", "round trips", tcpPod(answerEach), roundTrips("tcp"), haproxy)
	row("connections", "connections", tcpPod(answerOnce), reconnections, haproxy)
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

// A peerStream is what the templates of the stream rows, in the folder peers, are given.
type peerStream struct {
	Addr   string
	Pods   []netip.Addr
	Splice bool
}

func haproxyStream(splice bool) func(*rig.B, string, []netip.Addr) *rig.Proxy {
	return func(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy {
		p := startHAProxy(b, peerConfig(b, "haproxy-tcp.cfg", peerStream{addr, pods, splice}))
		p.WaitForPort(addr)
		return p
	}
}

func startNginxUDP(b *rig.B, addr string, pods []netip.Addr) *rig.Proxy {
	p := b.StartProxyCmd(nginxWith(b, peerConfig(b, "nginx-udp.conf", peerStream{Addr: addr, Pods: pods})))
	p.WaitForPort(addr)
	return p
}
