package stream

import (
	"net/netip"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/splice"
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
	caughtUp           bool // and a splice that left no more to read
	resting            bool // it is not written to until its backlog has shrunk
	muted              bool // it is not watched for more bytes, nor for urgent ones
	queued             bool // its turn was used up, and it is due another
	eof                bool // all has been read
	done               bool // and passed on

	// nagle is set while the socket lacks TCP_NODELAY, and written once it has been written to.
	nagle, written bool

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
	t.bind(func() { t.loop.post(t.abort) })
}

func (s *side) ready(events uint32) {
	if !s.started && !s.dialed(events) {
		return
	}
	s.readable = s.readable || events&^unix.EPOLLOUT != 0
	if events&unix.EPOLLOUT != 0 {
		s.resume()
	}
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

// over reports whether nothing more can go from s to the other side.
func (s *side) over() bool { return s.done || s.other.gone }

// fail passes on a reset, after what came before it: that often says why.
func (s *side) fail() {
	for _, from := range []*side{s, s.other} {
		// Not even the end of what a broken socket holds is passed on as a clean one.
		from.readable, from.done = true, true
		from.other.resume()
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
