package stream

import (
	"cmp"
	"net/netip"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/splice"
)

const (
	streamEvents = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET
	// Every segment is announced as urgent data too, and only then looked at.
	mutedEvents = streamEvents &^ (unix.EPOLLIN | unix.EPOLLPRI)
	// copySize is the most that is read into user space at once. Larger bursts are spliced.
	copySize = 16 << 10
	// maxKept bounds the bytes that a loop keeps for slow readers. Past it, bytes
	// stay in the kernel until they have been sent, which costs a call more.
	maxKept = 2 << 20
	// readsPerTurn keeps one fast connection from starving the others.
	readsPerTurn = 4
)

// A tunnel relays between a call's two sockets.
type tunnel struct {
	*call
	loop        *loop
	client, pod side
	addr        netip.AddrPort // of the pod, if the loop dialled it
	started     bool
	closed      bool
}

// A side is one socket, and the bytes on their way from it to the other.
type side struct {
	*tunnel
	fd    int
	other *side
	bytes prometheus.Counter

	readable, writable bool
	finished           bool // the kernel has its FIN
	gone               bool // reset after that, so what it sent is whole and is still passed on
	urgent             bool // it has had urgent data, where reads stop short and splice stalls
	bulk               bool // its last read was large
	muted              bool // it is not watched for more bytes, nor for urgent ones
	queued             bool // its turn was used up, and it is due another
	eof                bool // all has been read
	done               bool // and passed on

	pending []byte
	peeked  bool // pending is still in the socket
	kept    int  // how much of pending counts against maxKept
	pipe    *splice.Pipe
}

func newTunnel(l *loop, c *call, client, pod int) *tunnel {
	t := &tunnel{call: c, loop: l}
	t.client = side{tunnel: t, fd: client, other: &t.pod, bytes: c.received}
	t.pod = side{tunnel: t, fd: pod, other: &t.client, bytes: c.sent}
	return t
}

// start follows the connection to the pod, whose socket the loop watches already.
func (t *tunnel) start() {
	t.started = true
	if t.door.ctx.Err() != nil || t.loop.add(t.client.fd, streamEvents, &t.client) != nil {
		t.abort()
		return
	}
	t.client.pending = t.preamble()
	t.tie(func() { t.loop.post(t.abort) })
}

func (s *side) ready(events uint32) {
	if !s.started && !s.dialed(events) {
		return
	}
	s.readable = s.readable || events&^unix.EPOLLOUT != 0
	s.writable = s.writable || events&unix.EPOLLOUT != 0
	s.urgent = s.urgent || events&unix.EPOLLPRI != 0
	if events&unix.EPOLLERR != 0 && !s.gone {
		// EPIPE is a reset that followed a FIN.
		if s.gone = s.finished || socketError(s.fd) == unix.EPIPE; !s.gone {
			s.fail()
			return
		}
	}
	s.finished = s.finished || events&unix.EPOLLRDHUP != 0
	s.run()
}

func (t *tunnel) run() {
	switch {
	case t.closed:
	case !t.client.pump() || !t.pod.pump():
		t.pod.fail()
	case t.client.over() && t.pod.over():
		t.close(closeFD)
	default:
		t.client.mute()
		t.pod.mute()
	}
}

// mute stops watching a socket that is known to have bytes for a receiver that
// takes none: each further segment would wake the loop for nothing.
func (s *side) mute() {
	switch {
	case !s.muted && s.readable && s.pipe != nil:
		s.muted = true
		s.loop.listenFor(s.fd, mutedEvents)
	case s.muted && !s.readable:
		s.muted = false
		s.loop.listenFor(s.fd, streamEvents)
	}
}

// over reports whether nothing more can go from s to the other side.
func (s *side) over() bool { return s.done || s.other.gone }

// fail passes on a reset, after what came before it: that often says why.
func (s *side) fail() {
	for _, from := range []*side{s, s.other} {
		// Not even the end of what a broken socket holds is passed on as a clean one.
		from.readable, from.other.writable, from.done = true, true, true
		from.pump()
	}
	s.abort()
}

func (t *tunnel) abort() { t.close(resetFD) }

func (t *tunnel) close(closeFD func(int)) {
	if t.closed {
		return
	}
	t.closed = true
	delete(t.loop.dialing, t)
	for _, s := range [...]*side{&t.client, &t.pod} {
		t.loop.forget(s.fd)
		closeFD(s.fd)
		s.keep(nil)
		if s.pipe != nil {
			s.pipe.Release()
		}
	}
	t.end()
}

// pump moves bytes from s for as long as both sockets allow, and reports whether both are sound.
func (s *side) pump() bool {
	to := s.other
	for reads := 0; to.writable && !to.gone; reads++ {
		if errno := s.flush(); errno != 0 {
			to.writable = false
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
		s.loop.post(func() { s.queued = false; s.run() })
	}
}

// fill reads into a pipe or into the loop's buffer. A flush must follow.
func (s *side) fill() unix.Errno {
	if s.bulk && !s.urgent {
		if p := s.loop.pipes.Get(); p != nil {
			n, errno := p.Fill(s.fd, splice.Size)
			if n > 0 {
				s.pipe = p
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

// keep makes pending a copy of b, which may be the loop's buffer.
func (s *side) keep(b []byte) {
	s.loop.kept += len(b) - s.kept
	s.pending, s.kept = append([]byte(nil), b...), len(b)
}
