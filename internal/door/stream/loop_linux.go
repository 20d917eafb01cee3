package stream

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/datagram"
	"limpet.dev/limpet/internal/netio/pacing"
	"limpet.dev/limpet/internal/netio/splice"
)

// A handler owns descriptors in a loop.
type handler interface {
	ready(events uint32)
	// abort closes them, if they are still open.
	abort()
	// abandon follows a panic in ready. It is abort, unless the socket is a port's own.
	abandon()
}

// A watch has a serial number because a descriptor may be closed and reused
// between the poll and its event.
type watch struct {
	handler
	serial  int32
	counted uint32 // by the pacer
}

// A loop runs its handlers on one goroutine. Only post, do and stop are for others.
type loop struct {
	epoll, wake int
	file        *os.File // of epoll: an idle loop sleeps in Go's poller, not in a thread
	stopped     chan struct{}

	mu     sync.Mutex
	posted []func()
	closed bool

	watches []watch // by descriptor
	serial  int32
	pacer   pacing.Pacer
	// dialing has the deadline of each tunnel whose pod has not yet answered.
	dialing map[*tunnel]time.Time
	timing  bool // a look at those deadlines is due

	buf    [copySize]byte
	kept   int
	pipes  splice.Pool
	reader *datagram.Reader
	writer datagram.Writer
}

func startLoop(pipes splice.Pool) (*loop, error) {
	l := &loop{stopped: make(chan struct{}), dialing: map[*tunnel]time.Time{}, pipes: pipes}
	var epollErr, wakeErr error
	l.epoll, epollErr = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	l.wake, wakeErr = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	// Each write is an edge, so the counter is never read.
	if err := errors.Join(epollErr, wakeErr, unix.SetNonblock(l.epoll, true), l.add(l.wake, unix.EPOLLIN|unix.EPOLLET, mailbox{l})); err != nil {
		closeFD(l.epoll)
		closeFD(l.wake)
		return nil, err
	}
	l.file = os.NewFile(uintptr(l.epoll), "epoll")
	raw, err := l.file.SyscallConn()
	if err = errors.Join(err, l.file.SetDeadline(time.Time{})); err != nil { // fails if Go cannot poll it
		closeFD(l.wake)
		return nil, errors.Join(err, l.file.Close())
	}
	go func() {
		defer close(l.stopped)
		events := make([]unix.EpollEvent, 256)
		_ = raw.Read(func(uintptr) bool { l.work(events); return false })
	}()
	return l, nil
}

// work handles events until there are none.
func (l *loop) work(events []unix.EpollEvent) {
	for burst := new(pacing.Burst); ; burst.Yield() {
		ready := poll(l.epoll, events)
		if len(ready) == 0 && l.pacer.Nap() {
			ready = poll(l.epoll, events)
		}
		if len(ready) == 0 {
			l.pacer.Slept()
			return
		}
		for _, e := range ready {
			if w := &l.watches[e.Fd]; w.serial == e.Pad && w.handler != nil {
				l.pacer.Note(&w.counted)
				dispatch(w.handler, e.Events)
			}
		}
	}
}

func dispatch(h handler, events uint32) {
	defer panics.Stream.Recover(func() { h.abandon() })
	h.ready(events)
}

func (t *tunnel) abandon()    { t.abort() }
func (l *loopLink) abandon()  { l.abort() }
func (*acceptor) abandon()    {}
func (*loopCarrier) abandon() {}
func (mailbox) abandon()      {}

// try takes a step of a tunnel's that no event has caused.
func (t *tunnel) try(step func()) {
	defer panics.Stream.Recover(t.abort)
	step()
}

func (l *loop) add(fd int, events uint32, h handler) error {
	l.serial++
	if err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd), Pad: l.serial}); err != nil {
		return err
	}
	if fd >= len(l.watches) {
		l.watches = append(l.watches, make([]watch, fd+1-len(l.watches))...)
	}
	l.watches[fd] = watch{handler: h, serial: l.serial}
	return nil
}

// listenFor changes the events of a descriptor that has been added.
func (l *loop) listenFor(fd int, events uint32) {
	_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_MOD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd), Pad: l.watches[fd].serial})
}

// forget precedes closing a descriptor, which takes it out of the epoll set.
func (l *loop) forget(fd int) {
	if fd >= 0 && fd < len(l.watches) {
		l.watches[fd] = watch{}
	}
}

func (l *loop) abortAll() {
	for fd := range l.watches {
		if h := l.watches[fd].handler; h != nil {
			panics.Stream.Catch(h.abort)
		}
	}
}

// post has the loop call f, unless it has been stopped.
func (l *loop) post(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	if l.posted = append(l.posted, f); len(l.posted) == 1 {
		signal(l.wake)
	}
}

// do is post for a running loop, and waits for f.
func (l *loop) do(f func()) {
	done := make(chan struct{})
	l.post(func() { defer close(done); f() })
	<-done
}

type mailbox struct{ *loop }

func (m mailbox) ready(uint32) {
	m.mu.Lock()
	posted := m.posted
	m.posted = nil
	m.mu.Unlock()
	for _, f := range posted {
		panics.Stream.Catch(f)
	}
}

func (mailbox) abort() {}

// stop ends a loop that has no sockets left.
func (l *loop) stop() {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.mu.Unlock()
	if again {
		return
	}
	_ = l.file.Close()
	<-l.stopped
	closeFD(l.wake)
	l.pipes.Close()
}
