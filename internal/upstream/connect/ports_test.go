//go:build lab && linux

package connect

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/process"
)

func TestEachPodHasAllTheLocalPorts(t *testing.T) {
	runtime.LockOSThread() // never unlocked, so the thread and its namespace end with the test
	process.Check(t, unix.Unshare(unix.CLONE_NEWNET))
	lo, err := netlink.LinkByName("lo")
	process.Check(t, err)
	process.Check(t, netlink.LinkSetUp(lo))
	process.Check(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte("40000 40009"), 0))
	for pod := range 3 {
		addr := netip.MustParseAddrPort(fmt.Sprintf("127.0.0.%d:8080", 10+pod))
		l, err := net.Listen("tcp", addr.String())
		process.Check(t, err)
		defer l.Close()
		for range 8 {
			conn, err := dial(t.Context(), addr, time.Minute)
			process.Check(t, err)
			defer conn.Close()
		}
	}
}
