package eventloop

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// aioDepth is how many operations go in one call. It is small, because the whole node
// shares fs.aio-max-nr.
const aioDepth = 64

// An aio makes many reads and writes in few system calls. Linux's AIO is not asynchronous
// for sockets: all are over when io_submit returns, and the kernel holds no buffer beyond
// that. io_uring is slightly faster, but container runtimes forbid it.
//
// A write to a closed peer raises SIGPIPE, which the runtime ignores.
type aio struct {
	context  uintptr
	requests [maxBatch]aioRequest
	pointers [maxBatch]*aioRequest
	events   [aioDepth]aioEvent
	queued   int
}

// These mirror linux/aio_abi.h.
type (
	aioRequest struct {
		userData  uint64
		_         [2]uint32
		opcode, _ uint16
		fd        uint32
		addr, len uint64
		_         [3]uint64
	}
	aioEvent struct {
		userData, _ uint64
		result, _   int64
	}
)

const (
	aioRead  = 0
	aioWrite = 1
)

// newAIO returns nil where it is refused, or where a sandbox's kernel treats sockets in another way.
func newAIO() *aio {
	a := new(aio)
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, aioDepth, uintptr(unsafe.Pointer(&a.context)), 0); errno != 0 {
		return nil
	}
	for i := range a.pointers {
		a.pointers[i] = &a.requests[i]
	}
	if !a.readsAtOnce() {
		a.close()
		return nil
	}
	return a
}

// probeByte is what readsAtOnce offers the kernel. It outlives a read that does wait.
var probeByte [1]byte

func (a *aio) readsAtOnce() bool {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return false
	}
	defer closeFD(pair[0])
	defer closeFD(pair[1])
	results := [1]int32{}
	a.add(aioRead, pair[0], probeByte[:])
	a.submit(results[:])
	return results[0] == -int32(unix.EAGAIN)
}

func (a *aio) close() { _, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, a.context, 0, 0) }

// add queues one of at most maxBatch operations. p is on the heap, and the
// caller keeps it until submit returns.
func (a *aio) add(opcode uint16, fd int, p []byte) {
	a.requests[a.queued] = aioRequest{
		userData: uint64(a.queued), opcode: opcode, fd: uint32(fd), addr: uint64(uintptr(unsafe.Pointer(&p[0]))), len: uint64(len(p)),
	}
	a.queued++
}

// notRun is the result of an operation that the kernel did not start.
const notRun = -int32(unix.ECANCELED)

// submit runs the operations. Each one's result is a count, or a negated errno.
func (a *aio) submit(results []int32) {
	for i := range a.queued {
		results[i] = notRun
	}
	var noWait unix.Timespec
	for at := 0; at < a.queued; at += aioDepth {
		started, _, errno := unix.RawSyscall(unix.SYS_IO_SUBMIT, a.context, uintptr(min(a.queued-at, aioDepth)), uintptr(unsafe.Pointer(&a.pointers[at])))
		if errno != 0 {
			break
		}
		// All have ended, so this call neither waits nor is interrupted.
		ended, _, errno := unix.RawSyscall6(unix.SYS_IO_GETEVENTS, a.context, started, started, uintptr(unsafe.Pointer(&a.events)), uintptr(unsafe.Pointer(&noWait)), 0)
		if errno != 0 {
			break
		}
		for _, event := range a.events[:ended] {
			results[event.userData] = int32(event.result)
		}
	}
	a.queued = 0
}
