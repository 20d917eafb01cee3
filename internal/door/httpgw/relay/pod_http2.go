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

// A podStream is an HTTP/2 request to a pod.
type podStream struct {
	mux    *podMux
	stream *http2.Stream
	x      *exchange // nil once released
	place  int       // in mux.streams

	in    eventloop.Buffer
	given int // of in, by the last read

	// What waits to be sent, in this order.
	out        eventloop.Buffer
	outTrailer message.Header
	finished   bool
	lastSent   time.Duration

	continues bool // the client waits for 100, which few HTTP/2 servers send
	bodiless  bool // whatever the pod sends would pass for the next response
	waiting   bool
}

func (s *podStream) loop() *eventloop.Loop { return s.mux.port.pod.w.loop }

// Receive implements [http2.Owner].
func (s *podStream) Receive(data []byte) {
	if s.x != nil {
		s.in.Add(s.loop(), data)
		s.loop().Guard(s.x.advance) // a panic must not cost the connection's other clients
	}
}

func (s *podStream) response(resp *http1.Response) error {
	if s.continues {
		s.continues = false
		*resp = http1.Response{Status: http.StatusContinue, ContentLength: -1}
		return nil
	}
	head := s.stream.Response()
	if head == nil {
		return s.noNews()
	}
	*resp, s.bodiless = *head, !head.Interim() && !head.HasBody(&s.x.req)
	return nil
}

func (s *podStream) noNews() error {
	if err := s.stream.Err(); err != nil {
		return err
	}
	return eventloop.ErrAgain
}

// read takes a response that has ended for whole, even if the pod has then reset the request.
func (s *podStream) read() ([]byte, error) {
	if s.bodiless {
		return nil, io.EOF
	}
	s.in.Drop(s.loop(), s.given)
	s.stream.Consume(s.given)
	switch s.given = min(s.in.Len(), maxPiece); {
	case s.given > 0:
		return s.in.Bytes()[:s.given], nil
	case s.stream.Ended():
		return nil, io.EOF
	}
	return nil, s.noNews()
}

func (s *podStream) ended() bool { return s.bodiless || s.stream.Ended() && s.in.Len() == s.given }

func (s *podStream) trailer() message.Header {
	if s.bodiless {
		return nil
	}
	return s.stream.Trailer
}

func (s *podStream) full() bool {
	full := s.out.Len() > 0 || s.mux.socket.Full()
	if full {
		s.wait()
	}
	return full
}

func (s *podStream) write(data []byte) {
	if s.out.Len() == 0 {
		// The last bytes end the stream here if they did at the client, which saves the pod a frame.
		from, direct := s.x.requestBody().(*clientStream)
		data = data[s.send(data, direct && from.ended() && len(from.trailer()) == 0):]
	}
	if len(data) > 0 {
		s.out.Add(s.loop(), data)
		s.wait()
	}
}

func (s *podStream) send(data []byte, last bool) int {
	if s.mux.socket.Full() {
		return 0
	}
	n := s.stream.SendData(data, last)
	if n > 0 {
		s.lastSent = s.loop().Now()
	}
	return n
}

func (s *podStream) finish(trailer message.Header) {
	s.finished, s.outTrailer = true, trailer
	s.flush()
}

// flush sends what waits, or has the stream wait for its next turn.
func (s *podStream) flush() {
	if s.out.Len() > 0 {
		s.out.Drop(s.loop(), s.send(s.out.Bytes(), false))
	}
	switch {
	case s.out.Len() > 0 || len(s.outTrailer) > 0 && s.mux.socket.Full():
		s.wait()
	case s.finished:
		s.stream.Finish(s.outTrailer)
		s.outTrailer = nil
	}
}

func (s *podStream) wait() {
	if !s.waiting {
		s.waiting, s.mux.waiting = true, append(s.mux.waiting, s)
	}
}

func (s *podStream) maySend() bool {
	own, shared := s.stream.Windows()
	return s.x == nil || !s.mux.socket.Full() && (s.out.Len() == 0 || min(own, shared) > 0)
}

func (s *podStream) takeTurn() {
	if s.waiting = false; s.x != nil {
		s.flush()
		s.Receive(nil)
	}
}

func (s *podStream) sentAt() time.Duration { return s.lastSent }

func (s *podStream) wire() *framer { return nil }

func (s *podStream) stoppedReading() bool { return s.stream.Err() != nil || s.x.down.done }

func (s *podStream) release(bool) {
	s.x = nil
	s.stream.Close()
	s.in.Free(s.loop())
	s.out.Free(s.loop())
	s.mux.remove(s)
}
