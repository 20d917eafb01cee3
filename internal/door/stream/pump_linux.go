package stream

import (
	"cmp"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/splice"
)

const (
	// copySize is the most that is read into user space at once. Larger bursts are spliced.
	copySize = 16 << 10
	// maxKept bounds the bytes that a loop keeps for slow readers. Past it, bytes
	// stay in the kernel until they have been sent, which costs a call more.
	maxKept = 2 << 20
	// readsPerTurn keeps one fast connection from starving the others.
	readsPerTurn = 4
)

// pump moves bytes from s for as long as both sockets allow, and reports whether both are sound.
func (s *side) pump() bool {
	to := s.other
	for reads := 0; to.writable && !to.gone; reads++ {
		if errno := s.flush(); errno != 0 {
			if to.writable = false; errno == unix.EAGAIN && s.pipe != nil {
				to.rest()
			}
			return errno == unix.EAGAIN
		}
		switch {
		case s.eof:
			if !s.done && !to.done { // the last to finish closes both anyway
				closeWrite(to.fd)
			}
			s.done = true
			return true
		case !s.readable:
			return true
		case s.caughtUp && !s.done && to.rest():
			s.caughtUp = false
			return true
		case reads == readsPerTurn:
			s.queue()
			return true
		}
		if errno := s.fill(); errno != 0 {
			s.readable = false
			return errno == unix.EAGAIN
		}
	}
	return true
}

// queue asks for one more turn, however many events come before it.
func (s *side) queue() {
	if !s.queued {
		s.queued = true
		s.loop.post(func() { s.queued = false; s.try(s.run) })
	}
}

// fill reads into a pipe or into the loop's buffer. A flush must follow.
func (s *side) fill() unix.Errno {
	s.caughtUp = false
	if s.bulk && !s.urgent {
		if p := s.loop.pipes.Get(); p != nil {
			n, errno := p.Fill(s.fd, splice.Size)
			if n > 0 {
				s.pipe, s.caughtUp = p, n < splice.Size
				s.bytes.Add(float64(n))
			} else {
				p.Release()
			}
			if errno == unix.EAGAIN {
				return errno
			}
			// Whether nothing means the end is left to a plain read.
			s.bulk = n >= copySize
			return errno
		}
	}
	flags := 0
	if s.peeked = s.loop.kept >= maxKept; s.peeked {
		flags = unix.MSG_PEEK
	}
	n, errno := receive(s.fd, s.loop.buf[:], flags)
	if errno != 0 {
		return errno
	}
	if !s.peeked {
		s.bytes.Add(float64(n))
	}
	s.pending, s.bulk = s.loop.buf[:n], n == copySize
	// A short read has emptied the socket, which saves the call that would say so.
	if n == 0 || n < copySize && !s.urgent && !s.muted {
		s.readable, s.eof = false, n == 0 || s.finished
	}
	return 0
}

// flush writes what has been read, and returns EAGAIN if some is left.
func (s *side) flush() unix.Errno {
	if s.pipe != nil {
		s.other.beforeWrite()
		if _, errno := s.pipe.Drain(s.other.fd); errno != 0 {
			return errno
		}
		s.pipe.Release()
		s.pipe = nil
	}
	if len(s.pending) == 0 {
		return 0
	}
	flags := 0
	if s.eof && !s.done {
		flags = unix.MSG_MORE // the FIN shares the packet
	}
	s.other.beforeWrite()
	n, errno := send(s.other.fd, s.pending, flags)
	left := s.pending[n:]
	if len(left) > 0 {
		errno = cmp.Or(errno, unix.EAGAIN)
	}
	if s.peeked {
		if n > 0 { // an empty read would swallow the socket's error
			_, _ = receive(s.fd, s.pending[:n], unix.MSG_TRUNC)
		}
		if s.bytes.Add(float64(n)); len(left) > 0 {
			left, s.readable, s.eof = nil, true, false
		}
	}
	s.keep(left)
	return errno
}

// beforeWrite puts off TCP_NODELAY until a second write. Nagle's algorithm never
// holds back the first, and many connections have no other.
func (s *side) beforeWrite() {
	if s.nagle && s.written {
		s.nagle = false
		setOption(s.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	}
	s.written = true
}

// keep makes pending a copy of b, which may be the loop's buffer.
func (s *side) keep(b []byte) {
	s.loop.kept += len(b) - s.kept
	s.pending, s.kept = append([]byte(nil), b...), len(b)
}
