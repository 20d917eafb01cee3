package eventloop

import (
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// ErrAgain means that there is nothing to do until the next notice. It is a
// temporary net.Error, the one kind after which crypto/tls can go on reading.
var ErrAgain error = again{}

type again struct{}

func (again) Error() string   { return "not ready" }
func (again) Timeout() bool   { return true }
func (again) Temporary() bool { return true }

// IsAgain reports whether err is [ErrAgain], which is never wrapped.
func IsAgain(err error) bool { return err == ErrAgain } //nolint:errorlint // on every request's path

// A link moves a socket's bytes without blocking. It keeps the socket's flags.
type link interface {
	read(p []byte) (int, error)
	// write takes less than all of p only if the peer is behind.
	write(p []byte) (int, error)
	// undelivered returns how much of what it has taken the peer has not acknowledged, and
	// sinceDelivery how long ago the peer last got more. Only Linux tells.
	undelivered() int64
	sinceDelivery() (ago time.Duration, known bool)
	// busy reports whether closing now could lose output that it has taken. If so, it notifies later.
	busy() bool
	local() netip.AddrPort
	closeWrite()
	close(reset bool)
}

// A Socket is a connection on a loop.
type Socket struct {
	loop    *Loop
	link    link
	tls     *tls.Conn
	handler func()
	owner   Owner

	in      []byte // unread input, in the loop's buffer or in kept
	kept    Buffer
	readErr error
	plain   Buffer // output that TLS has yet to encrypt
	out     Buffer
	spliced *kernelPipe // output that precedes out
	burst   int         // bytes taken for output in this turn
	err     error

	taken, delivered  int64 // bytes of output, by the link and by the peer
	sentAt, checkedAt time.Duration
	watch             *Timer

	readable, writable bool
	decrypted          bool // crypto/tls holds no whole record
	hungUp             bool
	connecting         bool
	bulk               bool // its last read for [Socket.Relay] was large
	isReady, isDirty   bool
	wantsRoom          bool
	shut               shutState
	closing            *closing
}

// Handle sets the function that is called when there may be input, room for
// output after [Socket.Full], or a failure.
func (s *Socket) Handle(f func()) { s.handler = f }

// Notify has the handler called soon.
func (s *Socket) Notify() {
	if !s.isReady {
		s.isReady = true
		s.loop.ready.push(s)
	}
}

func (s *Socket) dispatch() {
	s.isReady = false
	if s.link != nil {
		s.handler()
	}
}

// LocalAddr returns the address of this end of an open socket.
func (s *Socket) LocalAddr() netip.AddrPort { return s.link.local() }

// Connecting reports whether a socket from [Loop.Dial] still waits for its peer's answer.
func (s *Socket) Connecting() bool { return s.connecting }

// DialErr returns why a socket from [Loop.Dial] did not connect. A reset is no such
// reason: it comes from a peer that did accept.
func (s *Socket) DialErr() error {
	if errors.Is(s.err, syscall.ECONNRESET) || errors.Is(s.err, syscall.EPIPE) {
		return nil
	}
	return s.err
}

// HungUp reports whether the peer has stopped sending. Input may remain.
func (s *Socket) HungUp() bool { return s.hungUp }

// Err returns why output no longer reaches the peer. Input may remain. EPIPE is a
// reset from a peer that had finished sending, so that its input is whole.
func (s *Socket) Err() error { return s.err }

// Quiet reports whether the handler will be called before there is anything to read.
func (s *Socket) Quiet() bool { return len(s.in) == 0 && s.Drained() }

// Drained reports whether the handler will be called before [Socket.Fill] has news.
func (s *Socket) Drained() bool {
	return !s.readable && s.readErr == nil && (s.tls == nil || s.decrypted)
}

// Input returns what has been read and not discarded. The bytes outlast one
// Discard, and are valid until the next Fill or Discard of any socket on the loop.
func (s *Socket) Input() []byte { return s.in }

// Discard drops the first n bytes of the input.
func (s *Socket) Discard(n int) {
	s.in = s.in[n:]
	if s.kept.mem != nil {
		if s.kept.start += n; len(s.in) == 0 {
			s.loop.retire(&s.kept)
			s.in = nil
		}
	}
}

// Fill adds to the input, or returns [ErrAgain], io.EOF or a failure.
func (s *Socket) Fill() error { return s.fill(s.loop.Pressed()) }

// FillLittle is Fill for a head. It leaves a large body in the kernel, for [Socket.Splice].
func (s *Socket) FillLittle() error { return s.fill(true) }

func (s *Socket) fill(little bool) error {
	if s.readErr != nil {
		return s.readErr
	}
	if s.Drained() {
		return ErrAgain
	}
	l := s.loop
	l.reclaimInput()
	space := l.input
	if little {
		space = space[:smallRead]
	}
	n, err := s.read(space)
	if err != nil && !IsAgain(err) {
		s.readErr, s.hungUp = err, true
	}
	switch {
	case n == 0:
		return err
	case len(s.in) == 0:
		s.in, l.borrower = space[:n], s
	default:
		s.kept.Add(l, space[:n])
		s.in = s.kept.Bytes()
	}
	return nil
}

func (s *Socket) read(p []byte) (n int, err error) {
	if s.tls == nil {
		return s.link.read(p)
	}
	for err == nil && n < len(p) {
		var more int
		more, err = s.tls.Read(p[n:])
		n += more
	}
	s.decrypted = err != nil
	return n, err
}

// reclaimInput makes the loop's input buffer free for another read.
func (l *Loop) reclaimInput() {
	if s := l.borrower; s != nil && len(s.in) > 0 {
		s.kept.Add(l, s.in)
		s.in = s.kept.Bytes()
	}
	l.borrower = nil
}

// retire frees b when the next buffer retires, since a caller still looks at its bytes.
func (l *Loop) retire(b *Buffer) {
	l.retired.Free(l)
	l.retired, *b = *b, Buffer{}
}

// Abort closes the socket now, and drops its output.
func (s *Socket) Abort() { s.release(false) }

// Reset is Abort, but the peer sees a failure and not an orderly end.
func (s *Socket) Reset() { s.release(true) }

func (s *Socket) release(reset bool) {
	if s.link == nil {
		return
	}
	s.link.close(reset)
	s.link, s.in, s.readErr = nil, nil, net.ErrClosed
	s.kept.Free(s.loop)
	s.fail(net.ErrClosed)
	delete(s.loop.sockets, s)
	if s.watch != nil {
		s.watch.Stop()
	}
	if c := s.closing; c != nil {
		c.timer.Stop()
		if c.done != nil {
			c.done()
		}
	}
}
