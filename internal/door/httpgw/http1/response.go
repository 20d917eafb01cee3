package http1

import (
	"bytes"
	"net/http"
	"strconv"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

var errStatusLine = malformed("the response does not start with an HTTP/1.1 status line")

// A Response is a response's head.
type Response struct {
	Status int
	// Reason is the pod's own phrase, if it gave one.
	Reason []byte
	// Header has no Content-Length or hop-by-hop field.
	Header message.Header
	// ForLimpet has the fields in which a pod steers its sessions. They are never passed on.
	ForLimpet message.Header
	// ContentLength is as stated, even in answer to HEAD, or -1.
	ContentLength int64
	Chunked       bool
	// Close says that the connection ends with this response. KeepAlive says that
	// it does not, which only HTTP/1.0 needs to be told.
	Close, KeepAlive bool
	// IdleTimeout is how long the sender says that it keeps an idle connection, or zero.
	IdleTimeout time.Duration
	// Upgrade is the protocol that a 101 switches to.
	Upgrade []byte
}

// Parse reads a head of the size that [HeadSize] gave. The response points into it.
func (r *Response) Parse(head []byte) error {
	*r = Response{Header: r.Header[:0]}
	const codeStart, codeEnd = len("HTTP/1.1 "), len("HTTP/1.1 200")
	n := textSpan(head)
	line, end := head[:n], lineEnd(head[n:])
	if n < codeEnd || end == 0 || n > codeEnd && line[codeEnd] != ' ' {
		return errStatusLine
	}
	http10 := string(line[:codeStart]) == HTTP10+" "
	status, ok := decimal(line[codeStart:codeEnd])
	if !ok || status < 100 || !http10 && string(line[:codeStart]) != HTTP11+" " {
		return errStatusLine
	}
	r.Status, r.Reason = int(status), trim(line[codeEnd:])
	var err error
	if r.Header, err = parseFields(r.Header, head[n+end:], true); err != nil {
		return err
	}
	return r.Settle(http10)
}

// Settle completes a response that has its Status, and every field in its Header.
func (r *Response) Settle(http10 bool) error {
	var p hop
	var err error
	if r.Header, err = p.take(r.Header); err != nil {
		return err
	}
	if p.chunked && http10 {
		return errCoding
	}
	r.ContentLength, r.Chunked, r.Close, r.ForLimpet = p.length, p.chunked, p.closes(http10), p.forLimpet
	if r.Status == http.StatusSwitchingProtocols {
		r.Upgrade = p.upgrade
	}
	for list := p.keepAliveHint; len(list) > 0; {
		var item []byte
		item, list = nextItem(list)
		if value, ok := bytes.CutPrefix(item, []byte("timeout=")); ok {
			if seconds, ok := decimal(value); ok {
				r.IdleTimeout = time.Duration(min(seconds, 3600)) * time.Second
			}
		}
	}
	return nil
}

// Interim reports whether another response to the same request follows.
func (r *Response) Interim() bool {
	return r.Status < http.StatusOK && r.Status != http.StatusSwitchingProtocols
}

// HasBody reports whether a body follows the head, in answer to req.
func (r *Response) HasBody(req *Request) bool {
	return r.mayStateLength() && r.Status != http.StatusNotModified && !req.IsHead()
}

// Body returns the decoder of what follows the head, in answer to req.
func (r *Response) Body(req *Request) Body {
	switch {
	case !r.HasBody(req):
		return Body{}
	case r.Chunked:
		return Chunked()
	case r.ContentLength >= 0:
		return Sized(r.ContentLength)
	}
	return UntilClose()
}

// StatesLength reports whether the head is sent with its ContentLength.
func (r *Response) StatesLength() bool { return r.mayStateLength() && r.ContentLength >= 0 }

func (r *Response) mayStateLength() bool {
	return r.Status >= http.StatusOK && r.Status != http.StatusNoContent
}

// Clone returns a copy of what is passed on. It points into no buffer.
func (r *Response) Clone() *Response {
	c := *r
	c.Reason, c.Upgrade, c.ForLimpet = bytes.Clone(r.Reason), bytes.Clone(r.Upgrade), nil
	c.Header = make(message.Header, len(r.Header))
	for i, f := range r.Header {
		c.Header[i] = message.Field{Name: bytes.Clone(f.Name), Value: bytes.Clone(f.Value)}
	}
	return &c
}

// Append writes the head as HTTP/1.1.
func (r *Response) Append(b []byte) []byte {
	b = append(b, HTTP11+" "...)
	b = append(b, byte('0'+r.Status/100), byte('0'+r.Status/10%10), byte('0'+r.Status%10), ' ')
	if b = append(b, r.Reason...); len(r.Reason) == 0 {
		b = append(b, http.StatusText(r.Status)...)
	}
	b = appendFields(append(b, crlf...), r.Header)
	if r.Chunked && r.mayStateLength() {
		b = append(b, chunkedField...)
	} else if r.StatesLength() {
		b = appendLength(b, r.ContentLength)
	}
	switch {
	case r.Status < http.StatusOK:
		b = appendUpgrade(b, r.Upgrade)
	case r.Close:
		b = append(b, "Connection: close\r\n"...)
	case r.KeepAlive:
		b = append(b, "Connection: keep-alive\r\n"...)
	}
	return append(b, crlf...)
}

const (
	crlf         = "\r\n"
	chunkedField = "Transfer-Encoding: chunked\r\n"
)

func appendFields(b []byte, h message.Header) []byte {
	for i := range h {
		b = append(append(b, h[i].Name...), ": "...)
		b = append(append(b, h[i].Value...), crlf...)
	}
	return b
}

func appendLength(b []byte, n int64) []byte {
	return append(strconv.AppendInt(append(b, "Content-Length: "...), n, 10), crlf...)
}

func appendUpgrade(b, protocol []byte) []byte {
	if len(protocol) == 0 {
		return b
	}
	return append(append(append(b, "Connection: Upgrade\r\nUpgrade: "...), protocol...), crlf...)
}
