package eventloop

import (
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/splice"
)

// kernelPipe has a stand-in on other systems.
type kernelPipe = splice.Pipe

// Splice moves up to limit bytes of from's input to the output without copying
// them, and returns how many. After zero, Fill and Write find out what is the matter.
func (s *Socket) Splice(from *Socket, limit int64) (n int) {
	source, fromKernel := from.link.(*fdLink)
	k, toKernel := s.link.(*fdLink)
	if !fromKernel || !toKernel || s.tls != nil || from.tls != nil || !from.readable || len(from.in) > 0 || !source.mayReadAhead() {
		return 0
	}
	// A head shares its packet with the body. A Linux client times only a full first
	// packet, and without that its receive window stays small.
	if s.out.Len() > 0 {
		k.more = true
		defer func() {
			if k.more = false; n == 0 {
				setOption(k.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // which sends what was held back
			}
		}()
	}
	if !s.flush() || s.err != nil {
		return 0
	}
	if s.spliced = source.epoll.pipes.Get(); s.spliced == nil {
		return 0
	}
	n, errno := s.spliced.Fill(source.fd, int(min(limit, splice.Size)))
	if n == 0 {
		if errno == unix.EAGAIN {
			from.readable = from.hungUp || source.urgent
		} else if errno != 0 {
			source.failure = errno // the kernel tells it only once
		}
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
	k := s.link.(*fdLink)
	k.beforeWrite()
	sent, errno := s.spliced.Drain(k.fd)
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

// Bulk data costs more for each wake-up than for each byte, so a relay is not woken
// for bytes that could only wait behind others.

// restFrom is the least backlog of which half outlasts a wake-up, on a fast link.
const restFrom = 512 << 10

// spliceBulk is Splice for [Socket.Relay]. A socket that has caught up with its source
// or is behind rests, if it has a backlog: it takes no more until it has sent half of
// that. No byte is late for it, since each is written before its turn to be sent.
func (s *Socket) spliceBulk(from *Socket) int {
	n := s.Splice(from, splice.Size)
	if n == 0 || n == splice.Size && s.spliced == nil {
		return n
	}
	from.bulk = n >= bulkFrom
	k := s.link.(*fdLink)
	if backlog := queueSize(k.fd, unix.SIOCOUTQNSD); backlog >= restFrom {
		setOption(k.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, backlog) // the kernel wakes at half
		k.resting, s.writable = true, false
		k.watchAgain()
	}
	return n
}

// mute stops watching a socket for input while it has some that cannot be passed on,
// and until it is drained.
func (s *Socket) mute(blocked bool) {
	if k, ok := s.link.(*fdLink); ok && k.muted != (s.readable && (k.muted || blocked)) {
		k.muted = !k.muted
		k.watchAgain()
	}
}
