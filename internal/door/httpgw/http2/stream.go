package http2

import (
	"errors"

	frames "golang.org/x/net/http2"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
)

var (
	errCancelled = errors.New("the client cancelled the request")
	errClosed    = errors.New("the stream is closed")
)

// An Owner is told of its stream's news.
type Owner interface {
	// Receive takes more of the body, valid until it returns. With or without any,
	// a pod's head may have come, the message ended or the stream failed.
	Receive(data []byte)
}

// A Stream is one request and its response. Once it has failed, what is sent on it is dropped.
type Stream struct {
	Owner Owner
	// Trailer is the peer's, once its message has ended.
	Trailer message.Header

	conn     *Conn
	id       uint32
	in       inflow
	out      int64
	unread   int   // received, and not yet consumed
	expected int64 // of the peer's body, or -1
	ended    bool  // the peer's message
	finished bool  // the one that is sent
	err      error

	heads      []*http1.Response // from a pod, and unread
	awaitsHead bool              // the final one
	bodiless   bool              // the response
}

// Ended reports whether all of the peer's message has been received.
func (s *Stream) Ended() bool { return s.ended }

// Finished reports whether there is nothing more to send.
func (s *Stream) Finished() bool { return s.finished || s.err != nil }

// Err returns why the stream has failed, or nil.
func (s *Stream) Err() error { return s.err }

func (c *Conn) takeData(f *frames.DataFrame) error {
	size, data := int(f.Length), f.Data()
	if !c.in.take(size) {
		return errFlowControl
	}
	s := c.streams[f.StreamID]
	if s == nil {
		if c.give(size); f.StreamID > c.lastIgnored {
			c.writeReset(f.StreamID, frames.ErrCodeStreamClosed)
		}
		return nil
	}
	s.unread += size
	switch {
	case s.ended:
		s.fault(frames.ErrCodeStreamClosed)
	case !s.in.take(size):
		s.fault(frames.ErrCodeFlowControl)
	case s.awaitsHead, !s.fits(len(data), f.StreamEnded()):
		s.fault(frames.ErrCodeProtocol)
	default:
		s.ended = f.StreamEnded()
		s.Consume(size - len(data)) // the padding
		s.retire()
		s.Owner.Receive(data)
	}
	return nil
}

// fits counts n bytes of the body against its stated length.
func (s *Stream) fits(n int, last bool) bool {
	if s.expected < 0 {
		return true
	}
	s.expected -= int64(n)
	return s.expected == 0 || s.expected > 0 && !last
}

// SendData sends what the windows allow, and returns how much. If last, and that is
// all of data, it finishes the message.
func (s *Stream) SendData(data []byte, last bool) int {
	if s.Finished() {
		return len(data)
	}
	c := s.conn
	n := int(max(min(int64(len(data)), s.out, c.out), 0))
	s.out, c.out = s.out-int64(n), c.out-int64(n)
	s.finished = last && n == len(data)
	if n == 0 && !s.finished {
		return 0
	}
	b, rest := c.wire.Draft(), data[:n]
	for ; len(rest) > maxFrame; rest = rest[maxFrame:] {
		b = appendFrame(b, frames.FrameData, 0, s.id, rest[:maxFrame])
	}
	var flags frames.Flags
	if s.finished {
		flags = frames.FlagDataEndStream
	}
	c.wire.WriteDraft(appendFrame(b, frames.FrameData, flags, s.id, rest))
	s.retire()
	return n
}

// Close is the owner's last call. If the response is not finished, the client sees a
// failure; if only the request is not, the client is asked to send no more of it. A pod
// is told that the request is cancelled.
func (s *Stream) Close() {
	switch {
	case s.err != nil, s.finished && s.ended:
	case s.conn.toPod():
		s.conn.writeReset(s.id, frames.ErrCodeCancel)
	case !s.finished:
		s.conn.writeReset(s.id, frames.ErrCodeInternal)
	default:
		s.conn.writeReset(s.id, frames.ErrCodeNo)
	}
	s.forget(errClosed)
	s.Consume(s.unread)
}

// fault resets a stream whose peer has broken the protocol.
func (s *Stream) fault(code frames.ErrCode) {
	s.abort(code, frames.StreamError{StreamID: s.id, Code: code})
}

func (s *Stream) abort(code frames.ErrCode, err error) {
	s.conn.writeReset(s.id, code)
	s.forget(err)
	s.Owner.Receive(nil)
}

func (s *Stream) forget(err error) {
	if s.err == nil {
		s.err = err
		delete(s.conn.streams, s.id)
	}
}

// retire makes room for another stream as soon as the peer sees this one as over.
func (s *Stream) retire() {
	if s.ended && s.finished {
		delete(s.conn.streams, s.id)
	}
}
