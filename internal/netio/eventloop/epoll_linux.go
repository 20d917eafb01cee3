package eventloop

import (
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/datagram"
	"limpet.dev/limpet/internal/netio/pacing"
	"limpet.dev/limpet/internal/netio/splice"
)

// An epoll is itself watched by the runtime's poller, so a loop sleeps as any
// goroutine does and holds no thread. Its file's deadline is the loop's alarm.
type epoll struct {
	fd       int
	file     *os.File
	raw      syscall.RawConn
	onReady  func(uintptr) bool
	deadline time.Duration // as set on file; negative after an interrupt
	events   [maxBatch]unix.EpollEvent
	watches  []watch // by descriptor
	noticed  []unix.EpollEvent
	serial   int32
	pipes    splice.Pool
	reader   *datagram.Reader // nil until a datagram comes
	writer   datagram.Writer

	aio     *aio // nil if there is none
	batch   []*fdLink
	results [maxBatch]int32
	pacer   pacing.Pacer
	burst   pacing.Burst
}

// newPoller returns nil where a sandbox refuses epoll.
func newPoller(opts Options) poller {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil
	}
	_ = unix.SetNonblock(fd, true) // if that fails, so does the deadline below
	e := &epoll{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), pipes: splice.NewPool(max(opts.Loops, 1))}
	e.onReady = func(uintptr) bool {
		found := e.collect() > 0
		if !found {
			e.pacer.Slept()
			e.burst.End()
		}
		return found
	}
	if e.raw, err = e.file.SyscallConn(); err != nil || e.file.SetReadDeadline(time.Time{}) != nil {
		_ = e.file.Close()
		return nil
	}
	e.aio = newAIO()
	return e
}

func (e *epoll) path() string {
	if e.aio != nil {
		return "aio"
	}
	return "epoll"
}

func (e *epoll) poll() {
	e.burst.Yield()
	e.collect()
}

// arm leaves an earlier alarm as it is: one needless turn costs less than moving it for every connection.
func (e *epoll) arm(now, deadline time.Duration) {
	if deadline == e.deadline || now < e.deadline && (deadline == 0 || deadline > e.deadline) {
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
	_ = e.raw.Read(e.onReady)
}

func (e *epoll) interrupt() { e.arm(0, -1) }

func (e *epoll) close() {
	for _, w := range e.watches {
		if w.link != nil {
			w.link.socket.Abort()
		}
	}
	e.pipes.Close()
	if e.aio != nil {
		e.aio.close()
	}
	_ = e.file.Close()
}

func (e *epoll) collect() int {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e.fd), uintptr(unsafe.Pointer(&e.events)), uintptr(len(e.events)), 0, 0, 0)
	if errno != 0 || n == 0 {
		return 0
	}
	now := Now()
	for _, event := range e.events[:n] {
		w := &e.watches[event.Fd]
		if w.serial != event.Pad {
			continue
		}
		e.pacer.Note(&w.counted)
		k := w.link
		if k == nil {
			e.noticed = append(e.noticed, event)
			continue
		}
		if k.dialled && event.Events&unix.EPOLLIN != 0 {
			e.pacer.Answered(now - k.socket.sentAt)
		}
		k.mark(event.Events)
		if e.aio != nil && event.Events&^unix.EPOLLOUT == unix.EPOLLIN && k.mayReadAhead() && !k.socket.bulk {
			e.batch = append(e.batch, k)
		}
	}
	if len(e.batch) > 0 {
		e.readAhead(e.batch[0].socket.loop)
	}
	return int(n)
}

func (e *epoll) dispatch(l *Loop) {
	for _, event := range e.noticed {
		if w := e.watches[event.Fd]; w.serial == event.Pad { // an earlier one may have closed it
			l.call(func() { w.notice(event.Events) })
		}
	}
	e.noticed = e.noticed[:0]
}

// A watch is a descriptor in the epoll set: a TCP connection, or else one with a notice function.
type watch struct {
	link   *fdLink
	notice func(events uint32)
	// serial tells it from an earlier use of the descriptor, which a child between
	// fork and exec keeps in the set. It is zero after a close.
	serial  int32
	counted uint32 // by the pacer
}

// add closes the descriptor if it fails.
func (e *epoll) add(fd int, events uint32, w watch) error {
	e.serial = max(e.serial+1, 1)
	w.serial = e.serial
	if err := unix.EpollCtl(e.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd), Pad: w.serial}); err != nil {
		closeFD(fd)
		return fmt.Errorf("watching a socket: %w", err)
	}
	if fd >= len(e.watches) {
		grown := make([]watch, fd*3/2+1)
		copy(grown, e.watches)
		e.watches = grown
	}
	e.watches[fd] = w
	return nil
}

// modify also has the kernel look at the descriptor anew, and report what is due.
func (e *epoll) modify(fd int, events uint32) {
	_ = unix.EpollCtl(e.fd, unix.EPOLL_CTL_MOD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd), Pad: e.watches[fd].serial})
}

// remove closes the descriptor, which takes it out of the set.
func (e *epoll) remove(fd int) {
	e.watches[fd] = watch{}
	closeFD(fd)
}
