package http2_test

import (
	"bytes"
	"errors"
	"io"
	"testing"

	frames "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/http2"
)

type wire struct{ in, out []byte }

func (w *wire) Input() []byte       { return w.in }
func (w *wire) Discard(n int)       { w.in = w.in[n:] }
func (w *wire) Draft() []byte       { return nil }
func (w *wire) WriteDraft(b []byte) { w.out = append(w.out, b...) }

// An echo answers a request with its own fields and body.
type echo struct {
	t      *testing.T
	stream *http2.Stream
	req    http1.Request
	body   int64
}

func (e *echo) open() {
	if _, err := e.stream.Request(&e.req, nil); err != nil {
		e.stream.SendHead(&http1.Response{Status: 400}, true)
		e.stream.Close()
		return
	}
	var pod http1.Request
	if err := pod.Parse(e.req.Append(nil)); len(e.req.Header) < http1.MaxFields-2 {
		pod.Proto, pod.Trailers = e.req.Proto, e.req.Trailers
		if err != nil || !bytes.Equal(pod.Append(nil), e.req.Append(nil)) || len(pod.Header) != len(e.req.Header) {
			e.t.Fatalf("a pod reads %q differently (%v)", e.req.Append(nil), err)
		}
	}
	e.stream.SendHead(&http1.Response{Status: 200, Header: e.req.Header, ContentLength: -1}, false)
	e.Receive(nil)
}

func (e *echo) Receive(data []byte) {
	e.body += int64(len(data))
	whole := e.stream.Ended() && e.stream.Err() == nil
	if stated := e.req.ContentLength; stated >= 0 && (e.body > stated || whole && e.body != stated) {
		e.t.Fatalf("%d bytes pass for a body of %d", e.body, stated)
	}
	if sent := e.stream.SendData(data, false); sent < len(data) || e.stream.Err() != nil {
		e.stream.Close()
	} else if e.stream.Consume(sent); whole {
		e.stream.Finish(e.stream.Trailer)
		e.stream.Close()
	}
}

func serve(t *testing.T, scratch *http2.Scratch, input []byte, step int) []byte {
	w := new(wire)
	c := http2.NewConn(w, scratch, 0, func(s *http2.Stream) {
		e := &echo{t: t, stream: s}
		s.Owner = e
		e.open()
	})
	for len(input) > 0 {
		n := min(step, len(input))
		w.in, input = append(w.in, input[:n]...), input[n:]
		for more := true; more; {
			more, _ = c.Step()
		}
	}
	return w.out
}

func seeds() [][]byte {
	var out, block bytes.Buffer
	f, encoder := frames.NewFramer(&out, nil), hpack.NewEncoder(&block)
	code := func(fields ...string) []byte {
		block.Reset()
		for i := 0; i < len(fields); i += 2 {
			_ = encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]})
		}
		return block.Bytes()
	}
	request := []string{":method", "POST", ":scheme", "https", ":authority", "a", ":path", "/?a", "cookie", "a", "te", "trailers", "cookie", "b"}
	var all [][]byte
	for _, write := range []func() error{
		func() error {
			return f.WriteHeaders(frames.HeadersFrameParam{StreamID: 1, BlockFragment: code(append(request, "content-length", "2")...), EndHeaders: true})
		},
		func() error { return f.WriteDataPadded(1, true, []byte("ab"), []byte{0}) },
		func() error {
			coded := code(append(request, "expect", "100-continue", "host", "b")...)
			return errors.Join(f.WriteHeaders(frames.HeadersFrameParam{StreamID: 3, BlockFragment: coded[:5], PadLength: 2}), f.WriteContinuation(3, true, coded[5:]))
		},
		func() error {
			return errors.Join(f.WriteSettings(frames.Setting{ID: frames.SettingInitialWindowSize, Val: 1}), f.WriteWindowUpdate(3, 1), f.WriteData(3, false, []byte("ab")))
		},
		func() error {
			return f.WriteHeaders(frames.HeadersFrameParam{StreamID: 3, BlockFragment: code("x-sum", "1"), EndHeaders: true, EndStream: true})
		},
		func() error {
			return errors.Join(f.WriteRSTStream(3, 8), f.WritePing(false, [8]byte{}), f.WritePriority(5, frames.PriorityParam{}), f.WriteGoAway(0, 0, nil))
		},
	} {
		if err := write(); err != nil {
			panic(err)
		}
		all = append(all, bytes.Clone(out.Bytes()))
	}
	return all
}

// Whatever comes, and however it is cut into reads, the answer is the same and is valid
// HTTP/2, and a request that passes is one that a pod reads the same way in HTTP/1.1.
func FuzzConn(f *testing.F) {
	for i, seed := range seeds() {
		f.Add(seed, uint8(i))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		input = append([]byte(http2.Preface+"\x00\x00\x00\x04\x00\x00\x00\x00\x00"), input...)
		scratch := http2.NewScratch()
		out := serve(t, scratch, input, len(input))
		if !bytes.Equal(out, serve(t, scratch, input, int(step)+1)) {
			t.Fatal("the answer depends on the size of the reads, or on the connection before")
		}
		client, over := frames.NewFramer(nil, bytes.NewReader(out)), map[uint32]bool{}
		client.SetMaxReadFrameSize(16 << 10)
		client.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
		for {
			frame, err := client.ReadFrame()
			if errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				t.Fatalf("a client cannot read the answer: %v (%v)", err, client.ErrorDetail())
			}
			h := frame.Header()
			content := h.Type == frames.FrameData || h.Type == frames.FrameHeaders
			if content && over[h.StreamID] {
				t.Fatalf("%v follows the end of its stream", h)
			}
			over[h.StreamID] = over[h.StreamID] || h.Type == frames.FrameRSTStream || content && h.Flags.Has(frames.FlagDataEndStream)
		}
	})
}
