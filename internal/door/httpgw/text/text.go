// Package text reads and builds the strings of an HTTP head without allocating.
package text

import (
	"strconv"
	"strings"
	"unsafe"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

// These are the members of the usual sets.
const (
	LowerCase     = "abcdefghijklmnopqrstuvwxyz"
	Digits        = "0123456789"
	Alphanumerics = LowerCase + "ABCDEFGHIJKLMNOPQRSTUVWXYZ" + Digits
)

const hexDigits = "0123456789ABCDEF"

// A Set is a set of bytes.
type Set [256]bool

// NewSet returns the set of a string's bytes.
func NewSet(members string) *Set {
	var s Set
	for i := range len(members) {
		s[members[i]] = true
	}
	return &s
}

// All reports whether the set has every byte of text.
func (s *Set) All(text string) bool {
	for i := range len(text) {
		if !s[text[i]] {
			return false
		}
	}
	return true
}

// Trim removes HTTP's optional white space.
func Trim(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}

// Cut is strings.Cut for one byte, at a fraction of the cost.
func Cut(s string, sep byte) (before, after string) {
	if i := strings.IndexByte(s, sep); i >= 0 {
		return s[:i], s[i+1:]
	}
	return s, ""
}

// CutLast takes the last element off a comma-separated list.
func CutLast(list string) (rest, last string) {
	i := strings.LastIndexByte(list, ',')
	return list[:max(i, 0)], Trim(list[i+1:])
}

// EscapeAt reads the %XX at s[i], if there is one.
func EscapeAt(s string, i int) (byte, bool) {
	if s[i] != '%' || i+2 >= len(s) {
		return 0, false
	}
	high, low := unhex(s[i+1]), unhex(s[i+2])
	return byte(high<<4 | low), high >= 0 && low >= 0
}

func unhex(c byte) int {
	switch c = message.Lower(c); {
	case '0' <= c && c <= '9':
		return int(c - '0')
	case 'a' <= c && c <= 'f':
		return int(c-'a') + 10
	}
	return -1
}

// A Decoding is a way to read percent signs.
type Decoding uint8

// The decodings.
const (
	Everything  Decoding = iota
	KeepSlashes          // %2F stays, so that it makes no segment
	Form                 // a plus is a space
)

// AppendDecoded leaves a percent sign that starts no escape as it is.
func AppendDecoded(dst []byte, s string, how Decoding) []byte {
	for i := 0; i < len(s); i++ {
		switch c, escaped := EscapeAt(s, i); {
		case escaped && c == '/' && how == KeepSlashes:
			dst, i = append(dst, "%2F"...), i+2
		case escaped:
			dst, i = append(dst, c), i+2
		case s[i] == '+' && how == Form:
			dst = append(dst, ' ')
		default:
			dst = append(dst, s[i])
		}
	}
	return dst
}

// A Buffer holds the text that is made for one request, so that making it allocates nothing.
type Buffer struct{ Buf []byte }

// Decode returns s without its escapes.
func (b *Buffer) Decode(s string, how Decoding) string {
	if strings.IndexByte(s, '%') < 0 && (how != Form || strings.IndexByte(s, '+') < 0) {
		return s
	}
	start := len(b.Buf)
	b.Buf = AppendDecoded(b.Buf, s, how)
	return View(b.Since(start))
}

// AppendEscaped percent-encodes every byte that is not in keep.
func AppendEscaped(dst []byte, s string, keep *Set) []byte {
	for i := range len(s) {
		if c := s[i]; keep[c] {
			dst = append(dst, c)
		} else {
			dst = append(dst, '%', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return dst
}

// Since returns what has been appended to the buffer from start on.
// If the buffer grows later, the slice keeps the old array alive.
func (b *Buffer) Since(start int) []byte { return b.Buf[start:len(b.Buf):len(b.Buf)] }

// Join appends parts to the buffer, and returns them as one.
func (b *Buffer) Join(parts ...string) []byte {
	start := len(b.Buf)
	for _, part := range parts {
		b.Buf = append(b.Buf, part...)
	}
	return b.Since(start)
}

// Number appends n to the buffer.
func (b *Buffer) Number(n int64) string {
	start := len(b.Buf)
	b.Buf = strconv.AppendInt(b.Buf, n, 10)
	return View(b.Since(start))
}

// View reads b as a string without a copy. The string must not outlive the exchange.
func View(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Bytes is the reverse of [View]: nothing writes into the bytes of a message.
func Bytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
