// Package request reads a request's head as rules need it: its host, its client, its
// fields, cookies and parameters, and the templates that are made of them.
package request

import (
	"net/netip"
	"strings"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// maxKept is the largest buffer that is kept for the next request.
const maxKept = 2048

// A Request is a head and what has been read from it. Its strings last until [Request.Reset].
type Request struct {
	Head  *message.Request
	Start time.Time
	// Authority is the Host header as sent, and Host and Port are its parts.
	Authority, Host, Port string
	// Raw is the path as sent, without dot segments, and Path is its decoded form. Routing sets them.
	Raw, Path string
	Query     string // as sent, with its question mark
	// Route names the rule's owner in reports.
	Route string
	// ServerName is that of the script that runs, if it has one.
	ServerName string
	// MessageKey is what a WebSocket's first message gave for the source of MessageKind.
	MessageKey  string
	MessageKind snapshot.SourceKind
	Sender

	scripted *scriptState

	text.Buffer
	formatted struct {
		addr netip.Addr
		text []byte
	}
}

// Begin starts reading a head. It reports false if the Host header is not a host name.
func (r *Request) Begin(head *message.Request, clients *Clients) (ok bool) {
	r.Head, r.Start, r.clients = head, time.Now(), clients
	r.identify()
	r.Authority, r.Query = text.View(head.Host), text.View(head.Query)
	if r.Host, r.Port, ok = r.SplitHost(r.Authority); !ok {
		r.Host = ""
	}
	return ok
}

// Reset forgets the request, and keeps its memory for the next.
func (r *Request) Reset() {
	r.Head, r.Sender, r.MessageKey, r.ServerName, r.scripted = nil, Sender{}, "", "", nil
	r.Authority, r.Host, r.Port, r.Raw, r.Path, r.Query, r.Route = "", "", "", "", "", "", ""
	if r.Buf = r.Buf[:0]; cap(r.Buf) > maxKept {
		r.Buf = nil
	}
}

// Method returns the request's method.
func (r *Request) Method() string { return text.View(r.Head.Method) }

// Scheme returns the one that the client used.
func (r *Request) Scheme() string {
	if r.Secure {
		return "https"
	}
	return "http"
}

// maxHost is the longest DNS name with its dot and a port.
const maxHost = 253 + len(".:65535")

var (
	nameBytes    = text.NewSet(text.LowerCase + text.Digits + "-._~")
	addressBytes = text.NewSet("abcdefABCDEF" + text.Digits + ":.")
	digitBytes   = text.NewSet(text.Digits)
)

// SplitHost returns a Host header's name, in lower case and without a final dot,
// and its port, which may be empty.
func (r *Request) SplitHost(header string) (name, port string, ok bool) {
	if len(header) > maxHost {
		return "", "", false
	}
	if name = header; nameBytes.All(name) && !strings.HasSuffix(name, ".") {
		return name, "", true
	}
	if i := strings.LastIndexByte(header, ':'); i >= 0 && header[len(header)-1] != ']' {
		name, port = header[:i], header[i+1:]
	}
	if len(port) > len("65535") || !digitBytes.All(port) {
		return "", "", false
	}
	if name = strings.TrimSuffix(name, "."); nameBytes.All(name) {
		return name, port, !strings.HasSuffix(name, ".")
	}
	start := len(r.Buf)
	for i := range len(name) {
		r.Buf = append(r.Buf, message.Lower(name[i]))
	}
	name = text.View(r.Since(start))
	if len(name) > 2 && name[0] == '[' && name[len(name)-1] == ']' {
		return name, port, addressBytes.All(name[1 : len(name)-1])
	}
	return name, port, nameBytes.All(name) && !strings.HasSuffix(name, ".")
}

// RawOffset returns where in the path as sent the decoded path's offset n is.
func (r *Request) RawOffset(n int) (i int) {
	if len(r.Raw) == len(r.Path) {
		return n
	}
	for ; n > 0; n-- {
		if c, escaped := text.EscapeAt(r.Raw, i); escaped && c != '/' {
			i += 2
		}
		i++
	}
	return i
}
