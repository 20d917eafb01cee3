package eventloop

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/splice"
	"limpet.dev/limpet/test/process"
)

// A tunnel relays between a socket that its loop has accepted and one that it has dialled.
type tunnel struct {
	client, pod *net.TCPConn // the other ends
	front, back *Socket
	backEnded   bool
}

func startLoop(t *testing.T, buffers int) *Loop {
	l := Start(Options{Buffers: buffers})
	t.Cleanup(l.Stop)
	return l
}

func newTunnel(t *testing.T, l *Loop) *tunnel {
	listen := func() *net.TCPListener {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		process.Check(t, err)
		return listener
	}
	n, door, pods := new(tunnel), listen(), listen()
	defer pods.Close()
	var stop func()
	var err error
	l.Do(func() {
		stop, err = l.Listen(door, func(a Accepted) {
			n.front, _ = l.Open(a)
			n.back, _ = l.Dial(clientaddr.AddrOf(pods.Addr()), false)
			n.front.Handle(n.relay)
			n.back.Handle(n.relay)
		}, func(err error) { t.Error(err) })
	})
	process.Check(t, err)
	defer l.Do(stop)
	n.client, err = net.DialTCP("tcp", nil, door.Addr().(*net.TCPAddr))
	process.Check(t, err)
	n.pod, err = pods.AcceptTCP()
	process.Check(t, err)
	for _, conn := range []net.Conn{n.client, n.pod} {
		t.Cleanup(func() { _ = conn.Close() })
		process.Check(t, conn.SetDeadline(time.Now().Add(process.Patience)))
	}
	return n
}

func (n *tunnel) relay() {
	if _, err := n.back.Relay(n.front); errors.Is(err, io.EOF) {
		n.back.CloseWrite()
	}
	if _, err := n.front.Relay(n.back); errors.Is(err, io.EOF) {
		n.front.CloseWrite()
		n.backEnded = true
	}
}

// until waits for something that only the loop may look at.
func until(t *testing.T, l *Loop, what string, holds func() bool) {
	t.Helper()
	process.Eventually(t, what, func() (ok bool) { l.Do(func() { ok = holds() }); return ok })
}

func option(s *Socket, name int) int {
	value, _ := unix.GetsockoptInt(s.link.(*fdLink).fd, unix.IPPROTO_TCP, name)
	return value
}

func TestBytesSurviveWhenSlowReadersHaveEveryPipeAndBuffer(t *testing.T) {
	want := make([]byte, 100_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	want = bytes.Repeat(want, 50)
	for _, buffers := range []int{2 << 20, 0} {
		l := startLoop(t, buffers)
		l.Do(func() { l.poller.(*epoll).pipes = splice.Pool{} })
		var group errgroup.Group
		for seed := range 4 {
			n := newTunnel(t, l)
			group.Go(func() error { _, err := io.Copy(n.pod, n.pod); return errors.Join(err, n.pod.CloseWrite()) })
			group.Go(func() error {
				sizes := rand.New(rand.NewPCG(uint64(seed), 0))
				for left := want; len(left) > 0; {
					sent, err := n.client.Write(left[:min(len(left), 1+sizes.IntN(1<<(4+sizes.IntN(17))))])
					if left = left[sent:]; err != nil {
						return err
					}
				}
				return n.client.CloseWrite()
			})
			group.Go(func() error {
				var got bytes.Buffer
				_, err := io.CopyBuffer(struct{ io.Writer }{&got}, struct{ io.Reader }{n.client}, make([]byte, 2048<<(2*seed)))
				if !bytes.Equal(got.Bytes(), want) {
					t.Errorf("%d other bytes came back", got.Len())
				}
				return err
			})
		}
		process.Check(t, group.Wait())
		l.Do(func() {
			if l.retired.Free(l); l.buffers.lent != 0 {
				t.Errorf("%d bytes count as lent", l.buffers.lent)
			}
		})
	}
}

func TestBulkDataIsSplicedAndASlowReadersWakesNobody(t *testing.T) {
	l := startLoop(t, 2<<20)
	n, enough := newTunnel(t, l), make(chan struct{})
	go func() {
		for block := make([]byte, 1<<20); ; {
			select {
			case <-enough:
				_ = n.pod.CloseWrite()
				return
			default:
				if _, err := n.pod.Write(block); err != nil {
					return
				}
			}
		}
	}()
	until(t, l, "the pod to be muted", func() bool {
		front := n.front.link.(*fdLink)
		return n.back.link.(*fdLink).muted && (front.resting || n.front.spliced == nil || queueSize(front.fd, unix.SIOCOUTQNSD) < restFrom)
	})
	close(enough)
	_, err := io.Copy(io.Discard, n.client)
	process.Check(t, err)
	until(t, l, "the pipe to be given back, and the rest to be over", func() bool {
		return n.front.spliced == nil && n.backEnded && option(n.front, unix.TCP_NOTSENT_LOWAT) == 0
	})
	l.Do(func() {
		if reflect.DeepEqual(l.poller.(*epoll).pipes, splice.NewPool(1)) {
			t.Error("no pipe was ever asked for")
		}
	})
}

func TestNoWriteWaitsForTheAcknowledgementOfAnother(t *testing.T) {
	l := startLoop(t, 2<<20)
	n := newTunnel(t, l)
	for range 2 {
		_, _ = n.client.Write([]byte("?"))
		_, err := n.pod.Read(make([]byte, 1))
		process.Check(t, err)
	}
	until(t, l, "TCP_NODELAY on both sockets", func() bool {
		return option(n.front, unix.TCP_NODELAY) != 0 && option(n.back, unix.TCP_NODELAY) != 0
	})
}

// paired returns a socket of a loop that does not run, and the descriptor of its other end.
func paired(t *testing.T) (*Socket, *fdLink, int) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	process.Check(t, err)
	t.Cleanup(func() { closeFD(fds[0]); closeFD(fds[1]) })
	s := &Socket{loop: &Loop{input: make([]byte, readSize)}, readable: true, writable: true}
	k := &fdLink{socket: s, fd: fds[0]}
	s.link = k
	return s, k, fds[1]
}

func TestAFastConnectionIsOwedOneTurnHoweverManyEventsItHas(t *testing.T) {
	s, k, _ := paired(t)
	for range 3 {
		k.mark(unix.EPOLLIN)
		s.burst = maxBurst
		if !s.Full() {
			t.Fatal("its turn has no end")
		}
		s.endTurn()
	}
	if owed := len(s.loop.ready.items); owed != 1 {
		t.Errorf("it is owed %d turns", owed)
	}
}

// Unannounced urgent data may be why the read was short.
func TestAShortReadFromAMutedSocketIsNotItsEnd(t *testing.T) {
	s, k, peer := paired(t)
	_, _ = unix.Write(peer, []byte("before the mark"))
	s.hungUp, k.muted = true, true
	if err := s.Fill(); err != nil || k.failure != nil || !s.readable {
		t.Errorf("its end is %v and readable %v: %v", k.failure, s.readable, err)
	}
}

func TestALittleReadLeavesTheRestForTheNext(t *testing.T) {
	s, _, peer := paired(t)
	_, _ = unix.Write(peer, make([]byte, 3*smallRead))
	if err := s.FillLittle(); err != nil || len(s.Input()) != smallRead || s.Drained() {
		t.Fatalf("read %d bytes, drained %v: %v", len(s.Input()), s.Drained(), err)
	}
	s.Discard(smallRead)
	if err := s.Fill(); err != nil || len(s.Input()) != 2*smallRead {
		t.Errorf("then read %d bytes: %v", len(s.Input()), err)
	}
}

func TestAResetThatAWriteHasMetIsNotReadAsACleanEnd(t *testing.T) {
	for errno, want := range map[unix.Errno]error{unix.ECONNRESET: unix.ECONNRESET, unix.EPIPE: io.EOF} {
		s, _, peer := paired(t)
		process.Check(t, unix.Shutdown(peer, unix.SHUT_WR))
		s.fail(errno)
		if err := s.Fill(); !errors.Is(err, want) {
			t.Errorf("after %v a read gets %v, want %v", errno, err, want)
		}
	}
}

func TestAHeadSharesItsPacketWithASplicedBodyButNeverWaitsForOne(t *testing.T) {
	for name, body := range map[string]string{"a body": "body", "no body yet": ""} {
		t.Run(name, func(t *testing.T) {
			l := startLoop(t, 2<<20)
			n := newTunnel(t, l)
			until(t, l, "the dial", func() bool { n.back.Handle(func() {}); n.front.Handle(func() {}); return !n.back.Connecting() })
			_, err := io.WriteString(n.pod, body)
			process.Check(t, err)
			until(t, l, "the body", func() bool { return n.back.readable || body == "" })
			l.Do(func() {
				n.back.readable = true // as after a read that filled its buffer
				n.front.Write([]byte("head"))
				spliced := n.front.Splice(n.back, splice.Size)
				info, err := unix.GetsockoptTCPInfo(n.front.link.(*fdLink).fd, unix.IPPROTO_TCP, unix.TCP_INFO)
				if err != nil || spliced != len(body) || info.Data_segs_out != 1 || info.Notsent_bytes != 0 {
					t.Errorf("spliced %d bytes; %d packets left and %d bytes wait: %v", spliced, info.Data_segs_out, info.Notsent_bytes, err)
				}
			})
		})
	}
}
