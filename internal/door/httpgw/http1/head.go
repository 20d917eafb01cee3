// Package http1 reads and writes the syntax of HTTP/1.1, with no I/O and no
// allocation. It refuses whatever two recipients could read differently, and
// what it writes is always framed anew.
package http1

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"net/http"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

// Limits on a head, and on the parts of a chunked body that are not data.
const (
	MaxHead      = 64 << 10
	MaxFields    = 256
	MaxTrailer   = 16 << 10
	MaxChunkLine = 4 << 10
	maxOptions   = 32 // names in Connection
)

// An Error is a message that cannot be accepted, with the status that says so to a client.
type Error struct {
	Status int
	Cause  string
}

func (e *Error) Error() string { return e.Cause }

func malformed(cause string) *Error { return &Error{http.StatusBadRequest, cause} }

var (
	// ErrHeadTooLarge is a head of more than [MaxHead] bytes.
	ErrHeadTooLarge = &Error{http.StatusRequestHeaderFieldsTooLarge, "the header is larger than 64 KiB"}

	errTooManyFields = &Error{http.StatusRequestHeaderFieldsTooLarge, "the header has more than 256 fields"}
	errLineEnd       = malformed("a line does not end in CRLF")
	errFolded        = malformed("a header line is folded")
	errFieldName     = malformed("a header name is not a token followed by a colon")
	errFieldValue    = malformed("a header value has a control character")
)

// HeadSize returns the size of the head that b starts with, or zero if its empty
// line has not come. An earlier call has seen the first seen bytes.
func HeadSize(b []byte, seen int) (int, error) {
	window := b[:min(len(b), MaxHead)]
	for i := max(seen-2, 0); i < len(window); {
		n := bytes.IndexByte(window[i:], '\n')
		if n < 0 {
			break
		}
		i += n + 1
		if end := lineEnd(window[i:]); end > 0 {
			return i + end, nil
		}
	}
	if len(b) >= MaxHead {
		return 0, ErrHeadTooLarge
	}
	return 0, nil
}

// lineEnd returns the size of the CRLF or LF that b starts with, or zero.
func lineEnd(b []byte) int {
	switch {
	case len(b) > 1 && b[0] == '\r' && b[1] == '\n':
		return 2
	case len(b) > 0 && b[0] == '\n':
		return 1
	}
	return 0
}

// parseFields appends the fields of b, up to its empty line. A bare LF ends a
// line only if lenient: a proxy in front may not have seen a line end there.
func parseFields(h message.Header, b []byte, lenient bool) (message.Header, error) {
	for {
		n := span(b, tokenByte)
		if n == 0 || n == len(b) || b[n] != ':' {
			return h, endOfFields(b, lenient)
		}
		if len(h) == MaxFields {
			return h, errTooManyFields
		}
		name, rest := b[:n:n], b[n+1:]
		n = textSpan(rest)
		end := lineEnd(rest[n:])
		switch {
		case end == 0:
			return h, errFieldValue
		case end == 1 && !lenient:
			return h, errLineEnd
		}
		h = append(h, message.Field{Name: name, Value: trim(rest[:n:n])})
		b = rest[n+end:]
	}
}

func endOfFields(b []byte, lenient bool) error {
	switch end := lineEnd(b); {
	case end == 2 || end == 1 && lenient:
		return nil
	case end == 1:
		return errLineEnd
	case len(b) > 0 && isSpace(b[0]):
		return errFolded
	}
	return errFieldName
}

// Classes of bytes.
const (
	tokenByte = 1 << iota
	hostByte
	targetByte
)

var classes = func() (table [256]uint8) {
	const alphanumeric = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	for _, c := range alphanumeric + "!#$%&'*+-.^_`|~" {
		table[c] |= tokenByte
	}
	for _, c := range alphanumeric + "-._~:[]" {
		table[c] |= hostByte
	}
	for c := '!'; c <= 0xff; c++ {
		if c != 0x7f && c != '#' {
			table[c] |= targetByte
		}
	}
	return table
}()

// span returns how many bytes of a class b starts with.
func span(b []byte, class uint8) int {
	for i, c := range b {
		if classes[c]&class == 0 {
			return i
		}
	}
	return len(b)
}

func all(b []byte, class uint8) bool { return span(b, class) == len(b) }

// textSpan returns how many bytes precede the first control character other than a tab.
func textSpan(b []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	i := 0
	for ; i < len(b)-7; i += 8 { // cookies are long, so look at eight bytes at once
		word := binary.LittleEndian.Uint64(b[i : i+8])
		if controls := ((word - ones*' ') | ((word ^ ones*0x7f) - ones)) &^ word & highs; controls != 0 {
			i += bits.TrailingZeros64(controls) / 8
			break
		}
	}
	for ; i < len(b); i++ {
		if c := b[i]; c < ' ' && c != '\t' || c == 0x7f {
			break
		}
	}
	return i
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func trim(b []byte) []byte {
	for len(b) > 0 && isSpace(b[0]) {
		b = b[1:]
	}
	for len(b) > 0 && isSpace(b[len(b)-1]) {
		b = b[:len(b)-1]
	}
	return b
}

func is(b []byte, s string) bool { return message.EqualFold(b, s) }

// nextItem cuts the first item off a comma-separated list.
func nextItem(list []byte) (item, rest []byte) {
	if i := bytes.IndexByte(list, ','); i >= 0 {
		return trim(list[:i]), list[i+1:]
	}
	return trim(list), nil
}

func hasItem(list []byte, want string) bool {
	for len(list) > 0 {
		var item []byte
		if item, list = nextItem(list); is(item, want) {
			return true
		}
	}
	return false
}

// decimal reads up to 18 digits and nothing else.
func decimal(b []byte) (n int64, ok bool) {
	for _, c := range b {
		if !isDigit(c) {
			return 0, false
		}
		n = n*10 + int64(c-'0')
	}
	return n, len(b) > 0 && len(b) <= 18
}
