//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func init() { rig.Register("dns", dnsSuite) }

const (
	dnsUnit    = "queries per CPU-second"
	dnsClients = 10_000
	dnsPods    = 3
)

func dnsService(name string) string {
	return fmt.Sprintf(`
---
apiVersion: v1
kind: Service
metadata: {name: %s}
spec: {clusterIP: None, sessionAffinity: ClientIP, ports: [{name: http, port: 80}]}`, name)
}

func dnsSuite(b *rig.B) {
	var c *cluster.Cluster
	manifests := func(services, pods int) string {
		var text strings.Builder
		ips := newPodIPs(pods)
		for i := range services {
			name := fmt.Sprint("app-", i)
			text.WriteString(dnsService(name) + endpointSlice(name, "[{name: http, port: 80}]", ips))
		}
		return text.String()
	}
	limpet := func(name string, services, pods int) rig.Contender {
		return rig.Contender{Name: name, Start: func(b *rig.B) rig.Trial {
			addr := freeAddr()
			return dnsTrial(b, startLimpet(b, manifests(services, pods), "--dns="+addr, "--trusted-proxies=127.0.0.1"), addr, services, 1)
		}}
	}
	coreDNS := func(name, plugins string) rig.Contender {
		return rig.Contender{Name: name, Start: func(b *rig.B) rig.Trial {
			b.Version("CoreDNS", "coredns", "-version")
			addr := freeAddr()
			p := b.StartProxy("coredns", "-conf", b.File("Corefile", fmt.Sprintf(
				".:%d {\nbind 127.0.0.1\nkubernetes cluster.local {\nkubeconfig %s\nttl 30\n}\n%s\n}\n", netip.MustParseAddrPort(addr).Port(), c.Kubeconfig, plugins)))
			process.Eventually(b, "CoreDNS knows the Service", func() bool {
				reply, err := dns.Exchange(dnsQuery(0), addr)
				return err == nil && len(reply.Answer) == dnsPods
			})
			return dnsTrial(b, p, addr, 1, dnsPods)
		}}
	}
	b.Row(rig.Row{
		Name: "udp", Unit: dnsUnit,
		Setup: func(b *rig.B) {
			c = cluster.Start(b, cluster.Controllers())
			c.Apply(manifests(1, dnsPods))
		},
		Contenders: []rig.Contender{limpet("Limpet", 1, dnsPods), coreDNS("CoreDNS", ""), coreDNS("CoreDNS with cache", "cache 30")},
		Targets:    []rig.Target{rig.AtLeast(2, "CoreDNS", "CoreDNS with cache")},
	})
	b.Row(rig.Row{
		Name: "services", Unit: dnsUnit,
		Contenders: []rig.Contender{limpet("5,000 Services", b.Size(5000, 50), 10), limpet("500 Services", b.Size(500, 5), 10)},
		Targets:    []rig.Target{rig.AtLeast(0.67, "500 Services")},
	})
}

// dnsQuery ends with the four bytes of its client's address.
func dnsQuery(service int) *dns.Msg {
	q := new(dns.Msg).SetQuestion(fmt.Sprintf("app-%d.default.svc.cluster.local.", service), dns.TypeA).SetEdns0(1232, false)
	q.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 32, Address: net.IPv4zero}}
	return q
}

// dnsTrial keeps 64 queries open. Each client asks for one Service, and a single answer must stay the same.
func dnsTrial(b *rig.B, p *rig.Proxy, addr string, services, answers int) rig.Trial {
	pods, queries := make(stickiness, dnsClients), make([][]byte, dnsClients)
	for client := range queries {
		packet, err := dnsQuery(client % services).Pack()
		b.Check(err)
		copy(packet[len(packet)-4:], cluster.Nth(cluster.ClientRange, 1+client).AsSlice())
		queries[client] = packet
	}
	ask := func(conn net.Conn, client int, buf []byte) error {
		if _, err := conn.Write(queries[client]); err != nil {
			return err
		}
		n, err := conn.Read(buf)
		if err != nil {
			return err
		}
		// Only the header is read, so that checking three answers costs no more than one.
		if string(buf[:2]) != string(queries[client][:2]) || buf[3]&0xf != dns.RcodeSuccess || int(buf[7]) != answers {
			return fmt.Errorf("a wrong response: %x", buf[:n])
		}
		if answers > 1 {
			return nil
		}
		const options = 11 + 12 // the OPT record and its subnet follow the address
		return pods.check(client, binary.BigEndian.Uint32(buf[n-options-4:]))
	}
	return closedLoop(b, p, loadWorkers, func(client int) step {
		conn, err := net.Dial("udp", addr)
		b.Check(err)
		b.Cleanup(func() { _ = conn.Close() })
		buf := make([]byte, 1232)
		return func() error {
			client = (client + loadWorkers) % dnsClients
			return ask(conn, client, buf)
		}
	})
}
