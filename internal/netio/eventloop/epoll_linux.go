package eventloop

import (
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/pacing"
	"limpet.dev/limpet/internal/netio/splice"
)

// An epoll is itself watched by the runtime's poller, so a loop sleeps as any
// goroutine does and holds no thread. Its file's deadline is the loop's alarm.
//
// No system call here can block, so all are raw: the scheduler need not hear of them.
type epoll struct {
	fd       int
	file     *os.File
	raw      syscall.RawConn
	harvest  func(uintptr) bool
	deadline time.Duration // as set on file; negative after an interrupt
	events   [ringEntries]unix.EpollEvent
	links    []*fdLink // by descriptor
	serial   int32
	pipes    splice.Pool

	ring    *ring // nil if there is none
	batch   []*fdLink
	results [ringEntries]int32
	pacer   pacing.Pacer
	burst   pacing.Burst
}

// newPoller falls back on goroutines where a sandbox refuses epoll.
func newPoller() poller {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return newSleeper()
	}
	_ = unix.SetNonblock(fd, true) // if that fails, so does the deadline below
	e := &epoll{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), pipes: splice.NewPool(runtime.GOMAXPROCS(0))}
	e.harvest = func(uintptr) bool {
		found := e.collect() > 0
		if !found {
			e.pacer.Slept()
			e.burst.End()
		}
		return found
	}
	if e.raw, err = e.file.SyscallConn(); err != nil || e.file.SetReadDeadline(time.Time{}) != nil {
		_ = e.file.Close()
		return newSleeper()
	}
	e.ring = newRing()
	return e
}

func (e *epoll) path() string {
	if e.ring != nil {
		return "io_uring"
	}
	return "epoll"
}

func (e *epoll) poll() {
	e.burst.Yield()
	e.collect()
}

func (e *epoll) arm(deadline time.Duration) {
	if deadline == e.deadline {
		return
	}
	var at time.Time
	if e.deadline = deadline; deadline != 0 {
		at = epoch.Add(deadline)
	}
	_ = e.file.SetReadDeadline(at)
}

func (e *epoll) wait(mayNap bool) {
	if e.burst.Yield(); mayNap {
		e.pacer.Nap()
	}
	_ = e.raw.Read(e.harvest)
}

func (e *epoll) interrupt() { e.arm(-1) }

func (e *epoll) close() {
	e.pipes.Close()
	if e.ring != nil {
		e.ring.close()
	}
	_ = e.file.Close()
}

func (e *epoll) collect() int {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e.fd), uintptr(unsafe.Pointer(&e.events)), uintptr(len(e.events)), 0, 0, 0)
	if errno != 0 {
		return 0
	}
	for _, event := range e.events[:n] {
		// A child between fork and exec keeps a closed socket in the set.
		if k := e.links[event.Fd]; k != nil && k.serial == event.Pad {
			k.mark(event.Events)
			e.pacer.Note(&k.counted)
			if e.ring != nil && event.Events&^unix.EPOLLOUT == unix.EPOLLIN && k.mayReadAhead() {
				e.batch = append(e.batch, k)
			}
		}
	}
	if len(e.batch) > 0 {
		e.readAhead(e.batch[0].socket.loop)
	}
	return int(n)
}

// An fdLink is a TCP socket in an edge-triggered epoll set.
type fdLink struct {
	epoll   *epoll
	socket  *Socket
	fd      int
	serial  int32
	counted uint32 // by the pacer
	urgent  bool   // a read stops short at urgent data

	ahead   Buffer // input that a batch has read
	drained bool   // nothing has arrived beyond it
	failure error  // what a batch got instead
}

// kernelLink takes a TCP socket from the runtime. For other connections it returns nil.
func (l *Loop) kernelLink(conn net.Conn, s *Socket) (link, error) {
	e, hasEpoll := l.poller.(*epoll)
	tcp, isTCP := conn.(*net.TCPConn)
	if !hasEpoll || !isTCP {
		return nil, nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	if closed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return nil, closed
	}
	if err != nil {
		return nil, fmt.Errorf("taking over a socket: %w", err)
	}
	_ = tcp.Close()
	e.serial++
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLPRI | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET, Fd: int32(fd), Pad: e.serial}
	if err := unix.EpollCtl(e.fd, unix.EPOLL_CTL_ADD, fd, &event); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("watching a socket: %w", err)
	}
	if fd >= len(e.links) {
		e.links = append(e.links, make([]*fdLink, fd+1-len(e.links))...)
	}
	e.links[fd] = &fdLink{epoll: e, socket: s, fd: fd, serial: e.serial}
	return e.links[fd], nil
}

func (k *fdLink) mark(events uint32) {
	const ended = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR
	s := k.socket
	if events&unix.EPOLLOUT != 0 {
		s.roomMade()
	}
	if events&(unix.EPOLLIN|unix.EPOLLPRI|ended) != 0 {
		s.readable, k.drained = true, false
		s.hungUp = s.hungUp || events&ended != 0
		k.urgent = k.urgent || events&unix.EPOLLPRI != 0
		s.Notify()
	}
	if events&unix.EPOLLERR != 0 {
		s.fail(errReset)
	}
}

func (k *fdLink) mayReadAhead() bool { return k.ahead.mem == nil && k.failure == nil }

// read takes a short count to mean that the socket is drained, which saves the
// read that would only say so. The next byte to arrive is a new edge.
func (k *fdLink) read(p []byte) (int, error) {
	s := k.socket
	if k.ahead.mem != nil {
		n := copy(p, k.ahead.Bytes())
		k.ahead.Drop(s.loop, n)
		s.readable = k.ahead.mem != nil || !k.drained || s.hungUp || k.urgent
		return n, nil
	}
	if k.failure != nil {
		return 0, k.failure
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(k.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		s.readable = false
		return 0, ErrAgain
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	s.readable = int(n) == len(p) || s.hungUp || k.urgent
	return int(n), nil
}

func (k *fdLink) write(p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(k.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		return 0, ErrAgain
	case errno != 0:
		return 0, errno
	}
	return int(n), nil
}

func (k *fdLink) closeWrite() { _ = unix.Shutdown(k.fd, unix.SHUT_WR) }

func (k *fdLink) close(reset bool) {
	if reset {
		_ = unix.SetsockoptLinger(k.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	k.epoll.links[k.fd] = nil
	k.ahead.Free(k.socket.loop)
	_ = unix.Close(k.fd)
}
