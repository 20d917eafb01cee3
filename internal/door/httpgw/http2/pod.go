package http2

// The client's side, on a connection to a pod.

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
)

const (
	// podWindow is how far a pod may run ahead of a slow client. Each stream has that to itself.
	podWindow = 256 << 10
	// A pod is taken to allow assumedStreams until it says, and is given maxPodStreams at most.
	assumedStreams = 100
	maxPodStreams  = 1000
	// maxHeads bounds the interim responses that wait to be read.
	maxHeads = 32
)

var (
	// ErrUnprocessed fails a request that the pod has said that it did not act on.
	ErrUnprocessed = errors.New("the pod did not take the request")

	errStatus = &http1.Error{Status: http.StatusBadGateway, Cause: "the response's head is not valid HTTP/2"}
)

// NewPodConn greets a pod.
func NewPodConn(wire Wire, scratch *Scratch) *Conn {
	const window = 1 << 30 // more than all the streams' together
	c := newConn(wire, scratch, window, podWindow)
	c.phase, c.lastIgnored, c.maxStreams = beforeSettings, anyStream, assumedStreams
	wire.WriteDraft(append(wire.Draft(), Preface...))
	c.greet(frames.Setting{ID: frames.SettingEnablePush, Val: 0})
	return c
}

func (c *Conn) toPod() bool { return c.open == nil }

// HasRoom reports whether the pod takes another request.
func (c *Conn) HasRoom() bool {
	return !c.Left() && len(c.streams) < c.maxStreams && c.lastSeen < anyStream-2
}

// Send sends a request's head, on a connection that has room. Unless the request's
// ContentLength is zero, the owner goes on with its body.
func (c *Conn) Send(req *http1.Request, secure bool, owner Owner) *Stream {
	c.lastSeen = (c.lastSeen + 1) | 1
	s := c.newStream(c.lastSeen)
	s.Owner, s.awaitsHead, s.bodiless = owner, true, req.IsHead()
	scheme := "http"
	if secure {
		scheme = "https"
	}
	c.encode(hpack.HeaderField{Name: ":method", Value: string(req.Method)})
	c.encode(hpack.HeaderField{Name: ":scheme", Value: scheme})
	c.encode(hpack.HeaderField{Name: ":authority", Value: string(req.Host)})
	// A query often holds a token.
	c.encode(hpack.HeaderField{Name: ":path", Value: string(req.Path) + string(req.Query), Sensitive: len(req.Query) > 0})
	c.encodeAll(req.Header)
	if req.Trailers {
		c.encode(hpack.HeaderField{Name: "te", Value: "trailers"})
	}
	if req.ContentLength > 0 || req.ContentLength == 0 && req.StatesLength {
		c.encode(hpack.HeaderField{Name: "content-length", Value: strconv.FormatInt(req.ContentLength, 10)})
	}
	s.sendBlock(req.ContentLength == 0)
	return s
}

// Response returns the next of the heads that have come, or nil.
func (s *Stream) Response() (head *http1.Response) {
	if len(s.heads) > 0 {
		head, s.heads = s.heads[0], s.heads[1:]
	}
	return head
}

func (s *Stream) takeResponse(last bool) {
	head, err := s.conn.scratch.list.response()
	switch {
	case err != nil:
	case head.Interim() && (last || len(s.heads) == maxHeads):
		err = errStatus
	case !head.Interim():
		err = s.settle(head, last)
	}
	if err != nil {
		s.abort(frames.ErrCodeProtocol, err)
		return
	}
	s.heads = append(s.heads, head)
	s.retire()
	s.Owner.Receive(nil)
}

// settle gives a final head the length that HTTP/1.1 would have for it.
func (s *Stream) settle(head *http1.Response, last bool) error {
	s.bodiless = s.bodiless || head.Status == http.StatusNoContent || head.Status == http.StatusNotModified
	if !s.bodiless {
		if s.expected = head.ContentLength; !s.fits(0, last) {
			return errNoBody
		}
		if _, declared := head.Header.Get("Trailer"); last {
			head.ContentLength = 0
		} else if declared {
			head.ContentLength = -1 // it has trailers only after chunks
		}
	}
	s.awaitsHead, s.ended = false, last
	return nil
}

func (l *fieldList) response() (*http1.Response, error) {
	if l.size > http1.MaxHead {
		return nil, http1.ErrHeadTooLarge
	}
	status, err := strconv.Atoi(l.status)
	if l.malformed || l.pseudo != statusBit || err != nil || len(l.status) != 3 || status < 100 || status == http.StatusSwitchingProtocols {
		return nil, errStatus
	}
	head := &http1.Response{Status: status, Header: l.header()}
	return head, head.Settle(false)
}

// header copies the fields.
func (l *fieldList) header() message.Header {
	size := 0
	for _, f := range l.fields {
		size += len(f.Name) + len(f.Value)
	}
	t, h := make(text, 0, size), make(message.Header, len(l.fields), len(l.fields)+1) // and a Date
	for i, f := range l.fields {
		h[i] = t.field(f)
	}
	return h
}

func podsReset(code frames.ErrCode) error {
	if code == frames.ErrCodeRefusedStream {
		return ErrUnprocessed
	}
	return fmt.Errorf("the pod reset the stream with %v", code)
}

// takeGoAway lets the streams up to last go on.
func (c *Conn) takeGoAway(last uint32) {
	c.phase = max(c.phase, left)
	for id, s := range c.streams {
		if id > last {
			s.forget(ErrUnprocessed)
			s.Owner.Receive(nil)
		}
	}
}
