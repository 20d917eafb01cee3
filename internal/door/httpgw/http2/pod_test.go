package http2_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/http2"
	"limpet.dev/limpet/internal/door/httpgw/message"
)

// A call notes what becomes of a request, and checks that HTTP/1.1 could pass it on.
type call struct {
	t      *testing.T
	stream *http2.Stream
	req    http1.Request
	story  strings.Builder
	final  *http1.Response
	body   int64
	over   bool
}

func (c *call) Receive(data []byte) {
	for head := c.stream.Response(); head != nil; head = c.stream.Response() {
		var again http1.Response
		if err := again.Parse(head.Append(nil)); c.final != nil || len(head.Header) < http1.MaxFields-1 && (err != nil || len(again.Header) != len(head.Header)) {
			c.t.Fatalf("%q passes for a head (%v)", head.Append(nil), err)
		}
		if fmt.Fprintf(&c.story, "%d/%d ", head.Status, head.ContentLength); !head.Interim() {
			c.final = head
		}
	}
	c.story.Write(data)
	c.stream.Consume(len(data))
	c.body += int64(len(data))
	ended := c.stream.Ended()
	switch {
	case c.final == nil && (c.body > 0 || ended):
		c.t.Fatal("a body comes before its head")
	case c.final == nil || !c.final.HasBody(&c.req) || c.final.ContentLength < 0:
	case c.body > c.final.ContentLength || ended && c.body != c.final.ContentLength:
		c.t.Fatalf("%d bytes pass for a body of %d", c.body, c.final.ContentLength)
	}
	switch err := c.stream.Err(); {
	case c.over:
		return
	case ended:
		c.story.WriteString(".")
	case errors.Is(err, http2.ErrUnprocessed):
		c.story.WriteString("unprocessed")
	case err != nil:
		c.story.WriteString("!")
	default:
		return
	}
	c.over = true
}

// ask sends a POST on stream 1 and a HEAD on stream 3, and returns what the input makes of them.
func ask(t *testing.T, input []byte, step int) string {
	w := new(wire)
	conn := http2.NewPodConn(w, http2.NewScratch())
	var calls [2]call
	for i, method := range []string{"POST", "HEAD"} {
		c := &calls[i]
		c.t, c.req.Request = t, message.Request{Method: []byte(method), Host: []byte("a"), Path: []byte("/"), ContentLength: int64(i - 1)}
		c.stream = conn.Send(&c.req, false, c)
	}
	for input = append([]byte("\x00\x00\x00\x04\x00\x00\x00\x00\x00"), input...); len(input) > 0; {
		n := min(step, len(input))
		w.in, input = append(w.in, input[:n]...), input[n:]
		for more := true; more; {
			more, _ = conn.Step()
		}
	}
	calls[0].Receive(nil)
	calls[1].Receive(nil)
	return calls[0].story.String() + "|" + calls[1].story.String()
}

// podAnswers returns what pods may send, and what it makes of the two requests.
func podAnswers() map[string]struct{ input, want string } {
	frame := func(write func(*frames.Framer) error) string {
		var out bytes.Buffer
		if err := write(frames.NewFramer(&out, nil)); err != nil {
			panic(err)
		}
		return out.String()
	}
	head := func(stream uint32, last bool, fields ...string) string {
		var block bytes.Buffer
		for i := 0; i < len(fields); i += 2 {
			_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1], Sensitive: true})
		}
		return frame(func(f *frames.Framer) error {
			return f.WriteHeaders(frames.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: last})
		})
	}
	data := func(text string, last bool) string {
		return frame(func(f *frames.Framer) error { return f.WriteData(1, last, []byte(text)) })
	}
	reset := func(code frames.ErrCode) string {
		return frame(func(f *frames.Framer) error { return f.WriteRSTStream(1, code) })
	}
	ok, sized := head(1, false, ":status", "200"), head(1, false, ":status", "200", "content-length", "2")
	return map[string]struct{ input, want string }{
		"hints, a body and a trailer": {head(1, false, ":status", "103") + ok + data("ab", false) + head(1, true, "x", "1"), "103/-1 200/-1 ab.|"},
		"a head alone":                {head(1, true, ":status", "200") + head(3, true, ":status", "200", "content-length", "9"), "200/0 .|200/9 ."},
		"a declared trailer":          {head(1, false, ":status", "200", "content-length", "2", "trailer", "x"), "200/-1 |"},
		"a reset after the response":  {sized + data("ab", true) + reset(frames.ErrCodeNo), "200/2 ab.|"},
		"a reset within it":           {ok + data("a", false) + reset(frames.ErrCodeNo), "200/-1 a!|"},
		"a refusal":                   {reset(frames.ErrCodeRefusedStream), "unprocessed|"},
		"a GOAWAY":                    {frame(func(f *frames.Framer) error { return f.WriteGoAway(1, 0, nil) }) + ok, "200/-1 |unprocessed"},
		"too long a body":             {sized + data("abc", true), "200/2 !|"},
		"too short a body":            {sized + data("a", true), "200/2 !|"},
		"a length without a body":     {head(1, true, ":status", "200", "content-length", "2"), "!|"},
		"a body without a head":       {data("a", true), "!|"},
		"a hint that ends the stream": {head(1, true, ":status", "103"), "!|"},
		"a switch of protocols":       {head(1, false, ":status", "101"), "!|"},
		"a signed status":             {head(1, false, ":status", "+200"), "!|"},
		"a request's field":           {head(1, false, ":status", "200", ":path", "/"), "!|"},
		"a line break":                {head(1, false, ":status", "200", "x", "a\r\nb: c"), "!|"},
		"a field of HTTP/1":           {head(1, false, ":status", "200", "transfer-encoding", "chunked"), "!|"},
		"a stream that nobody opened": {head(5, true, ":status", "200"), "!|!"},
	}
}

func TestWhatAPodsFramesMakeOfRequests(t *testing.T) {
	for name, c := range podAnswers() {
		if got := ask(t, []byte(c.input), 1<<20); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// Whatever a pod sends, and however it is cut into reads, the responses are the same and fit HTTP/1.1.
func FuzzPodConn(f *testing.F) {
	for _, c := range podAnswers() {
		f.Add([]byte(c.input), uint8(0))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		if whole, cut := ask(t, input, 1<<20), ask(t, input, int(step)+1); whole != cut {
			t.Fatalf("it is %q in one read, and %q in many", whole, cut)
		}
	})
}
