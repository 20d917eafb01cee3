package eventloop

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/process"
)

// About one dial in 28,000 is given the very port that it is for.
func TestADialToAClosedLocalPortNeverReachesItself(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	process.Check(t, err)
	defer listener.Close()
	held, err := net.Dial("tcp", listener.Addr().String()) // no server can take its port
	process.Check(t, err)
	defer held.Close()
	closed := netip.MustParseAddrPort(held.LocalAddr().String())

	for name, kind := range map[string]int{"TCP": unix.SOCK_STREAM, "UDP": unix.SOCK_DGRAM} {
		for range 300_000 {
			fd, err := dial(kind, closed, false)
			if errors.Is(err, unix.ECONNREFUSED) {
				break
			}
			process.Check(t, err)
			local := localAddr(fd)
			if resetFD(fd); local == closed {
				t.Errorf("a %s socket is connected to itself", name)
				break
			}
		}
	}
}
