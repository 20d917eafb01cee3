//go:build lab && linux

package overload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/miekg/dns"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const flowTimeout = 3 * time.Second

// strangers are the addresses that floods come from. Sessions come from 127.0.0.1.
var strangers = netip.MustParsePrefix("127.1.0.0/16")

// startUDP answers each datagram with both its ends, which differ from one flow to the next.
func startUDP(t *testing.T, addr netip.Addr) {
	conn, err := net.ListenPacket("udp", addr.String()+":8081")
	process.Check(t, err)
	context.AfterFunc(t.Context(), func() { _ = conn.Close() })
	go func() {
		for buf := make([]byte, 16); ; {
			_, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(fmt.Append(nil, from, " to ", addr), from)
		}
	}()
}

func dialFlow(from netip.Addr, pool string) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.UDPAddr{IP: from.AsSlice()}}).Dial("udp", streamAddr(streamPort[pool]+1))
}

// ask sends a datagram until it is answered: a busy kernel may drop one.
func ask(conn net.Conn, question []byte) (answer []byte, err error) {
	buf := make([]byte, 512)
	for began := time.Now(); time.Since(began) < process.Patience; {
		if _, err = conn.Write(question); err != nil {
			break
		}
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		n, readErr := conn.Read(buf)
		if err = readErr; !errors.Is(err, os.ErrDeadlineExceeded) {
			return buf[:n], err
		}
	}
	return nil, err
}

// visitUDP asks one question as a newcomer.
func visitUDP(from netip.Addr, pool string) error {
	conn, err := dialFlow(from, pool)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = ask(conn, []byte("?"))
	return err
}

// keepFlowing holds one UDP flow to the pool until the test ends.
func keepFlowing(t *testing.T, pool string) {
	conn, err := dialFlow(netip.MustParseAddr("127.0.0.1"), pool)
	process.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	var flow string
	var used time.Time
	repeat(t, pool+"'s UDP flow", 50*time.Millisecond, func() error {
		began := time.Now()
		now, err := ask(conn, []byte("?"))
		if err == nil && string(now) != flow && time.Since(used) < flowTimeout { // a starved test's may expire
			return fmt.Errorf("%w from %s to %s", errMoved, flow, now)
		}
		flow, used = string(now), began
		return err
	})
}

// floodFlows keeps more clients talking than the door has flows, until the test ends.
func (g *gateway) floodFlows(t *testing.T) {
	const series = `{pool="default/shop",protocol="udp"`
	const refused = "limpet_stream_errors_total" + series + `,reason="overloaded"}`
	before := g.metric(t, refused)
	conns := make([]net.Conn, limits.Flows+excess)
	for i := range conns {
		conn, err := dialFlow(cluster.Nth(strangers, 1+i), "shop")
		process.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		conns[i] = conn
	}
	repeat(t, "the flood of flows", flowTimeout/6, func() error {
		for i, conn := range conns {
			for range 3 { // a flow of fewer would make room for the next
				_, _ = conn.Write([]byte("?"))
			}
			if i%16 == 0 {
				time.Sleep(time.Millisecond)
			}
		}
		return nil
	})
	process.Eventually(t, "the door to refuse flows", func() bool {
		open := g.metric(t, "limpet_stream_open_connections"+series)
		if open > limits.Flows*7/8 {
			t.Fatalf("one pool has %d flows of %d", open, limits.Flows)
		}
		return open > limits.Flows*3/4 && g.metric(t, refused)-before >= excess
	})
}

func udpFlows(t *testing.T, g *gateway) {
	// Those that ask once make room for each other, so all are answered.
	each(t, 4*limits.Flows, func(i int) error { return visitUDP(cluster.Nth(strangers, 10_000+i), "shop") })
	g.floodFlows(t)
	g.wantNewcomersServed(t)
}

// lookUp returns the pod of the nth client subnet.
func (g *gateway) lookUp(network, pool string, n int) (string, error) {
	query := new(dns.Msg).SetQuestion(pool+".default.svc.cluster.local.", dns.TypeA).SetEdns0(512, false)
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{
		Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 32, Address: net.IPv4(10, byte(n>>16), byte(n>>8), byte(n)),
	}}
	for began := time.Now(); ; {
		reply, _, err := (&dns.Client{Net: network}).Exchange(query, g.dns)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && time.Since(began) < process.Patience:
		case err != nil:
			return "", err
		case len(reply.Answer) != 1:
			return "", fmt.Errorf("want one address, got %v", reply)
		default:
			return dns.Field(reply.Answer[0], 1), nil
		}
	}
}

// keepResolving has a few clients look the pool up in turn until the test ends.
func (g *gateway) keepResolving(t *testing.T, pool string) {
	var pods [8]string
	for i := range 2 * len(pods) {
		pod, err := g.lookUp("udp", pool, i%len(pods))
		process.Check(t, err)
		pods[i%len(pods)] = pod
	}
	n := 0
	repeat(t, pool+"'s DNS clients", 50*time.Millisecond, func() error {
		n = (n + 1) % len(pods)
		pod, err := g.lookUp("udp", pool, n)
		if err == nil && pod != pods[n] {
			return fmt.Errorf("%w from %s to %s", errMoved, pods[n], pod)
		}
		return err
	})
}

// floodSubnets asks for new clients of a pool whose pins are full.
func (g *gateway) floodSubnets(t *testing.T) {
	const evicted, round = `limpet_pins_evicted_total{pool="default/shop"}`, 2000
	for before := g.metric(t, evicted); g.metric(t, evicted) < before+round && !t.Failed(); {
		if g.subnets += round; g.subnets > 250*round {
			t.Fatal("new DNS clients do not make room for each other")
		}
		each(t, round, func(i int) error { _, err := g.lookUp("udp", "shop", g.subnets+i); return err })
	}
}

// floodDNSConnections holds more idle connections than the door takes.
func (g *gateway) floodDNSConnections(t *testing.T) {
	const closed = `limpet_dns_errors_total{reason="overloaded"}`
	before := g.metric(t, closed)
	open(t, g.dns, limits.DNSConnections+excess, "").settle(t, limits.DNSConnections, dropped)
	if g.metric(t, closed) == before {
		t.Error("no connection made room for another")
	}
}

func dnsClients(t *testing.T, g *gateway) {
	g.floodSubnets(t)
	g.floodDNSConnections(t)
	g.wantNewcomersServed(t)
}
