// Package message is the head of an HTTP message, whatever protocol carried it,
// so that routing, affinity and header rules exist once.
package message

import (
	"net/netip"
	"unsafe"

	"limpet.dev/limpet/internal/door/httpgw/clientcert"
)

// A Request is a request's head. Its bytes belong to the connection, which
// reuses them: rules may replace a slice, but never write into or keep one.
type Request struct {
	Method []byte
	// Host is the Host header or :authority as sent, with any port.
	Host []byte
	// Path is as sent, still escaped, and starts with a slash unless it is *.
	Path []byte
	// Query starts with its question mark, or is empty.
	Query []byte
	// Header has no Host, Content-Length or hop-by-hop field.
	Header Header
	// ContentLength is -1 for a body of unknown length.
	ContentLength int64
	// Upgrade is the protocol that the client asks to switch to, or empty.
	Upgrade []byte
	// Proto is HTTP/1.0, HTTP/1.1 or HTTP/2.0.
	Proto string
	Conn  *Conn
}

// A Conn is what is known of a client's connection.
type Conn struct {
	// Peer and Local are the socket's, or those of a trusted PROXY header.
	Peer, Local netip.AddrPort
	// Named says that a PROXY header gave them.
	Named bool
	TLS   bool
	// ServerName is the handshake's, in lower case and without a final dot.
	ServerName string
	// Certificate is nil unless the handshake has asked for one.
	Certificate *clientcert.Shown
}

// These fields pass only between Limpet and a pod.
const (
	LimpetAffinity = "Limpet-Affinity"
	LimpetClaim    = "Limpet-Claim"
	LimpetRelease  = "Limpet-Release"
	LimpetReplay   = "Limpet-Replay"
)

// A Field is one line of a header.
type Field struct{ Name, Value []byte }

// A Header is fields in the order of the wire. Names match in any letter case.
type Header []Field

// Is reports whether the field has that name. It takes a pointer because copying the
// field would cost more than most comparisons do.
func (f *Field) Is(name string) bool { return EqualFold(f.Name, name) }

// EqualFold compares in ASCII letter case only: Unicode folding would read a Kelvin sign as the k of chunked.
func EqualFold(b []byte, s string) bool {
	if len(b) != len(s) {
		return false
	}
	for i, c := range b {
		if c != s[i] && (c^s[i] != 0x20 || (c|0x20)-'a' > 'z'-'a') {
			return false
		}
	}
	return true
}

// HasOddName reports whether the name has more than letters, digits and hyphens.
// CGI, WSGI and PHP read X_Admin or X.Admin as X-Admin.
func (f *Field) HasOddName() bool {
	for _, c := range f.Name {
		if odd[c] {
			return true
		}
	}
	return false
}

var odd = func() (table [256]bool) {
	for c := range table {
		table[c] = !IsAlphanumeric(byte(c)) && c != '-'
	}
	return table
}()

// IsAlphanumeric reports whether c is a letter or a digit of ASCII.
func IsAlphanumeric(c byte) bool { return (c|0x20)-'a' <= 'z'-'a' || c-'0' <= 9 }

// Lower folds the letters of ASCII, and no others.
func Lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// Get returns the first value of the named field.
func (h Header) Get(name string) ([]byte, bool) {
	for i := range h {
		if h[i].Is(name) {
			return h[i].Value, true
		}
	}
	return nil, false
}

// Has reports whether there is a field of that name.
func (h Header) Has(name string) bool {
	_, ok := h.Get(name)
	return ok
}

// Add appends a field.
func (h *Header) Add(name, value []byte) { *h = append(*h, Field{name, value}) }

// Set replaces every field of that name with one.
func (h *Header) Set(name string, value []byte) {
	h.Del(name)
	h.Add(unsafe.Slice(unsafe.StringData(name), len(name)), value) // nothing writes into a field
}

// Del removes every field of that name.
func (h *Header) Del(name string) { h.DelFunc(func(f *Field) bool { return f.Is(name) }) }

// DelFunc removes the fields for which del returns true. Unlike slices.DeleteFunc it copies no field to ask.
func (h *Header) DelFunc(del func(*Field) bool) {
	fields, kept := *h, 0
	for i := range fields {
		if del(&fields[i]) {
			continue
		}
		if kept != i {
			fields[kept] = fields[i]
		}
		kept++
	}
	*h = fields[:kept]
}

// SameName compares header names as a CGI program may see them, with all punctuation alike.
func SameName(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if p, q := Lower(a[i]), Lower(b[i]); p != q && (IsAlphanumeric(p) || IsAlphanumeric(q)) {
			return false
		}
	}
	return true
}
