package eventloop

import (
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/splice"
)

// kernelPipe has a stand-in on other systems.
type kernelPipe = splice.Pipe

// Splice moves up to limit bytes of from's input to the output without copying
// them, and returns how many. After zero, Fill and Write find out what is the matter.
func (s *Socket) Splice(from *Socket, limit int64) int {
	source, ok := from.link.(*fdLink)
	if _, toKernel := s.link.(*fdLink); !ok || !toKernel || s.tls != nil || from.tls != nil ||
		!from.readable || len(from.in) > 0 || !source.mayReadAhead() || !s.flush() || s.err != nil {
		return 0
	}
	if s.spliced = source.epoll.pipes.Get(); s.spliced == nil {
		return 0
	}
	n, _ := s.spliced.Fill(source.fd, int(min(limit, splice.Size)))
	if n == 0 {
		s.dropSpliced()
		return 0
	}
	s.burst += n
	s.markDirty()
	s.flushSpliced()
	return n
}

// flushSpliced reports whether the pipe is done with.
func (s *Socket) flushSpliced() bool {
	if s.spliced == nil || !s.writable {
		return s.spliced == nil
	}
	sent, errno := s.spliced.Drain(s.link.(*fdLink).fd)
	if sent > 0 {
		s.sentAt, s.taken = s.loop.now, s.taken+int64(sent)
	}
	switch errno {
	case 0:
		s.dropSpliced()
	case unix.EAGAIN:
		s.writable = false
	default:
		s.fail(errno)
	}
	return s.spliced == nil
}

func (s *Socket) dropSpliced() {
	if s.spliced != nil {
		s.spliced.Release()
		s.spliced = nil
	}
}
