package http2

import (
	"errors"

	frames "golang.org/x/net/http2"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

var (
	errCancelled = errors.New("the client cancelled the request")
	errClosed    = errors.New("the stream is closed")
)

// An Owner is told of its stream's news.
type Owner interface {
	// Receive takes more of the body, valid until it returns. With or without any,
	// the request may have ended or the stream failed.
	Receive(data []byte)
}

// A Stream is one request and its response. Once it has failed, what is sent on it is dropped.
type Stream struct {
	Owner Owner
	// Trailer is the request's, once that has ended.
	Trailer message.Header

	conn     *Conn
	id       uint32
	in       inflow
	out      int64
	unread   int   // received, and not yet consumed
	expected int64 // of the request's body, or -1
	ended    bool  // the request
	finished bool  // the response
	err      error
}

// Ended reports whether all of the request has been received.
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
	case !s.fits(len(data), f.StreamEnded()):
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
// all of data, it finishes the response.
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
// failure; if only the request is not, the client is asked to send no more of it.
func (s *Stream) Close() {
	switch {
	case s.err != nil:
	case !s.finished:
		s.conn.writeReset(s.id, frames.ErrCodeInternal)
	case !s.ended:
		s.conn.writeReset(s.id, frames.ErrCodeNo)
	}
	s.forget(errClosed)
	s.Consume(s.unread)
}

// fault resets a stream whose client has broken the protocol.
func (s *Stream) fault(code frames.ErrCode) {
	s.conn.writeReset(s.id, code)
	s.forget(frames.StreamError{StreamID: s.id, Code: code})
	s.Owner.Receive(nil)
}

func (s *Stream) forget(err error) {
	if s.err == nil {
		s.err = err
		delete(s.conn.streams, s.id)
	}
}

// retire makes room for another stream as soon as the client sees this one as over.
func (s *Stream) retire() {
	if s.ended && s.finished {
		delete(s.conn.streams, s.id)
	}
}
