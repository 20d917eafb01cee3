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
)

func TestRepliesLeaveFromTheAddressThatTheClientUsed(t *testing.T) {
	eachEngine(t, Options{Bind: netip.IPv6Unspecified()}, func(r *rig) {
		r.serve(r.echoes(1)...)
		client, err := net.ListenUDP("udp4", &net.UDPAddr{IP: loopback.AsSlice()})
		r.check(err)
		defer client.Close()
		r.check(client.SetDeadline(time.Now().Add(patience)))
		for _, i := range []int{5, 6, 5} { // from one socket
			to := netip.AddrPortFrom(r.client(i), r.addr(udp).Port())
			_, err := client.WriteToUDPAddrPort([]byte("?"), to)
			r.check(err)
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
	r.check(err)
	_, _ = conn.Write(half)
	r.check(raw.Control(func(fd uintptr) { r.check(unix.Send(int(fd), []byte{0xff}, unix.MSG_OOB)) }))
	_, _ = conn.Write(half)
	got := make([]byte, 2*len(half))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, bytes.Repeat(half, 2)) {
		t.Errorf("the bytes around the urgent one did not come back: %v", err)
	}
}

func TestBytesSurviveWhenSlowReadersHaveEveryPipeAndBuffer(t *testing.T) {
	for _, kept := range []int{0, maxKept} {
		r := newRig(t, Options{}, fastestEngine)
		all := r.engine.(*loops).all
		for _, l := range all {
			l.do(func() { l.pipes.unopened, l.kept = 0, kept })
		}
		mirrorAtEveryPace(r)
		for _, l := range all {
			l.do(func() {
				if l.kept != kept {
					t.Errorf("%d bytes count as kept, want %d", l.kept, kept)
				}
			})
		}
	}
}

func TestBulkDataIsSplicedAndIdleConnectionsHoldNoPipe(t *testing.T) {
	r := newRig(t, Options{}, fastestEngine)
	data := make([]byte, 8<<20)
	r.serve(r.pod("source", func(conn *net.TCPConn) { _, _ = conn.Write(data); _, _ = conn.Read(make([]byte, 1)) }))
	_, err := io.CopyN(io.Discard, r.connect(tcp, 0), int64(len(data)))
	r.check(err)
	all, idle, opened := r.engine.(*loops).all, 0, 0
	for _, l := range all {
		l.do(func() { idle, opened = idle+len(l.pipes.idle), opened+maxPipes/len(all)-l.pipes.unopened })
	}
	if opened == 0 || idle != opened {
		t.Errorf("%d pipes were opened, and %d are idle", opened, idle)
	}
}

// hungPort returns a port whose SYNs go unanswered: its queue is full.
func (r *rig) hungPort() uint16 {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	r.check(err)
	r.Cleanup(func() { closeFD(fd) })
	r.check(unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback.As4()}))
	r.check(unix.Listen(fd, 0))
	_, err = r.dial(tcp, loopback, localAddr(fd))
	r.check(err)
	return localAddr(fd).Port()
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
