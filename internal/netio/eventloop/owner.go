package eventloop

import "errors"

var errPanic = errors.New("a panic interrupted the connection's handler")

// An Owner is a client's connection, with all that a loop does for it.
type Owner interface {
	// Abandon ends it after a panic, whatever state that has left it in.
	Abandon()
	// Delivering follows a [Socket.CheckDelivery] that the socket has made by itself.
	Delivering()
}

// Own makes o the one that the socket's handler works for.
func (s *Socket) Own(o Owner) { s.owner = o }

// WorkFor says who is abandoned if the rest of this handler, timer or post panics.
func (l *Loop) WorkFor(o Owner) { l.owner = o }

// Guard calls f, within a handler that works for many. A panic costs only the owner that f works for.
func (l *Loop) Guard(f func()) {
	l.call(f)
	l.owner = nil
}

// call runs a post or a timer's function.
func (l *Loop) call(f func()) {
	l.owner = nil
	defer l.place.Recover(l.abandon)
	f()
}

func (l *Loop) abandon() {
	if l.owner != nil {
		l.owner.Abandon()
	}
}

// call runs a step of the socket's. After a panic its handler gets one chance to see it fail.
func (s *Socket) call(step func(*Socket)) {
	s.loop.owner = s.owner
	defer s.loop.place.Recover(func() {
		s.loop.place.Catch(s.loop.abandon)
		switch {
		case s.err != nil:
			s.Reset()
		case s.closing == nil || s.closing.interrupted:
			s.readErr = errPanic
			s.fail(errPanic)
		default: // it may have its owner's last words to send
			s.closing.interrupted = true
			s.Notify()
		}
	})
	step(s)
}
