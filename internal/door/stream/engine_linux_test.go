package stream

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/netio/splice"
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

func TestBytesSurviveWhenSlowReadersHaveEveryPipeAndBuffer(t *testing.T) {
	for _, kept := range []int{0, maxKept} {
		r := newRig(t, Options{}, fastestEngine)
		all := r.engine.(*loops).all
		for _, l := range all {
			l.do(func() { l.pipes, l.kept = splice.Pool{}, kept })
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

// inEachTunnel calls f on the tunnel's loop.
func (r *rig) inEachTunnel(f func(*tunnel)) {
	for _, l := range r.engine.(*loops).all {
		l.do(func() {
			for _, w := range l.watches {
				if s, ok := w.handler.(*side); ok && s == &s.pod {
					f(s.tunnel)
				}
			}
		})
	}
}

// until waits for a tunnel of which that holds.
func (r *rig) until(what string, holds func(*tunnel) bool) {
	r.Helper()
	process.Eventually(r, what, func() (found bool) {
		r.inEachTunnel(func(t *tunnel) { found = found || holds(t) })
		return found
	})
}

func TestBulkDataIsSplicedAndASlowReadersWakesNobody(t *testing.T) {
	r := newRig(t, Options{}, fastestEngine)
	enough := make(chan struct{})
	r.serve(r.pod("source", func(conn *net.TCPConn) {
		for block := make([]byte, 1<<20); ; {
			select {
			case <-enough:
				_ = conn.CloseWrite()
				_, _ = conn.Read(block)
				return
			default:
				if _, err := conn.Write(block); err != nil {
					return
				}
			}
		}
	}))
	conn := r.connect(tcp, 0)
	r.until("the pod to be muted", func(t *tunnel) bool {
		return t.pod.muted && (t.client.resting || t.pod.pipe == nil || unsent(t.client.fd) < restFrom)
	})
	close(enough)
	_, err := io.Copy(io.Discard, conn)
	process.Check(t, err)
	r.until("the pipe to be given back, and the rest to be over", func(t *tunnel) bool {
		mark, _ := unix.GetsockoptInt(t.client.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT)
		return t.pod.pipe == nil && t.pod.done && mark == 0
	})
	unused := splice.NewPool(len(r.engine.(*loops).all))
	r.inEachTunnel(func(tunnel *tunnel) {
		if reflect.DeepEqual(tunnel.loop.pipes, unused) {
			t.Error("no pipe was ever asked for")
		}
	})
}

func TestNoWriteWaitsForTheAcknowledgementOfAnother(t *testing.T) {
	r := newRig(t, Options{}, fastestEngine)
	r.serve(r.echoes(1)...)
	conn := r.connect(tcp, 0)
	r.ask(conn)
	r.ask(conn)
	r.until("TCP_NODELAY on both sockets", func(t *tunnel) bool {
		client, _ := unix.GetsockoptInt(t.client.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)
		pod, _ := unix.GetsockoptInt(t.pod.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)
		return client != 0 && pod != 0
	})
}

// pairedTunnel is between two sockets whose other ends the test holds. No loop runs it.
func pairedTunnel(t *testing.T) (_ *tunnel, client, pod int) {
	pair := func() [2]int {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
		process.Check(t, err)
		t.Cleanup(func() { closeFD(fds[0]); closeFD(fds[1]) })
		return fds
	}
	front, back := pair(), pair()
	c := &call{route: &route{account: newLedger(Options{Log: slog.Default()}).account("ns/app", tcp)}}
	tunnel := newTunnel(&loop{epoll: -1, wake: -1}, c, front[0], back[0])
	tunnel.started, tunnel.client.writable, tunnel.pod.writable = true, true, true
	return tunnel, front[1], back[1]
}

func TestAFastConnectionIsOwedOneTurnHoweverManyEventsItHas(t *testing.T) {
	tunnel, client, pod := pairedTunnel(t)
	block := make([]byte, readsPerTurn*copySize)
	for range 3 {
		if n, errno := send(pod, block, 0); n != len(block) {
			t.Fatalf("sent %d bytes: %v", n, errno)
		}
		tunnel.pod.ready(unix.EPOLLIN)
		_, _ = receive(client, block, 0)
	}
	if owed := len(tunnel.loop.posted); owed != 1 {
		t.Errorf("it is owed %d turns", owed)
	}
}

// Unannounced urgent data may be why the read was short.
func TestAShortReadFromAMutedSocketIsNotItsEnd(t *testing.T) {
	tunnel, _, pod := pairedTunnel(t)
	_, _ = send(pod, []byte("before the mark"), 0)
	s := &tunnel.pod
	s.readable, s.finished, s.muted = true, true, true
	if errno := s.fill(); errno != 0 || s.eof || !s.readable {
		t.Errorf("eof is %v and readable %v: %v", s.eof, s.readable, errno)
	}
}

// hungPort returns a port whose SYNs go unanswered: its queue is full.
func (r *rig) hungPort() uint16 {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	process.Check(r, err)
	r.Cleanup(func() { closeFD(fd) })
	process.Check(r, unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback.As4()}))
	process.Check(r, unix.Listen(fd, 0))
	_, err = r.dial(tcp, loopback, localAddr(fd))
	process.Check(r, err)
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
