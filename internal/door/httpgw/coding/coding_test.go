package coding

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

type encoder interface {
	io.WriteCloser
	Flush() error
}

var encoders = []struct {
	name  string
	start func(io.Writer) encoder
}{
	{"GZIP", func(w io.Writer) encoder { return gzip.NewWriter(w) }},
	{"deflate", func(w io.Writer) encoder { return zlib.NewWriter(w) }},
	{"deflate", func(w io.Writer) encoder { e, _ := flate.NewWriter(w, flate.BestSpeed); return e }},
	{"br", func(w io.Writer) encoder { return brotli.NewWriter(w) }},
	{"zstd", func(w io.Writer) encoder { e, _ := zstd.NewWriter(w); return e }},
}

func TestEachEventIsDecodedOnceItsBytesHaveCome(t *testing.T) {
	for _, c := range encoders {
		for _, size := range []int{1, 5, 1 << 20} {
			var wire bytes.Buffer
			var sent, got []byte
			e := c.start(&wire)
			s := NewStream(Parse(c.name), func(piece []byte) bool { got = append(got, piece...); return false })
			for i := range 3 {
				event := fmt.Appendf(nil, "data: {\"id\":%d}\n\n", i)
				_, _ = e.Write(event)
				_ = e.Flush()
				sent = append(sent, event...)
				undecoded := 0
				for piece := range slices.Chunk(wire.Next(wire.Len()), size) {
					undecoded, _ = s.Feed(piece)
				}
				// Brotli's flush ends with padding that has no output.
				if !bytes.Equal(got, sent) || undecoded > 0 && c.name != "br" {
					t.Fatalf("%s in pieces of %d: got %q of %q, with %d bytes undecoded", c.name, size, got, sent, undecoded)
				}
			}
			s.Close()
		}
	}
}

func TestHalfABlockCountsAsUndecoded(t *testing.T) {
	var wire bytes.Buffer
	e := gzip.NewWriter(&wire)
	_, _ = e.Write([]byte("first"))
	_ = e.Flush()
	first := wire.Len()
	_, _ = e.Write([]byte("second, of which a client could read the start"))
	_ = e.Flush()
	s := NewStream(Gzip, func([]byte) bool { return false })
	defer s.Close()
	if undecoded, done := s.Feed(wire.Bytes()[:first+20]); undecoded != 20 || done {
		t.Errorf("%d bytes are undecoded; done: %v", undecoded, done)
	}
}

func FuzzStream(f *testing.F) {
	for _, c := range encoders {
		var wire bytes.Buffer
		e := c.start(&wire)
		_, _ = e.Write([]byte(`{"id":"aaaaaaaaaaaaaaaa"}`))
		_ = e.Close()
		f.Add(uint8(Parse(c.name)-Gzip), wire.Bytes())
	}
	f.Fuzz(func(t *testing.T, coding uint8, wire []byte) {
		total := 0
		s := NewStream(Gzip+Coding(coding%4), func(piece []byte) bool { total += len(piece); return total > 1<<20 })
		defer s.Close()
		for piece := range slices.Chunk(wire, 3) {
			if undecoded, _ := s.Feed(piece); undecoded < 0 || undecoded > s.fed {
				t.Fatalf("%d of %d bytes are undecoded", undecoded, s.fed)
			}
		}
	})
}
