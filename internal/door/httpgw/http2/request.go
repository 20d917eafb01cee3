package http2

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
)

// maxBlock bounds the frames of one head. Up to it, a head that is too large gets an
// answer; past it, the connection is not worth the decoding that keeps it usable.
const maxBlock = 2 * http1.MaxHead

var (
	errNoBody = &http1.Error{Status: http.StatusBadRequest, Cause: "Content-Length does not match the body"}

	hostName = []byte("Host")
	chunked  = message.Field{Name: []byte("Transfer-Encoding"), Value: []byte("chunked")}
)

// A block is a head or a trailer whose frames are being read.
type block struct {
	stream uint32
	last   bool // nothing follows it on its stream
	coded  []byte
}

// A fieldList is the block that was decoded last.
type fieldList struct {
	method, scheme, authority, path, status string

	fields    []hpack.HeaderField
	size      int
	pseudo    uint8 // a bit for each that has come
	malformed bool
}

// add reports whether more fields are wanted.
func (l *fieldList) add(f hpack.HeaderField) bool {
	if l.size += int(f.Size()); l.size > http1.MaxHead {
		return false
	}
	switch {
	case !httpguts.ValidHeaderFieldValue(f.Value):
		l.malformed = true
	case f.IsPseudo():
		l.malformed = len(l.fields) > 0 || !l.setPseudo(f)
	default:
		l.fields = append(l.fields, f)
		l.malformed = !httpguts.ValidHeaderFieldName(f.Name) || strings.ToLower(f.Name) != f.Name || ofConnection(f)
	}
	return !l.malformed
}

// statusBit is that of the one pseudo-field which a response has, and a request has not.
const statusBit = 1 << 4

func (l *fieldList) setPseudo(f hpack.HeaderField) bool {
	i := slices.Index([]string{":method", ":scheme", ":authority", ":path", ":status"}, f.Name)
	if i < 0 || l.pseudo&(1<<i) != 0 {
		return false
	}
	l.pseudo |= 1 << i
	*[]*string{&l.method, &l.scheme, &l.authority, &l.path, &l.status}[i] = f.Value
	return true
}

// ofConnection reports whether HTTP/2 forbids the field, as one that is about an HTTP/1 connection.
func ofConnection(f hpack.HeaderField) bool {
	switch f.Name {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
		return true
	}
	return f.Name == "te" && f.Value != "" && !strings.EqualFold(f.Value, "trailers")
}

// isRequest is true of a head that is too large to tell, too: that one gets an answer.
func (l *fieldList) isRequest() bool {
	switch {
	case l.malformed, l.pseudo&statusBit != 0:
		return false
	case l.size > http1.MaxHead, l.method == http.MethodConnect:
		return true
	}
	return l.method != "" && (l.scheme == "https" || l.scheme == "http") && (strings.HasPrefix(l.path, "/") || l.path == "*")
}

func (c *Conn) takeFragment(coded []byte, whole bool) error {
	b, list := &c.scratch.head, &c.scratch.list
	if b.coded = append(b.coded, coded...); !whole {
		return nil
	}
	id, last := b.stream, b.last
	b.stream, *list = 0, fieldList{fields: list.fields[:0]}
	c.decoder.SetEmitEnabled(true)
	if _, err := c.decoder.Write(b.coded); err != nil || c.decoder.Close() != nil {
		return errCompression
	}
	if c.decoded += int64(list.size); id > c.lastSeen {
		c.takeHead(id, last)
	} else if s := c.streams[id]; s != nil && s.awaitsHead {
		s.takeResponse(last)
	} else if s != nil {
		s.takeTrailer(last)
	} else if id > c.lastIgnored {
		return errProtocol
	}
	return nil
}

func (c *Conn) takeHead(id uint32, last bool) {
	switch c.lastSeen = id; {
	case c.Left():
		c.lastIgnored = id
	case len(c.streams) >= MaxStreams:
		c.writeReset(id, frames.ErrCodeRefusedStream)
	case !c.scratch.list.isRequest():
		c.writeReset(id, frames.ErrCodeProtocol)
	default:
		s := c.newStream(id)
		s.ended, c.lastOpened = last, id
		c.open(s)
	}
}

func (s *Stream) takeTrailer(last bool) {
	switch list := &s.conn.scratch.list; {
	case s.ended:
		s.fault(frames.ErrCodeStreamClosed)
	case !last || list.malformed || list.pseudo != 0 || list.size > http1.MaxTrailer || !s.fits(0, true):
		s.fault(frames.ErrCodeProtocol)
	default:
		s.Trailer, s.ended = http1.CleanTrailer(list.header()), true
		s.retire()
		s.Owner.Receive(nil)
	}
}

// Request fills in req as HTTP/1.1 would have said it, or returns an [*http1.Error].
// The request points into the memory returned, for which mem is reused. Call it only
// from the function that was given the stream.
func (s *Stream) Request(req *http1.Request, mem []byte) ([]byte, error) {
	list := &s.conn.scratch.list
	*req = http1.Request{Request: message.Request{Header: req.Header[:0], Conn: req.Conn, Proto: http1.HTTP20}}
	if list.size > http1.MaxHead {
		req.Method = []byte(list.method) // the answer to HEAD has no body
		return mem, http1.ErrHeadTooLarge
	}
	t := text(slices.Grow(mem[:0], list.size))
	host, sized, cookies := false, false, false
	for i, f := range list.fields {
		switch {
		case f.Name == "host" && list.authority != "", f.Name == "cookie" && cookies:
			continue
		case f.Name == "cookie":
			req.Header, cookies = append(req.Header, t.cookies(list.fields[i:])), true
			continue
		}
		req.Header = append(req.Header, t.field(f))
		host, sized = host || f.Name == "host", sized || f.Name == "content-length"
	}
	if !host {
		req.Header.Add(hostName, t.add(list.authority))
	}
	if !sized && !s.ended {
		req.Header = append(req.Header, chunked)
	}
	method, path := t.add(list.method), t.add(list.path)
	if err := req.Settle(method, path); err != nil {
		return t, err
	}
	if s.ended && req.ContentLength != 0 {
		return t, errNoBody
	}
	s.expected = req.ContentLength
	return t, nil
}

// A text is the memory of some fields.
type text []byte

func (t *text) add(s string) []byte {
	*t = append(*t, s...)
	return slices.Clip((*t)[len(*t)-len(s):])
}

// field gives the name capitals, since some HTTP/1 servers know a name only with them.
func (t *text) field(f hpack.HeaderField) message.Field {
	name := t.add(f.Name)
	for i, c := range name {
		if 'a' <= c && c <= 'z' && (i == 0 || name[i-1] == '-') {
			name[i] -= 'a' - 'A'
		}
	}
	return message.Field{Name: name, Value: t.add(strings.Trim(f.Value, " \t"))}
}

// cookies joins the first field with the others of its name: HTTP/1.1 allows only one.
func (t *text) cookies(fields []hpack.HeaderField) message.Field {
	joined := t.field(fields[0])
	start := len(*t) - len(joined.Value)
	for _, f := range fields[1:] {
		if value := strings.Trim(f.Value, " \t"); f.Name == fields[0].Name && value != "" {
			if len(*t) > start {
				t.add("; ")
			}
			t.add(value)
		}
	}
	joined.Value = slices.Clip((*t)[start:])
	return joined
}
