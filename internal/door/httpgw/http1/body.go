package http1

import (
	"bytes"
	"io"
	"math"
	"strconv"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

var (
	errChunkSize = malformed("a chunk does not start with its size in hexadecimal and CRLF")
	errChunkEnd  = malformed("a chunk is not followed by CRLF")
	errTrailer   = malformed("the trailer is larger than 16 KiB")
)

// A Body finds the data and the end of a message's body. The zero Body is empty.
type Body struct {
	state bodyState
	left  int64 // of the body or the chunk
	// Trailer is set at the end of a chunked body, and points into no buffer.
	Trailer message.Header
}

type bodyState uint8

const (
	ended bodyState = iota
	inSized
	inUnbounded
	atChunkSize
	inChunk
	atChunkEnd
	atTrailer
)

// Sized returns a body of n bytes.
func Sized(n int64) Body {
	if n == 0 {
		return Body{}
	}
	return Body{state: inSized, left: n}
}

// Chunked returns a body in chunks.
func Chunked() Body { return Body{state: atChunkSize} }

// UntilClose returns a body that ends with its connection.
func UntilClose() Body { return Body{state: inUnbounded, left: math.MaxInt64} }

// Ended reports whether all of the body has been read.
func (b *Body) Ended() bool { return b.state == ended }

// EndsAtClose reports whether the end of the connection is the proper end of the body.
func (b *Body) EndsAtClose() bool { return b.state == inUnbounded }

// Ahead returns how many of the next bytes are known to be data.
func (b *Body) Ahead() int64 {
	if b.state == inUnbounded {
		return 0
	}
	return b.left
}

// Skip notes that n bytes of data, at most [Body.Ahead], were taken another way.
func (b *Body) Skip(n int) {
	if b.left -= int64(n); b.left > 0 {
		return
	}
	if b.state == inChunk {
		b.state = atChunkEnd
	} else {
		b.state = ended
	}
}

// Next returns the next data in input, and how much of input it has used. With no
// data and no error it needs more input. The end of the body is io.EOF.
func (b *Body) Next(input []byte) (data []byte, used int, err error) {
	for {
		rest, n := input[used:], 0
		switch b.state {
		case ended:
			return nil, used, io.EOF
		case inSized, inUnbounded, inChunk:
			n = int(min(int64(len(rest)), b.left))
			b.Skip(n)
			return rest[:n], used + n, nil
		case atChunkSize:
			n, err = b.chunkSize(rest)
		case atChunkEnd:
			if n = min(len(rest), len(crlf)); string(rest[:n]) != crlf[:n] {
				return nil, used, errChunkEnd
			}
			if n < len(crlf) {
				return nil, used, nil
			}
			b.state = atChunkSize
		case atTrailer:
			n, err = b.trailer(rest)
		}
		if n == 0 || err != nil {
			return nil, used, err
		}
		used += n
	}
}

// Check reads ahead in a copy of the body. It returns the first fault in input,
// and whether the body ends there.
func (b Body) Check(input []byte) (whole bool, err error) {
	for {
		data, used, err := b.Next(input)
		if b.Ended() {
			return true, nil
		}
		if len(data) == 0 {
			return false, err
		}
		input = input[used:]
	}
}

func (b *Body) chunkSize(input []byte) (int, error) {
	input = input[:min(len(input), MaxChunkLine)]
	var size int64
	digits := 0
	for ; digits < len(input) && unhex(input[digits]) >= 0; digits++ {
		if digits == 16 || size >= 1<<58 {
			return 0, errChunkSize
		}
		size = size<<4 | unhex(input[digits])
	}
	n := digits + textSpan(input[digits:])
	extension, rest := trim(input[digits:n]), input[n:]
	switch {
	case digits == 0 && len(input) > 0, len(extension) > 0 && extension[0] != ';':
		return 0, errChunkSize
	case lineEnd(rest) == 2:
	case len(input) < MaxChunkLine && (len(rest) == 0 || string(rest) == "\r"):
		return 0, nil
	default:
		return 0, errChunkSize
	}
	if b.left, b.state = size, inChunk; size == 0 {
		b.state = atTrailer
	}
	return n + len(crlf), nil
}

func unhex(c byte) int64 {
	switch lower := c | 0x20; {
	case isDigit(c):
		return int64(c - '0')
	case 'a' <= lower && lower <= 'f':
		return int64(lower-'a') + 10
	}
	return -1
}

func (b *Body) trailer(input []byte) (int, error) {
	size := lineEnd(input)
	if size == 1 {
		return 0, errLineEnd
	}
	if size == 0 {
		if size, _ = HeadSize(input[:min(len(input), MaxTrailer)], 0); size == 0 {
			if len(input) >= MaxTrailer {
				return 0, errTrailer
			}
			return 0, nil
		}
		fields, err := parseFields(nil, bytes.Clone(input[:size]), false)
		if err != nil {
			return 0, err
		}
		b.Trailer = CleanTrailer(fields)
	}
	b.state = ended
	return size, nil
}

// AppendChunk writes data, which is not empty, as one chunk.
func AppendChunk(b, data []byte) []byte {
	b = append(strconv.AppendInt(b, int64(len(data)), 16), crlf...)
	return append(append(b, data...), crlf...)
}

// AppendLastChunk writes the end of a chunked body.
func AppendLastChunk(b []byte, trailer message.Header) []byte {
	return append(appendFields(append(b, "0\r\n"...), trailer), crlf...)
}
