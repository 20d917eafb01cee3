package relay

import (
	"io"
	"net/http"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/http2"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// maxPiece bounds what one read takes from a stream, and so what is queued for its pod.
const maxPiece = 64 << 10

// A clientStream is an HTTP/2 request from a client. It outlives its exchange if the
// client has no room for the last of the response.
type clientStream struct {
	mux    *clientMux
	stream *http2.Stream
	x      *exchange // nil once released
	place  int       // in mux.streams
	weight int64     // its exchange's
	lost   error     // why the connection closed

	in    eventloop.Buffer
	given int // of in, by the last read

	// What waits to be sent, in this order.
	head       *http1.Response
	out        eventloop.Buffer
	outTrailer message.Header
	finished   bool

	left         int64 // of the response's body, if nothing can follow that; else -1
	dataEnd      int64 // in the socket's output
	lastSent     time.Duration
	stalledSince time.Duration    // or zero
	timer        *eventloop.Timer // once released

	waiting, cancelled, closed bool
}

// Receive implements [http2.Owner].
func (s *clientStream) Receive(data []byte) {
	if s.stream.Err() != nil && s.x != nil && s.x.status == 0 && !s.cancelled {
		s.cancelled = true
		s.mux.countCancel()
	}
	if s.x == nil {
		s.stream.Consume(len(data))
		s.resume()
		return
	}
	s.in.Add(s.mux.w.loop, data)
	s.x.advance()
}

func (s *clientStream) read() ([]byte, error) {
	s.in.Drop(s.mux.w.loop, s.given)
	s.stream.Consume(s.given)
	switch s.given = min(s.in.Len(), maxPiece); {
	case s.given > 0:
		return s.in.Bytes()[:s.given], nil
	case s.stream.Ended():
		return nil, io.EOF
	}
	return nil, eventloop.ErrAgain
}

func (s *clientStream) ended() bool { return s.stream.Ended() && s.in.Len() == s.given }

func (s *clientStream) trailer() message.Header { return s.stream.Trailer }

func (s *clientStream) wire() *framer { return nil }

func (s *clientStream) gone() (bool, error) {
	if s.lost != nil {
		return false, s.lost
	}
	return false, s.stream.Err()
}

func (s *clientStream) respond(resp *http1.Response) {
	full := s.mux.socket.Full()
	if resp.Interim() {
		if !full {
			s.stream.SendHead(resp, false)
		} else if resp.Status == http.StatusContinue { // hints are optional
			s.stream.SendHead(&http1.Response{Status: resp.Status}, false)
		}
		return
	}
	if _, dated := resp.Header.Get("Date"); !dated {
		resp.Header = append(resp.Header, s.mux.w.dateField())
	}
	if x := s.x; !resp.HasBody(&x.req) {
		s.left = 0
	} else if x.pod == nil || x.pod.wire() != nil { // in HTTP/2 a trailer may follow any body
		s.left = resp.ContentLength
	}
	if s.x.pod != nil {
		s.mux.cancelsPaid -= cancelCost
	}
	if full || s.awaitsEnd(resp) {
		s.head = resp.Clone()
		s.flush()
	} else {
		s.stream.SendHead(resp, s.left == 0)
	}
}

// awaitsEnd reports whether a head may turn out to be all of its response. gRPC tells a
// status without a message by its coming in the frame that ends the stream.
func (s *clientStream) awaitsEnd(head *http1.Response) bool {
	return head.ContentLength == 0 && s.left < 0 && !s.finished
}

func (s *clientStream) full() bool {
	full := s.out.Len() > 0 || s.mux.socket.Full()
	if full {
		s.wait()
	}
	return full
}

func (s *clientStream) write(data []byte) {
	if s.head == nil && s.out.Len() == 0 {
		data = data[s.send(data):]
	}
	if len(data) > 0 {
		s.out.Add(s.mux.w.loop, data)
		s.flush()
	}
}

func (s *clientStream) send(data []byte) int {
	if s.mux.socket.Full() {
		return 0
	}
	n := s.stream.SendData(data, s.left == int64(len(data)))
	if n > 0 {
		s.left, s.lastSent = max(s.left-int64(n), -1), s.mux.w.loop.Now()
		s.dataEnd = s.mux.socket.Written()
		s.mux.dataSentAt, s.mux.dataEnd = s.lastSent, s.dataEnd
	}
	return n
}

func (s *clientStream) finish(trailer message.Header) {
	s.finished, s.outTrailer = true, trailer
	s.flush()
}

// flush sends what waits, or has the stream wait for its next turn.
func (s *clientStream) flush() {
	socket := s.mux.socket
	if s.head != nil && !s.awaitsEnd(s.head) && !socket.Full() {
		s.stream.SendHead(s.head, s.left == 0 || s.finished && s.out.Len() == 0 && len(s.outTrailer) == 0)
		s.head = nil
	}
	if s.head == nil && s.out.Len() > 0 {
		s.out.Drop(s.mux.w.loop, s.send(s.out.Bytes()))
	}
	switch {
	case s.head != nil || s.out.Len() > 0 || len(s.outTrailer) > 0 && socket.Full():
		s.wait()
	case s.finished:
		s.stream.Finish(s.outTrailer)
		s.outTrailer = nil
	}
}

func (s *clientStream) wait() {
	if !s.waiting {
		s.waiting, s.mux.waiting = true, append(s.mux.waiting, s)
	}
}

func (s *clientStream) maySend() bool {
	own, shared := s.stream.Windows()
	return s.closed || !s.mux.socket.Full() && (s.head != nil || s.out.Len() == 0 || min(own, shared) > 0)
}

func (s *clientStream) takeTurn() {
	s.waiting = false
	s.resume()
}

func (s *clientStream) resume() {
	if s.closed {
		return
	}
	if s.flush(); s.x != nil {
		s.x.advance()
	} else if s.stream.Finished() {
		s.close()
	}
}

// sentAt counts the progress of other streams, where this one only waits for its turn.
func (s *clientStream) sentAt() time.Duration {
	switch own, shared := s.stream.Windows(); {
	case s.out.Len() > 0 && own <= 0:
		return s.lastSent
	case s.out.Len() > 0 && shared <= 0:
		return s.mux.dataSentAt
	}
	return max(s.mux.dataSentAt, s.mux.socket.SentAt())
}

func (s *clientStream) stall(stalled bool, since time.Duration) {
	c := s.mux
	if s.stalledSince != 0 {
		c.stalled--
	}
	if s.stalledSince = 0; stalled {
		s.stalledSince = since
		if c.dataEnd > c.delivered {
			c.socket.WatchDelivery()
		}
		c.stalled, c.stalledSince = c.stalled+1, max(c.stalledSince, since)
	}
	c.settle()
}

func (s *clientStream) release(err error) {
	s.mux.w.shares.closeStream(s.weight)
	if s.x = nil; err != nil || s.stream.Finished() {
		s.close()
		return
	}
	loop := s.mux.w.loop
	s.lastSent, s.timer = loop.Now(), new(eventloop.Timer)
	s.timer.Init(loop, s.expire)
	s.timer.Set(s.lastSent + s.mux.w.limits.Stall)
	s.stall(true, s.lastSent)
}

func (s *clientStream) expire() {
	s.mux.w.loop.WorkFor(s.mux)
	s.mux.checkDelivery()
	if due := s.sentAt() + s.mux.w.limits.Stall; due > s.mux.w.loop.Now() {
		s.timer.Set(due)
	} else {
		s.close()
	}
}

func (s *clientStream) close() {
	s.closed = true
	s.stream.Close()
	s.in.Free(s.mux.w.loop)
	s.out.Free(s.mux.w.loop)
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.stalledSince != 0 {
		s.mux.stalled--
	}
	s.mux.remove(s)
}
