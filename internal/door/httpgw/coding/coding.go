// Package coding decompresses HTTP bodies, so that keys can be found in them. The bodies
// themselves are passed on as they came.
package coding

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// A Coding is a value of Content-Encoding.
type Coding uint8

// The codings. Several on top of each other are Unknown.
const (
	Identity Coding = iota
	Gzip
	Deflate
	Brotli
	Zstd
	Unknown
)

// Known lists the codings as Accept-Encoding does.
const Known = "gzip, deflate, br, zstd"

// Parse reads Content-Encoding.
func Parse(value string) Coding {
	switch strings.ToLower(value) {
	case "", "identity":
		return Identity
	case "gzip", "x-gzip":
		return Gzip
	case "deflate":
		return Deflate
	case "br":
		return Brotli
	case "zstd":
		return Zstd
	}
	return Unknown
}

const (
	// zstdWindow is the largest that RFC 9659 allows in HTTP.
	zstdWindow = 8 << 20
	pieceSize  = 16 << 10
)

// Memory returns about the most bytes that decoding one body holds.
func (c Coding) Memory() int64 {
	if c == Gzip || c == Deflate {
		return 96 << 10
	}
	return 18 << 20 // Brotli's largest window, or twice zstd's
}

// Decode hands the decompressed body to take, until that has enough or the body ends.
func (c Coding) Decode(in *bufio.Reader, take func(piece []byte) (enough bool)) error {
	var out io.Reader
	var err error
	switch c {
	case Gzip:
		out, err = gzip.NewReader(in)
	case Deflate:
		out, err = inflate(in)
	case Brotli:
		out = brotli.NewReader(in)
	default:
		var d *zstd.Decoder
		if d, err = zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow)); err == nil {
			defer d.Close()
			out = d
		}
	}
	for piece := make([]byte, pieceSize); err == nil; {
		var n int
		if n, err = out.Read(piece); n > 0 && take(piece[:n]) || err == io.EOF { //nolint:errorlint // io.Reader's own end
			return nil
		}
	}
	return err
}

// inflate also reads what some send as deflate: the bare format, without zlib's header.
func inflate(in *bufio.Reader) (io.Reader, error) {
	if h, _ := in.Peek(2); len(h) == 2 && h[0]&0x0f == 8 && (int(h[0])<<8|int(h[1]))%31 == 0 {
		return zlib.NewReader(in)
	}
	return flate.NewReader(in), nil
}
