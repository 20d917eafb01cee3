package stream

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
)

func TestRepliesLeaveFromTheAddressThatTheClientUsed(t *testing.T) {
	eachEngine(t, Options{Bind: netip.IPv6Unspecified()}, func(r *rig) {
		r.serve(r.echoes(1)...)
		client, err := net.ListenUDP("udp4", &net.UDPAddr{IP: loopback.AsSlice()})
		process.Check(r, err)
		defer client.Close()
		process.Check(r, client.SetDeadline(time.Now().Add(process.Patience)))
		for _, i := range []int{5, 6, 5} { // from one socket
			to := netip.AddrPortFrom(r.client(i), r.addr(udp).Port())
			_, err := client.WriteToUDPAddrPort([]byte("?"), to)
			process.Check(r, err)
			if _, from, err := client.ReadFromUDPAddrPort(make([]byte, 64)); from != to {
				r.Errorf("the reply of %s came from %s: %v", to, from, err)
			}
		}
	})
}

// FTP clients abort a transfer with urgent data, at which splice stops for good.
func TestUrgentDataStallsNothing(t *testing.T) {
	r := newRig(t, Options{}, fastestEngine)
	r.serve(r.pod("mirror", func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }))
	conn, half := r.connect(tcp, 0).(*net.TCPConn), noise(0, 40<<10)
	raw, err := conn.SyscallConn()
	process.Check(r, err)
	_, _ = conn.Write(half)
	process.Check(r, raw.Control(func(fd uintptr) { process.Check(r, unix.Send(int(fd), []byte{0xff}, unix.MSG_OOB)) }))
	_, _ = conn.Write(half)
	got := make([]byte, 2*len(half))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, bytes.Repeat(half, 2)) {
		t.Errorf("the bytes around the urgent one did not come back: %v", err)
	}
}

// hungPort returns a port whose SYNs go unanswered: its queue is full.
func (r *rig) hungPort() uint16 {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	process.Check(r, err)
	r.Cleanup(func() { _ = unix.Close(fd) })
	process.Check(r, unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback.As4()}))
	process.Check(r, unix.Listen(fd, 0))
	bound, err := unix.Getsockname(fd)
	process.Check(r, err)
	port := uint16(bound.(*unix.SockaddrInet4).Port)
	_, err = r.dial(tcp, loopback, netip.AddrPortFrom(loopback, port))
	process.Check(r, err)
	return port
}

func TestADialToAHungPodTimesOut(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(2)
		pods[0].Endpoints[0].Ports[0].Number = r.hungPort()
		r.pool.Update(pods)
		s := streamTo(affinity.TCP)
		s.Target.Policy.Sources = nil
		r.apply(s)
		for _, conn := range []net.Conn{r.connect(tcp, 0), r.connect(tcp, 0)} { // one goes to each
			if got := r.ask(conn); got != "app-1" {
				r.Errorf("got %s", got)
			}
		}
	})
}
