//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/bench/rig"
)

const (
	openConnections = 128
	openTick        = 250 * time.Microsecond
)

// An openLoad sends requests on a schedule, whether or not earlier ones were answered.
// Latency counts from when a request was due, so a stall is not hidden. It polls for
// itself, because Go's timers are too coarse.
type openLoad struct {
	poller   int
	conns    []openConn
	idle     []int32
	requests [][]byte
}

type openConn struct {
	fd   int
	due  time.Duration
	read []byte
}

func openLoop(b *rig.B, f *httpFront, rate float64) rig.Trial {
	l := new(openLoad)
	for _, s := range f.sessions {
		l.requests = append(l.requests, []byte(s.request("/")))
	}
	return func(d time.Duration) (sample rig.Sample) {
		b.Scope(func(b *rig.B) {
			l.connect(b, netip.MustParseAddrPort(f.addr))
			_, err := l.run(rate, 100*time.Millisecond) // so that no connection is new
			b.Check(err)
			latencies, err := l.run(rate, d)
			b.Check(err)
			p99 := rig.Percentile(latencies, 0.99)
			sample = rig.Sample{Value: p99.Seconds() * 1e3, Rate: rate, RSS: f.RSS(), Anonymous: f.Anonymous()}
		})
		return sample
	}
}

func (l *openLoad) connect(b *rig.B, addr netip.AddrPort) {
	open := func(fd int, err error) int {
		b.Check(err)
		b.Cleanup(func() { _ = unix.Close(fd) })
		return fd
	}
	l.poller, l.conns, l.idle = open(unix.EpollCreate1(unix.EPOLL_CLOEXEC)), nil, nil
	for i := range int32(openConnections) {
		fd := open(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
		b.Check(unix.Connect(fd, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}))
		b.Check(unix.EpollCtl(l.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: i}))
		l.conns, l.idle = append(l.conns, openConn{fd: fd, read: make([]byte, 0, 2048)}), append(l.idle, i)
	}
}

func (l *openLoad) run(rate float64, d time.Duration) ([]time.Duration, error) {
	runtime.GC()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	total := int(rate * d.Seconds())
	latencies := make([]time.Duration, 0, total)
	events := make([]unix.EpollEvent, openConnections)
	readable := []unix.PollFd{{Fd: int32(l.poller), Events: unix.POLLIN}}
	due := func(i int) time.Duration {
		return time.Duration(float64(i) / rate * float64(time.Second)).Truncate(openTick)
	}
	for sent, start := 0, time.Now(); len(latencies) < total; {
		for ; sent < total && len(l.idle) > 0 && due(sent) <= time.Since(start); sent++ {
			c := &l.conns[l.idle[0]]
			l.idle, c.due = l.idle[1:], due(sent)
			if _, err := unix.Write(c.fd, l.requests[sent%len(l.requests)]); err != nil {
				return nil, err
			}
		}
		if time.Since(start) > d+time.Minute {
			return nil, fmt.Errorf("%d requests got no answer", total-len(latencies))
		}
		wait := time.Second
		if sent < total && len(l.idle) > 0 {
			wait = max(0, due(sent)-time.Since(start))
		}
		timeout := unix.NsecToTimespec(int64(wait))
		_, _ = unix.Ppoll(readable, &timeout, nil) // epoll's own timeout is in milliseconds
		n, err := unix.EpollWait(l.poller, events, 0)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
		for _, event := range events[:max(0, n)] {
			c := &l.conns[event.Fd]
			if whole, err := c.receive(); err != nil {
				return nil, err
			} else if whole {
				latencies, l.idle = append(latencies, time.Since(start)-c.due), append(l.idle, event.Fd)
			}
		}
	}
	return latencies, nil
}

// receive reads on, and reports whether the response, whose body is one line, is whole.
func (c *openConn) receive() (whole bool, err error) {
	n, err := unix.Read(c.fd, c.read[len(c.read):cap(c.read)])
	if n <= 0 {
		return false, errors.Join(errors.New("the proxy closed a connection"), err)
	}
	c.read = c.read[:len(c.read)+n]
	head, body, found := bytes.Cut(c.read, []byte("\r\n\r\n"))
	if found && !bytes.HasPrefix(head, []byte("HTTP/1.1 200")) {
		return false, fmt.Errorf("a request reached the wrong pod or was refused: %q", head)
	}
	if whole = bytes.HasSuffix(body, []byte("\n")); whole {
		c.read = c.read[:0]
	}
	return whole, nil
}
