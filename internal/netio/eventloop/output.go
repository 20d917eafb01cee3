package eventloop

import (
	"errors"
	"time"
)

const (
	// highWater is the queued output at which a socket is full.
	highWater = 32 << 10
	// directSize is the size from which a write is not worth gathering.
	directSize = 8 << 10
	// maxRecord is the most that one TLS record holds.
	maxRecord = 16 << 10
	// maxBurst is how much one socket may send before the others have their turn.
	maxBurst = 1 << 20
	// maxBacklog stops a peer that makes TLS answer it, and reads none of the answers.
	maxBacklog = 1 << 20

	// flushTimeout is how long a closing socket waits for the peer to take more of its output.
	flushTimeout = 60 * time.Second
	// lingerTimeout is how long it then goes on reading, if it lingers.
	lingerTimeout = 5 * time.Second
	// resetTimeout is how long a goroutine may take to send what precedes a reset.
	resetTimeout = 50 * time.Millisecond
)

var errBacklog = errors.New("the peer does not read")

type shutState uint8

const (
	open shutState = iota
	shutWanted
	shutDone
)

// Draft returns empty scratch space to append to, and pass to [Socket.WriteDraft].
func (s *Socket) Draft() []byte { return s.loop.draft[:0] }

// WriteDraft is Write for bytes that were appended to [Socket.Draft].
func (s *Socket) WriteDraft(p []byte) {
	s.loop.draft = p
	s.Write(p)
}

// Write takes all of p, to be sent by the end of the turn if the peer keeps up.
// [Socket.Full] says when to stop, and [Socket.Err] if it failed.
func (s *Socket) Write(p []byte) {
	switch {
	case s.tls == nil:
		s.send(p)
	case s.err != nil:
	case s.plain.Len()+len(p) <= maxRecord:
		s.plain.Add(s.loop, p)
		s.markDirty()
	default:
		s.seal()
		s.encrypt(p)
	}
}

// seal makes one TLS record of the small writes that have been gathered.
func (s *Socket) seal() {
	if s.plain.Len() > 0 {
		plain := s.plain
		s.plain = Buffer{} // a failure would free it in mid-write
		s.encrypt(plain.Bytes())
		plain.Free(s.loop)
	}
}

func (s *Socket) encrypt(p []byte) {
	if _, err := s.tls.Write(p); err != nil {
		s.fail(err)
	}
}

func (s *Socket) send(p []byte) {
	if s.err != nil {
		return
	}
	s.burst += len(p)
	s.markDirty()
	if len(p) >= directSize && s.tls == nil && s.flush() {
		p = p[s.write(p):]
	}
	if s.out.Len() > maxBacklog {
		s.fail(errBacklog)
	}
	if s.err == nil {
		s.out.Add(s.loop, p)
	}
}

// Full reports whether to stop writing. If so, the handler is called when there is room.
func (s *Socket) Full() bool {
	queued := s.Queued()
	full := queued >= highWater || s.spliced != nil || s.burst >= maxBurst ||
		queued > 0 && !s.writable && s.loop.buffers.pressed()
	s.wantsRoom = s.wantsRoom || full
	return full
}

// Queued returns how many bytes have been written and not sent.
func (s *Socket) Queued() int { return s.plain.Len() + s.out.Len() }

// Flushed reports whether all output has been sent.
func (s *Socket) Flushed() bool { return s.Queued() == 0 && s.spliced == nil }

// Flush sends the output now, and reports whether the socket can be closed without
// losing any. If not, the handler is called when that may have changed.
func (s *Socket) Flush() bool {
	s.seal()
	flushed := s.err != nil || s.flush() && !s.link.busy()
	s.wantsRoom = s.wantsRoom || !flushed
	return flushed
}

func (s *Socket) markDirty() {
	if !s.isDirty {
		s.isDirty = true
		s.loop.dirty.push(s)
	}
}

// roomMade is how a link says that it takes output again.
func (s *Socket) roomMade() {
	if !s.writable {
		s.writable = true
		s.markDirty()
	}
}

func (s *Socket) write(p []byte) int {
	if !s.writable || s.err != nil {
		return 0
	}
	n, err := s.link.write(p)
	if err != nil && !IsAgain(err) {
		s.fail(err)
		return 0
	}
	s.sent(n, len(p))
	return n
}

// sent notes that the link took n of the bytes that it was offered.
func (s *Socket) sent(n, offered int) {
	if s.writable = n == offered; n > 0 {
		s.sentAt, s.taken = s.loop.now, s.taken+int64(n)
	}
}

// flush reports whether no output is left.
func (s *Socket) flush() bool {
	if s.spliced != nil && !s.flushSpliced() {
		return false
	}
	if s.out.Len() > 0 {
		n := s.write(s.out.Bytes())
		s.out.Drop(s.loop, n)
	}
	return s.out.Len() == 0
}

func (s *Socket) endTurn() {
	large := s.burst >= watchFrom
	s.isDirty, s.burst = false, 0
	flushed := s.link != nil && s.flush()
	if large || !flushed {
		s.WatchDelivery()
	}
	if !flushed {
		return
	}
	if s.shut == shutWanted {
		s.shut = shutDone
		s.link.closeWrite()
		if s.closing != nil && !s.closing.linger && s.Quiet() { // another turn would find nothing
			s.Abort()
			return
		}
	}
	if s.wantsRoom || s.closing != nil {
		s.wantsRoom = false
		s.Notify()
	}
}

func (s *Socket) fail(err error) {
	if s.err == nil {
		s.err = err
		s.plain.Free(s.loop)
		s.out.Free(s.loop)
		s.dropSpliced()
		s.Notify()
	}
}

// CloseWrite ends the output, after what has been written.
func (s *Socket) CloseWrite() {
	if s.shut != open {
		return
	}
	if s.tls != nil {
		s.seal()
		_ = s.tls.CloseWrite() // it only queues an alert
	}
	s.shut = shutWanted
	s.markDirty()
}

type closing struct {
	timer             Timer
	linger, lingering bool
	interrupted       bool // by a panic
	done              func()
}

// Close sends the output, closes the socket and calls done, which may be nil. To
// linger is to go on reading for a while: closing with unread input resets the
// connection, and the peer may then lose the output.
func (s *Socket) Close(linger bool, done func()) {
	s.closing = &closing{linger: linger, done: done}
	s.closing.timer.Init(s.loop, s.closeIsLate)
	s.closing.timer.Set(s.loop.now + flushTimeout)
	s.handler = s.goOnClosing
	if s.CloseWrite(); linger || s.shut == shutDone || s.err != nil || !s.Quiet() {
		s.Notify()
	}
}

func (s *Socket) closeIsLate() {
	s.CheckDelivery()
	switch due := s.sentAt + flushTimeout; {
	case s.closing.lingering && s.Undelivered() && due > s.loop.now: // what the peer sends would reset the rest away
		s.closing.timer.Set(s.loop.now + lingerTimeout)
	case s.closing.lingering:
		s.Abort()
	case due > s.loop.now:
		s.closing.timer.Set(due)
	default:
		s.Reset()
	}
}

func (s *Socket) goOnClosing() {
	c := s.closing
	s.Discard(len(s.in))
	err := s.Fill()
	if err == nil {
		c.linger = true
		s.Notify()
	}
	switch {
	case s.err != nil:
		s.Abort()
	case s.shut != shutDone:
	case !c.linger || err != nil && !IsAgain(err):
		s.Abort()
	case !c.lingering:
		c.lingering = true
		c.timer.Set(s.loop.now + lingerTimeout)
	}
}
