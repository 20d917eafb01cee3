//go:build lab && linux

package stream

import (
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"testing"

	"limpet.dev/limpet/test/clients"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// peakMemory returns the most bytes that the process has had resident.
func (g *gateway) peakMemory() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", g.Pid()))
	process.Check(g.t, err)
	kB, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	process.Check(g.t, err)
	return kB << 10
}

// With 1,024 descriptors the door takes 128 connections and 128 flows, and one pool 112 of each.
func TestOverloadOfOnePoolHarmsNoOther(t *testing.T) {
	const bothPorts = `{name: t, port: 9000}, {name: u, port: 9000, protocol: UDP}`
	healthy, _ := cluster.NextPodIPs()
	startPod(t, "calm-0", healthy, 9000)
	chunk := make([]byte, 64<<10)
	firehose := listen(t, func(conn *net.TCPConn) { // never reads, and writes for ever
		_ = conn.SetWriteBuffer(len(chunk))
		for err := error(nil); err == nil; {
			_, err = conn.Write(chunk)
		}
	})
	// This keeps the kernel's share of the stalled connections small.
	for _, name := range []string{"tcp_rmem", "tcp_wmem"} {
		path := "/proc/sys/net/ipv4/" + name
		was, err := os.ReadFile(path)
		process.Check(t, err)
		process.Check(t, os.WriteFile(path, []byte("4096 65536 131072"), 0))
		t.Cleanup(func() { process.Check(t, os.WriteFile(path, was, 0)) })
	}
	g := serve(t, []string{"prlimit", "--nofile=1024:1024", "env", "GOMEMLIMIT=64MiB"},
		service("calm", `limpet.dev/listen: "9001:9000,9001:9000/udp"`, "sessionAffinity: ClientIP, ports: ["+bothPorts+"]")+slice("calm", "calm-0", healthy, bothPorts)+
			service("hot", `limpet.dev/listen: "9002:9000,9002:9000/udp"`, "sessionAffinity: ClientIP, ports: ["+bothPorts+"]")+slice("hot", "hot-0", firehose, bothPorts))
	c := clients.New(t, 1)[0]
	var established []net.Conn
	for _, network := range []string{"tcp", "udp"} {
		conn, err := c.Dial(network, at(9001))
		process.Check(t, err)
		defer conn.Close()
		established = append(established, conn)
	}
	wantCalm := func() {
		t.Helper()
		for _, conn := range established {
			_, err := ask(conn)
			process.Check(t, err)
			mustCall(t, c, conn.LocalAddr().Network(), at(9001))
		}
	}
	wantCalm()
	before := g.peakMemory()

	var stalled []net.Conn
	for i := range 1000 {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: cluster.Nth(cluster.ClientRange, 1+i).AsSlice()}}
		if conn, err := dialer.Dial("tcp", at(9002)); err == nil { // else it was reset already
			defer conn.Close()
			stalled = append(stalled, conn)
		}
	}
	g.awaitMetric(`limpet_stream_open_connections{pool="default/hot",protocol="tcp"} 112`)
	g.awaitMetric(`limpet_stream_errors_total{pool="default/hot",protocol="tcp",reason="overloaded"} 888`)
	for i := range 10_000 { // each from a new client
		dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: cluster.Nth(cluster.ClientRange, 1+i).AsSlice()}}
		conn, err := dialer.Dial("udp", at(9002))
		process.Check(t, err)
		_, _ = conn.Write([]byte("flood"))
		if process.Check(t, conn.Close()); i%200 == 0 {
			wantCalm()
		}
	}
	// Most of this is room for the race detector.
	if grown := g.peakMemory() - before; grown > 100<<20 {
		t.Errorf("memory grew by %d MiB", grown>>20)
	}

	for _, conn := range stalled {
		_ = conn.Close()
	}
	g.awaitMetric(`limpet_stream_open_connections{pool="default/hot",protocol="tcp"} 0`)
	conn, err := c.Dial("tcp", at(9002))
	process.Check(t, err)
	defer conn.Close()
	_, err = io.CopyN(io.Discard, conn, 1<<20)
	process.Check(t, err)
}

func TestTheDoorRecoversFromHavingNoDescriptors(t *testing.T) {
	pod, _ := cluster.NextPodIPs()
	startPod(t, "app-0", pod, 9000)
	g := serve(t, []string{"prlimit", "--nofile=128:128"}, service("app", `limpet.dev/listen: "9001:9000"`, "sessionAffinity: ClientIP, ports: [{port: 9000}]")+
		slice("app", "app-0", pod, "{port: 9000}"), "--stream-max-connections=1000")
	c := clients.New(t, 1)[0]
	var conns []net.Conn
	for i := range 200 {
		if conn, err := c.Dial("tcp", at(9001)); err == nil {
			defer conn.Close()
			conns = append(conns, conn)
		}
		if i == 0 {
			_, err := ask(conns[0])
			process.Check(t, err)
		}
	}
	g.WaitFor("too many open files")
	_, err := ask(conns[0])
	process.Check(t, err)
	for _, conn := range conns {
		_ = conn.Close()
	}
	process.Eventually(t, "new connections are served", func() bool { _, err := call(c, "tcp", at(9001)); return err == nil })
}
