package eventloop

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"time"
)

// everyPoller runs a test on this system's poller, and on that of systems without epoll.
func everyPoller(t *testing.T, budget int, test func(*testing.T, *Loop)) {
	for name, portable := range map[string]bool{"native": false, "portable": true} {
		t.Run(name, func(t *testing.T) {
			l := Start(Options{Buffers: budget, Portable: portable})
			test(t, l)
			l.Stop()
			if l.retired.Free(l); l.buffers.lent != 0 {
				t.Errorf("%d bytes of buffers were not returned", l.buffers.lent)
			}
			if l.Post(func() {}) {
				t.Error("a stopped loop takes posts")
			}
		})
	}
}

func TestTimersFireInTheOrderLastSet(t *testing.T) {
	everyPoller(t, 1<<20, func(t *testing.T, l *Loop) {
		fired := make(chan int, 5)
		l.Post(func() {
			timers := make([]Timer, 5)
			for i := range timers {
				timers[i].Init(l, func() { fired <- i })
				timers[i].Set(l.Now() + 2*time.Millisecond)
			}
			timers[0].Set(l.Now() + time.Hour)
			timers[1].Set(0)
			timers[2].Stop()
			timers[4].Set(l.Now() + time.Millisecond)
		})
		got := []int{<-fired, <-fired}
		l.Stop()
		if !slices.Equal(got, []int{4, 3}) || len(fired) > 0 {
			t.Errorf("fired %v and %d more, want [4 3]", got, len(fired))
		}
	})
}

// With no budget, the loop is always short of buffers.
func TestEchoUnderPressure(t *testing.T) {
	everyPoller(t, 0, func(t *testing.T, l *Loop) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		client, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		_ = client.SetDeadline(time.Now().Add(time.Minute))
		server, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		l.Post(func() {
			s, err := l.Adopt(&Conn{Conn: server, Unread: []byte("first")}, nil)
			if err != nil {
				t.Error(err)
				return
			}
			s.Handle(func() { echo(s) })
			s.Notify()
		})
		data := bytes.Repeat([]byte("0123456"), 1<<20)
		go func() {
			_, _ = client.Write(data)
			_ = client.(*net.TCPConn).CloseWrite()
		}()
		if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, append([]byte("first"), data...)) {
			t.Errorf("got %d other bytes (%v)", len(got), err)
		}
	})
}

func echo(s *Socket) {
	for !s.Full() {
		s.Write(s.Input())
		s.Discard(len(s.Input()))
		if err := s.Fill(); err != nil {
			if !IsAgain(err) {
				s.Close(false, nil)
			}
			return
		}
	}
}
