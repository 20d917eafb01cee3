package relay

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/eventloop"
)

var errOver = errors.New("the exchange is over")

// A podStream is an HTTP/2 request to a pod, whose bodies goroutines read and write.
type podStream struct {
	x      *exchange // nil once released
	port   *port
	cancel context.CancelFunc
	// Each trailer is set before its pipe ends, and read after.
	in, out               *eventloop.Pipe
	inTrailer, outTrailer http.Header
	// wanted is set when the transport has a connection and asks for the body.
	// Until then none is taken, so the request can still go to another pod.
	wanted   atomic.Bool
	heads    []*http1.Response
	err      error
	bodiless bool
}

func (p *port) openStream(x *exchange) *podStream {
	p.streams++
	loop := x.w.loop
	s := &podStream{x: x, port: p}
	s.in, s.out = eventloop.NewPipe(loop, s.notify), eventloop.NewPipe(loop, s.notify)

	ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
		s.deliver(&http.Response{StatusCode: status, Header: http.Header(h), ContentLength: -1}, nil)
		return nil
	}})
	ctx, s.cancel = context.WithCancel(ctx)
	go s.run(s.requestOf(&x.req).WithContext(ctx), x.timeouts.Connect)
	return s
}

func (s *podStream) requestOf(req *http1.Request) *http.Request {
	r := &http.Request{
		Method: string(req.Method), Host: string(req.Host), Header: headerOf(req.Header), ContentLength: req.ContentLength,
		// An opaque URL is sent as it is. Its host is not used.
		URL: &url.URL{Scheme: "http", Host: "pod", Opaque: string(req.Path) + string(req.Query)},
		// HTTP/2 has no login of a connection, but a pod may not know that.
		Close: rules.LogsIn(req.Header),
	}
	if s.port.protocol == snapshot.H2TLS {
		r.URL.Scheme = "https"
	}
	if strings.HasPrefix(r.URL.Opaque, "//") {
		r.URL.Opaque = "//" + r.Host + r.URL.Opaque
	}
	if r.Header["User-Agent"] == nil {
		r.Header["User-Agent"] = nil // or net/http makes one up
	}
	if req.Trailers {
		r.Header.Set("Te", "trailers")
	}
	if req.ContentLength < 0 {
		r.Trailer = http.Header{}
	}
	if req.ContentLength != 0 {
		r.Body = streamBody{s, r.Trailer, req.Continue}
	}
	return r
}

type streamBody struct {
	*podStream
	into http.Header
	// expected says that the client waits for 100, which few HTTP/2 servers send.
	expected bool
}

func (b streamBody) Read(p []byte) (int, error) {
	switch first := !b.wanted.Swap(true); {
	case first && b.expected:
		b.deliver(&http.Response{StatusCode: http.StatusContinue, ContentLength: -1}, nil)
	case first:
		b.port.pod.w.loop.Post(b.notify)
	}
	n, err := b.out.Read(p)
	if isEOF(err) && b.into != nil {
		maps.Copy(b.into, b.outTrailer)
	}
	return n, err
}

// Close must end a Read: the transport waits for that before it gives up a stream.
func (b streamBody) Close() error {
	b.out.End(errOver)
	return nil
}

func (s *podStream) run(r *http.Request, connectTimeout time.Duration) {
	defer panics.HTTP.Recover(s.abandon)
	p := s.port
	resp, err := p.pod.muxes.RoundTrip(p, r, p.protocol, func(ctx context.Context) (net.Conn, error) {
		h, err := p.dial(ctx, connectTimeout)
		if h.secure != nil {
			return h.secure, nil
		}
		return h.conn, err
	})
	if s.deliver(resp, err); err != nil {
		return
	}
	defer resp.Body.Close()
	if err = s.in.Gather(resp.Body); err == nil {
		s.inTrailer = resp.Trailer
	}
	s.in.End(err)
}

// deliver passes a head, or the failure to get one, to the loop.
func (s *podStream) deliver(resp *http.Response, err error) {
	var head *http1.Response
	if err == nil {
		head = &http1.Response{Status: resp.StatusCode, Header: announce(appendFields(nil, resp.Header), resp.Trailer)}
		if err = head.Settle(false); head.Status < 100 || head.Status > 999 || head.Status == http.StatusSwitchingProtocols {
			err = &http1.Error{Status: http.StatusBadGateway, Cause: "the status is not one of HTTP/2"}
		}
		if len(resp.Trailer) > 0 {
			head.ContentLength = -1 // HTTP/1.1 has trailers only after chunks
		} else if head.Status != http.StatusNotModified {
			head.ContentLength = resp.ContentLength // which is 0 if the head ended the stream
		}
	}
	s.port.pod.w.loop.Post(func() {
		if err != nil {
			s.err = err
		} else if s.err == nil {
			s.heads = append(s.heads, head)
		}
		s.notify()
	})
}

func (s *podStream) notify() {
	if s.x != nil {
		s.x.advance()
	}
}

func (s *podStream) response(resp *http1.Response) error {
	switch {
	case len(s.heads) > 0:
		*resp, s.heads = *s.heads[0], s.heads[1:]
		s.bodiless = !resp.HasBody(&s.x.req)
		return nil
	case s.err != nil:
		return s.err
	}
	return eventloop.ErrAgain
}

func (s *podStream) read() ([]byte, error) {
	if s.bodiless { // whatever the pod sends would pass for the next response
		return nil, io.EOF
	}
	return s.in.TryTake()
}

func (s *podStream) trailer() message.Header {
	if s.bodiless {
		return nil
	}
	return http1.CleanTrailer(appendFields(nil, s.inTrailer))
}

func (s *podStream) full() bool { return !s.wanted.Load() || s.out.Full() }

func (s *podStream) write(data []byte) { s.out.Put(data) }

func (s *podStream) finish(trailer message.Header) {
	if len(trailer) > 0 {
		s.outTrailer = headerOf(trailer)
	}
	s.out.End(nil)
}

func (s *podStream) ended() bool { return false }

func (s *podStream) sentAt() time.Duration { return 0 }

func (s *podStream) wire() *framer { return nil }

func (s *podStream) stoppedReading() bool { return s.out.Err() != nil || s.x.down.done }

func (s *podStream) release(bool) {
	s.x = nil
	s.cancel()
	s.in.End(errOver)
	s.out.End(errOver)
	if s.port.streams--; s.port.retired {
		s.port.retire()
	}
}
