package eventloop

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A ring is io_uring used only to make many system calls in one. Every operation
// is told not to wait, so all are over when submit returns, and the kernel never
// holds a buffer beyond that.
type ring struct {
	fd         int
	rings, ops []byte // mapped

	sqTail, cqHead, cqTail *atomic.Uint32
	sqes                   []submission
	cqes                   []completion
	queued                 uint32
}

// These mirror linux/io_uring.h.
type (
	ringParams struct {
		sqEntries, cqEntries, flags, _, _, features uint32
		_                                           [4]uint32
		sq                                          struct {
			head, tail, _, _, _, _, array uint32
			_                             [3]uint32
		}
		cq struct {
			head, tail, _, _, _, cqes uint32
			_                         [4]uint32
		}
	}
	submission struct {
		opcode     uint8
		_          [3]uint8
		fd         int32
		_, addr    uint64
		len, flags uint32
		userData   uint64
		_          [3]uint64
	}
	completion struct {
		userData uint64
		result   int32
		_        uint32
	}
)

const (
	ringEntries = 256

	opSend = 26
	opRecv = 27

	setupSubmitAll = 1 << 7 // Linux 5.18; older kernels refuse the ring
	enterGetEvents = 1
	offsetOfOps    = 0x10000000
)

// newRing returns nil where the kernel or a seccomp profile does not allow one.
func newRing() *ring {
	p := ringParams{flags: setupSubmitAll}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, ringEntries, uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil
	}
	r := &ring{fd: int(fd)}
	mapped := func(offset int64, size uint32) []byte {
		mem, _ := unix.Mmap(r.fd, offset, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
		return mem
	}
	r.rings = mapped(0, max(p.sq.array+4*p.sqEntries, p.cq.cqes+p.cqEntries*uint32(unsafe.Sizeof(completion{}))))
	r.ops = mapped(offsetOfOps, p.sqEntries*uint32(unsafe.Sizeof(submission{})))
	if _, errno := r.enter(0, 0); r.rings == nil || r.ops == nil || errno != 0 {
		r.close()
		return nil
	}
	at := func(offset uint32) unsafe.Pointer { return unsafe.Pointer(&r.rings[offset]) }
	r.sqTail, r.cqHead, r.cqTail = (*atomic.Uint32)(at(p.sq.tail)), (*atomic.Uint32)(at(p.cq.head)), (*atomic.Uint32)(at(p.cq.tail))
	r.sqes = unsafe.Slice((*submission)(unsafe.Pointer(&r.ops[0])), p.sqEntries)
	r.cqes = unsafe.Slice((*completion)(at(p.cq.cqes)), p.cqEntries)
	order := unsafe.Slice((*uint32)(at(p.sq.array)), p.sqEntries)
	for i := range order {
		order[i] = uint32(i)
	}
	return r
}

func (r *ring) close() {
	_, _ = unix.Munmap(r.rings), unix.Munmap(r.ops)
	_ = unix.Close(r.fd)
}

func (r *ring) enter(submit, await uint32) (uint32, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(submit), uintptr(await), enterGetEvents, 0, 0)
	return uint32(n), errno
}

// add queues one of at most ringEntries operations. p is on the heap, and the
// caller keeps it until submit returns.
func (r *ring) add(opcode uint8, fd int, p []byte) {
	r.sqes[(r.sqTail.Load()+r.queued)%ringEntries] = submission{
		opcode: opcode, fd: int32(fd), addr: uint64(uintptr(unsafe.Pointer(&p[0]))), len: uint32(len(p)),
		flags: unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL, userData: uint64(r.queued),
	}
	r.queued++
}

// notRun is the result of an operation that the kernel had no memory to start.
const notRun = -int32(unix.ECANCELED)

// submit runs the operations. Each one's result is a count, or a negated errno.
func (r *ring) submit(results []int32) {
	start := r.sqTail.Load()
	r.sqTail.Store(start + r.queued)
	started, errno := r.enter(r.queued, 0)
	if errno != 0 {
		started = 0
	}
	if started < r.queued {
		r.sqTail.Store(start + started)
		for i := started; i < r.queued; i++ {
			results[i] = notRun
		}
	}
	r.queued = 0
	head := r.cqHead.Load()
	for r.cqTail.Load()-head < started {
		_, _ = r.enter(0, started)
	}
	for i := range started {
		c := &r.cqes[(head+i)&uint32(len(r.cqes)-1)]
		results[c.userData] = c.result
	}
	r.cqHead.Store(head + started)
}
