package rules

import (
	"strconv"
	"strings"
	"unsafe"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

const (
	lowerCase = "abcdefghijklmnopqrstuvwxyz"
	upperCase = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits    = "0123456789"
	hexDigits = "0123456789ABCDEF"
)

type set [256]bool

func byteSet(members string) *set {
	var s set
	for i := range len(members) {
		s[members[i]] = true
	}
	return &s
}

func (s *set) all(text string) bool {
	for i := range len(text) {
		if !s[text[i]] {
			return false
		}
	}
	return true
}

// trim removes HTTP's optional white space.
func trim(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}

// cut is strings.Cut for one byte, at a fraction of the cost.
func cut(s string, sep byte) (before, after string) {
	if i := strings.IndexByte(s, sep); i >= 0 {
		return s[:i], s[i+1:]
	}
	return s, ""
}

// cutLast takes the last element off a comma-separated list.
func cutLast(list string) (rest, last string) {
	i := strings.LastIndexByte(list, ',')
	return list[:max(i, 0)], trim(list[i+1:])
}

// escapeAt reads the %XX at s[i], if there is one.
func escapeAt(s string, i int) (byte, bool) {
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

// A decoding is a way to read percent signs.
type decoding uint8

const (
	everything  decoding = iota
	keepSlashes          // %2F stays, so that it makes no segment
	form                 // a plus is a space
)

// appendDecoded leaves a percent sign that starts no escape as it is.
func appendDecoded(dst []byte, s string, how decoding) []byte {
	for i := 0; i < len(s); i++ {
		switch c, escaped := escapeAt(s, i); {
		case escaped && c == '/' && how == keepSlashes:
			dst, i = append(dst, "%2F"...), i+2
		case escaped:
			dst, i = append(dst, c), i+2
		case s[i] == '+' && how == form:
			dst = append(dst, ' ')
		default:
			dst = append(dst, s[i])
		}
	}
	return dst
}

func (x *Exchange) decode(s string, how decoding) string {
	if strings.IndexByte(s, '%') < 0 && (how != form || strings.IndexByte(s, '+') < 0) {
		return s
	}
	start := len(x.buf)
	x.buf = appendDecoded(x.buf, s, how)
	return view(x.since(start))
}

// appendEscaped percent-encodes every byte that is not in keep.
func appendEscaped(dst []byte, s string, keep *set) []byte {
	for i := range len(s) {
		if c := s[i]; keep[c] {
			dst = append(dst, c)
		} else {
			dst = append(dst, '%', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return dst
}

// since returns what has been appended to the exchange's buffer from start on.
// If the buffer grows later, the slice keeps the old array alive.
func (x *Exchange) since(start int) []byte { return x.buf[start:len(x.buf):len(x.buf)] }

// join appends parts to the exchange's buffer, and returns them as one.
func (x *Exchange) join(parts ...string) []byte {
	start := len(x.buf)
	for _, part := range parts {
		x.buf = append(x.buf, part...)
	}
	return x.since(start)
}

// number appends n to the exchange's buffer.
func (x *Exchange) number(n int64) string {
	start := len(x.buf)
	x.buf = strconv.AppendInt(x.buf, n, 10)
	return view(x.since(start))
}

// view reads b as a string without a copy. The string must not outlive the exchange.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// bytesOf is the reverse of [view]: nothing writes into the bytes of a message.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
