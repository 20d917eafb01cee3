package eventloop

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	linkEvents = unix.EPOLLIN | unix.EPOLLPRI | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET
	// The kernel wakes those who watch for urgent data with every segment.
	mutedEvents = linkEvents &^ (unix.EPOLLIN | unix.EPOLLPRI)
)

// An fdLink is a TCP socket in an edge-triggered epoll set.
type fdLink struct {
	epoll   *epoll
	socket  *Socket
	fd      int
	dialled bool
	more    bool // spliced bytes are about to follow what is written
	urgent  bool // a read stops short at urgent data
	muted   bool // it is not watched for input, nor for urgent data
	resting bool // it takes no output until its backlog has shrunk
	nagle   bool // it lacks TCP_NODELAY

	drained bool   // nothing has arrived beyond ahead
	ahead   Buffer // input that a batch has read
	failure error  // what the next read would get, if that is known
}

// kernelLink takes a TCP socket from the runtime. For other connections it returns nil.
func (l *Loop) kernelLink(conn net.Conn, s *Socket) (link, error) {
	e, hasEpoll := l.poller.(*epoll)
	tcp, isTCP := conn.(*net.TCPConn)
	if !hasEpoll || !isTCP {
		return nil, nil
	}
	fd, err := takeOver(tcp)
	if err != nil {
		return nil, err
	}
	k := &fdLink{epoll: e, socket: s, fd: fd}
	return k, e.add(fd, linkEvents, watch{link: k})
}

// open serves a socket that the runtime has never had.
func (e *epoll) open(s *Socket, k *fdLink) (*Socket, error) {
	k.epoll, k.socket, s.link = e, s, k
	if err := e.add(k.fd, linkEvents, watch{link: k}); err != nil {
		return nil, err
	}
	return s, nil
}

// Dial starts a TCP connection. The handler is called when [Socket.Connecting] has ended,
// well or with [Socket.Err]. If the caller has bytes to send at once, they carry the
// handshake's last ACK. A loop without epoll returns [errors.ErrUnsupported].
func (l *Loop) Dial(to netip.AddrPort, hasBytes bool) (*Socket, error) {
	e, hasEpoll := l.poller.(*epoll)
	if !hasEpoll {
		return nil, errors.ErrUnsupported
	}
	fd, err := dial(unix.SOCK_STREAM, to, hasBytes)
	if err != nil {
		return nil, err
	}
	return e.open(&Socket{loop: l, connecting: true}, &fdLink{fd: fd, dialled: true, nagle: true})
}

func (k *fdLink) mark(events uint32) {
	const ended = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR
	s := k.socket
	if s.connecting {
		s.connecting, s.writable = false, true
		s.Notify()
	}
	if events&unix.EPOLLOUT != 0 {
		if s.roomMade(); k.resting {
			k.resting = false
			setOption(k.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 0)
		}
	}
	if events&unix.EPOLLERR != 0 && s.err == nil {
		s.fail(k.takeError())
	}
	if events&(unix.EPOLLIN|unix.EPOLLPRI|ended) != 0 {
		s.readable, k.drained = true, false
		s.hungUp = s.hungUp || events&ended != 0
		k.urgent = k.urgent || events&unix.EPOLLPRI != 0
		s.Notify()
	}
}

func (k *fdLink) takeError() unix.Errno {
	switch errno := socketError(k.fd); {
	case k.socket.hungUp:
		return unix.EPIPE
	case errno == 0: // a read has had it
		return unix.ECONNRESET
	default:
		return errno
	}
}

func (k *fdLink) watchAgain() {
	if k.muted {
		k.epoll.modify(k.fd, mutedEvents)
	} else {
		k.epoll.modify(k.fd, linkEvents)
	}
}

func (k *fdLink) mayReadAhead() bool { return k.ahead.mem == nil && k.failure == nil }

// read takes a short count to mean that the socket is drained, which saves the
// read that would only say so. The next byte to arrive is a new edge.
func (k *fdLink) read(p []byte) (int, error) {
	s := k.socket
	if k.ahead.mem != nil {
		n := copy(p, k.ahead.Bytes())
		k.ahead.Drop(s.loop, n)
		s.readable = k.ahead.mem != nil || !k.drained || s.hungUp || k.urgent || k.muted
		return n, nil
	}
	if k.failure != nil {
		return 0, k.failure
	}
	n, errno := transfer(unix.SYS_RECVFROM, k.fd, p, 0)
	switch {
	case errno == unix.EAGAIN:
		s.readable = false
		return 0, ErrAgain
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, k.end()
	case n == len(p) || k.urgent || k.muted:
	case s.hungUp:
		k.failure = k.end()
	default:
		s.readable = false
	}
	return n, nil
}

// end says how the input has ended. The kernel tells of a reset only once, and then
// reads look as they do after an orderly end.
func (k *fdLink) end() error {
	if errno, ok := errors.AsType[syscall.Errno](k.socket.err); ok && errno != unix.EPIPE {
		return errno
	}
	return io.EOF
}

func (k *fdLink) write(p []byte) (int, error) {
	flags := unix.MSG_NOSIGNAL
	if k.more || k.socket.shut == shutWanted {
		flags |= unix.MSG_MORE // they, or the FIN, share the packet
	}
	k.beforeWrite()
	switch n, errno := transfer(unix.SYS_SENDTO, k.fd, p, flags); errno {
	case 0:
		return n, nil
	case unix.EAGAIN:
		return 0, ErrAgain
	default:
		return 0, errno
	}
}

// beforeWrite puts off TCP_NODELAY until a second write. Nagle's algorithm never
// holds back the first, and many connections have no other.
func (k *fdLink) beforeWrite() {
	if k.nagle && k.socket.taken > 0 {
		k.nagle = false
		setOption(k.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	}
}

func (*fdLink) busy() bool { return false }

func (k *fdLink) local() netip.AddrPort { return localAddr(k.fd) }

func (k *fdLink) closeWrite() {
	_, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(k.fd), unix.SHUT_WR, 0)
}

func (k *fdLink) close(reset bool) {
	if reset {
		lingerNot(k.fd)
	}
	k.ahead.Free(k.socket.loop)
	k.epoll.remove(k.fd)
}
