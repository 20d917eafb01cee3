package http2

import (
	"net/http"
	"strconv"
	"strings"

	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
)

// The names whose lower case a Scratch remembers: how many, and how long.
const maxNames, maxName = 512, 64

// SendHead sends a response's head. If last, that finishes the response.
func (s *Stream) SendHead(resp *http1.Response, last bool) {
	if s.Finished() {
		return
	}
	c, status := s.conn, "200"
	if resp.Status != http.StatusOK {
		status = strconv.Itoa(resp.Status)
	}
	c.encode(hpack.HeaderField{Name: ":status", Value: status})
	c.encodeAll(resp.Header)
	if resp.StatesLength() {
		c.encode(hpack.HeaderField{Name: "content-length", Value: strconv.FormatInt(resp.ContentLength, 10)})
	}
	s.sendBlock(last)
}

// Finish ends what is sent, with a trailer if there is one.
func (s *Stream) Finish(trailer message.Header) {
	if len(trailer) == 0 {
		s.SendData(nil, true)
	} else if !s.Finished() {
		s.conn.encodeAll(trailer)
		s.sendBlock(true)
	}
}

func (c *Conn) encode(f hpack.HeaderField) {
	_ = c.encoder.WriteField(f) // to a bytes.Buffer
}

func (c *Conn) encodeAll(h message.Header) {
	for _, field := range h {
		f := hpack.HeaderField{Name: c.scratch.lower(field.Name), Value: string(field.Value)}
		// One connection, and so one table, may carry many users.
		if f.Sensitive = f.Name == "set-cookie" || f.Name == "cookie" || f.Name == "authorization"; !ofConnection(f) {
			c.encode(f)
		}
	}
}

func (s *Scratch) lower(name []byte) string {
	lower, known := s.names[string(name)]
	if known {
		return lower
	}
	if lower = strings.ToLower(string(name)); len(name) <= maxName {
		if len(s.names) == maxNames {
			clear(s.names)
		}
		s.names[string(name)] = lower
	}
	return lower
}

// sendBlock sends what has been encoded.
func (s *Stream) sendBlock(last bool) {
	c := s.conn
	b, rest := c.wire.Draft(), c.scratch.encoded.Bytes()
	kind, flags := frames.FrameHeaders, frames.Flags(0)
	if s.finished = last; last {
		flags = frames.FlagHeadersEndStream
	}
	for ; len(rest) > maxFrame; rest = rest[maxFrame:] {
		b = appendFrame(b, kind, flags, s.id, rest[:maxFrame])
		kind, flags = frames.FrameContinuation, 0
	}
	c.wire.WriteDraft(appendFrame(b, kind, flags|frames.FlagHeadersEndHeaders, s.id, rest))
	c.scratch.encoded.Reset()
	s.retire()
}
