package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
)

// The addresses of the lab's network. Inside it, any address of the pod and client
// ranges can be listened on or dialled from.
var (
	NodeIP       = netip.MustParseAddr("10.240.0.1")
	NodeIP6      = netip.MustParseAddr("fd00:10:240::1")
	PodRange     = netip.MustParsePrefix("10.244.0.0/16")
	PodRange6    = netip.MustParsePrefix("fd00:10:244::/64")
	ClientRange  = netip.MustParsePrefix("10.200.0.0/16")
	ClientRange6 = netip.MustParsePrefix("fd00:10:200::/64")

	// Nothing answers on ClusterIPs unless the test runs a kube-proxy.
	ServiceRange  = netip.MustParsePrefix("10.96.0.0/16")
	ServiceRange6 = netip.MustParsePrefix("fd00:10:96::/112")
)

var isolated bool

// Main is a TestMain that runs the tests in a network of their own: see [Isolate].
func Main(m *testing.M) {
	if err := Isolate(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// Nth returns the address n places after the start of a range.
func Nth(r netip.Prefix, n int) netip.Addr {
	b := r.Addr().AsSlice()
	for i := len(b) - 1; i >= 0; i-- {
		n += int(b[i])
		b[i], n = byte(n), n>>8
	}
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

var lastPort, lastPod atomic.Int32

// FreePort returns a port for a program that cannot be given port 0. It is below the
// ephemeral range and never returned twice, so in the lab's network it is free.
func FreePort() uint16 { return uint16(20000 + lastPort.Add(1)) }

// NextPodIPs returns an IPv4 and an IPv6 address that no pod has had yet.
func NextPodIPs() (v4, v6 netip.Addr) {
	n := int(lastPod.Add(1)) + 1
	return Nth(PodRange, n), Nth(PodRange6, n)
}
