package eventloop

import (
	"runtime"

	"golang.org/x/sys/unix"
)

const (
	// maxKernelPipes, for all loops, is half of what Linux allows one user at this size.
	// Slow readers hold pipes, and when none is left bytes are copied.
	maxKernelPipes = 32
	kernelPipeSize = 1 << 20
)

// A kernelPipe holds bytes on their way between two sockets.
type kernelPipe struct {
	home       *kernelPipes
	read, into int
	held       int
}

type kernelPipes struct {
	spare []*kernelPipe
	room  int // for more pipes
}

func newKernelPipes() kernelPipes {
	return kernelPipes{room: max(maxKernelPipes/runtime.GOMAXPROCS(0), 1)}
}

func (ps *kernelPipes) get() *kernelPipe {
	if last := len(ps.spare) - 1; last >= 0 {
		p := ps.spare[last]
		ps.spare = ps.spare[:last]
		return p
	}
	var fds [2]int
	if ps.room <= 0 || unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	ps.room--
	p := &kernelPipe{home: ps, read: fds[0], into: fds[1]}
	if _, err := unix.FcntlInt(uintptr(p.read), unix.F_SETPIPE_SZ, kernelPipeSize); err != nil {
		p.close() // a small pipe is slower than copying
		ps.room = 0
		return nil
	}
	return p
}

func (ps *kernelPipes) close() {
	for _, p := range ps.spare {
		p.close()
	}
}

func (p *kernelPipe) close() {
	p.home.room++
	_ = unix.Close(p.read)
	_ = unix.Close(p.into)
}

func splice(from, to, limit int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit), unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
	return int(n), errno
}

// Splice moves up to limit bytes of from's input to the output without copying
// them, and returns how many. After zero, Fill and Write find out what is the matter.
func (s *Socket) Splice(from *Socket, limit int64) int {
	source, ok := from.link.(*fdLink)
	if _, toKernel := s.link.(*fdLink); !ok || !toKernel || s.tls != nil || from.tls != nil ||
		!from.readable || len(from.in) > 0 || !source.mayReadAhead() || !s.flush() || s.err != nil {
		return 0
	}
	if s.spliced = source.epoll.pipes.get(); s.spliced == nil {
		return 0
	}
	n, errno := splice(source.fd, s.spliced.into, int(min(limit, kernelPipeSize)))
	if errno != 0 || n == 0 {
		s.dropSpliced()
		return 0
	}
	s.spliced.held = n
	s.burst += n
	s.markDirty()
	s.flushSpliced()
	return n
}

// flushSpliced reports whether the pipe is done with.
func (s *Socket) flushSpliced() bool {
	for s.spliced != nil && s.writable {
		switch n, errno := splice(s.spliced.read, s.link.(*fdLink).fd, s.spliced.held); {
		case errno == unix.EAGAIN:
			s.writable = false
		case errno != 0:
			s.fail(errno)
		default:
			s.sentAt = s.loop.now
			if s.spliced.held -= n; s.spliced.held == 0 {
				s.dropSpliced()
			}
		}
	}
	return s.spliced == nil
}

func (s *Socket) dropSpliced() {
	switch p := s.spliced; {
	case p == nil:
	case p.held > 0:
		p.close()
	default:
		p.home.spare = append(p.home.spare, p)
	}
	s.spliced = nil
}
