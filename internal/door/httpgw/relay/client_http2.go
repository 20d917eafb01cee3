package relay

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/eventloop"
	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
)

var (
	errLengthMismatch = &http1.Error{Status: http.StatusBadRequest, Cause: "Content-Length does not match the body"}
	errStreams        = &http1.Error{Status: http.StatusServiceUnavailable, Cause: "too many HTTP/2 requests are open"}
	errOver           = errors.New("the exchange is over")
)

// A clientStream is an HTTP/2 request from a client.
type clientStream struct {
	piped
	request *http.Request
	heads   chan streamHead // closed if no final one comes
	final   bool
	left    error
}

type streamHead struct {
	status int
	header http.Header
	empty  bool
}

// ServeStream serves an HTTP/2 request, on its handler's goroutine.
func (w *Worker) ServeStream(client *Client, rw http.ResponseWriter, r *http.Request) {
	s := &clientStream{request: r, heads: make(chan streamHead, 4)}
	s.out = eventloop.NewPipe(w.loop, s.notify)
	req, err := requestOf(r)
	if !w.loop.Post(func() {
		if w.streams++; w.streams > w.limits.Streams {
			err = errStreams
		}
		s.x = w.newExchange(s, client)
		req.Conn = &client.Conn
		s.x.req = req
		s.x.begin(err)
	}) {
		panic(http.ErrAbortHandler)
	}
	cancelled := func() {
		w.loop.Post(func() {
			s.left = errClientLeft
			s.notify()
		})
	}
	stop := context.AfterFunc(r.Context(), cancelled)
	failed := s.answer(rw, w.limits.Stall)
	if stop(); failed != nil {
		cancelled()
		panic(http.ErrAbortHandler) // the one way to reset a stream
	}
}

func requestOf(r *http.Request) (req http1.Request, err error) {
	const added = 8 // by the rules
	req.Proto = http1.HTTP20
	req.Header = appendFields(make(message.Header, 0, len(r.Header)+added), r.Header)
	req.Header = announce(req.Header, r.Trailer)
	req.Header.Del("Host")
	req.Header.Add([]byte("Host"), []byte(r.Host))
	if err := req.Settle([]byte(r.Method), []byte(r.RequestURI)); err != nil {
		return req, err
	}
	if req.StatesLength && req.ContentLength != r.ContentLength {
		return req, errLengthMismatch
	}
	req.ContentLength = r.ContentLength
	return req, nil
}

// answer writes the response. It flushes only before it waits, so a short response
// leaves in one piece, and a gRPC status without a body in one frame.
func (s *clientStream) answer(rw http.ResponseWriter, stall time.Duration) error {
	var head streamHead
	for head.status < http.StatusOK {
		var ok bool
		if head, ok = <-s.heads; !ok {
			return errOver
		}
		clear(rw.Header())
		if head.status < http.StatusOK && s.request.ContentLength != 0 {
			rw.WriteHeader(http.StatusContinue) // after a hint, net/http no longer sends it
		}
		maps.Copy(rw.Header(), head.header)
		rw.WriteHeader(head.status)
	}
	control := http.NewResponseController(rw)
	var deadline time.Time
	for {
		data, err := s.out.TryTake()
		if eventloop.IsAgain(err) {
			if !head.empty {
				if err := control.Flush(); err != nil {
					return err
				}
			}
			if !deadline.IsZero() {
				deadline = time.Time{}
				_ = control.SetWriteDeadline(deadline)
			}
			data, err = s.out.Take()
		}
		if isEOF(err) {
			for name, values := range s.outTrailer {
				rw.Header()[http.TrailerPrefix+name] = values
			}
			return nil
		}
		if err != nil {
			_ = control.Flush()
			return err
		}
		if next := time.Now().Add(stall); next.Sub(deadline) > stall/8 {
			deadline = next
			_ = control.SetWriteDeadline(deadline)
		}
		if _, err := rw.Write(data); err != nil {
			return err
		}
	}
}

// read leaves the body alone until it is wanted: net/http sends 100 Continue at the first read.
func (s *clientStream) read() ([]byte, error) {
	if s.in == nil {
		s.in = eventloop.NewPipe(s.x.w.loop, s.notify)
		go func() {
			err := s.in.Gather(s.request.Body)
			if err == nil {
				s.inTrailer = s.request.Trailer
			}
			s.in.End(err)
		}()
	}
	data, err := s.piped.read()
	if length := s.x.req.ContentLength; isEOF(err) && length >= 0 && s.x.up.bytes != length {
		return nil, io.ErrUnexpectedEOF
	}
	return data, err
}

func (s *clientStream) respond(resp *http1.Response) {
	if resp.Interim() && len(s.heads) >= cap(s.heads)-1 {
		return // hints are optional, and the final head must find room
	}
	head := streamHead{resp.Status, headerOf(resp.Header), resp.ContentLength == 0 || !resp.HasBody(&s.x.req)}
	if s.final = !resp.Interim(); s.final {
		suppress(head.header, "Content-Type")
		suppress(head.header, "Content-Length")
		if resp.ContentLength >= 0 && resp.Status != http.StatusNoContent {
			head.header["Content-Length"] = []string{strconv.FormatInt(resp.ContentLength, 10)}
		}
		if s.x.from.Seat.Closing() {
			head.header["Connection"] = []string{"close"} // net/http sends GOAWAY for it
		}
	}
	s.heads <- head
}

func (s *clientStream) gone() (bool, error) { return false, s.left }

func (s *clientStream) release(err error) {
	s.x.w.streams--
	s.x = nil
	if !s.final {
		close(s.heads)
	}
	if s.in != nil {
		s.in.End(errOver)
	}
	if err != nil {
		s.out.End(errOver)
	}
}
