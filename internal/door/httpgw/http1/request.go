package http1

import (
	"bytes"
	"net/http"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

// The values of [message.Request.Proto].
const (
	HTTP10 = "HTTP/1.0"
	HTTP11 = "HTTP/1.1"
	HTTP20 = "HTTP/2.0"
)

var (
	errRequestLine = malformed("the request line is not a method, a target and a version")
	errTarget      = malformed("the request target is not a valid path or http URL")
	errHost        = malformed("there must be one Host header, with a host name or address")
	errVersion     = &Error{http.StatusHTTPVersionNotSupported, "the version must be HTTP/1.0 or HTTP/1.1"}
	errConnect     = &Error{http.StatusMethodNotAllowed, "CONNECT is not served: this is not a forward proxy"}
	errExpectation = &Error{http.StatusExpectationFailed, "Expect must be 100-continue"}

	rootPath = []byte("/")
)

// A Request is a request's head, with what it said about its connection.
type Request struct {
	message.Request
	// Close says that the client sends no further request.
	Close bool
	// Continue says that the client waits for 100 before it sends the body.
	Continue bool
	// Trailers says that the client accepts trailers.
	Trailers bool
	// StatesLength tells Content-Length: 0 from no such field.
	StatesLength bool
}

// CheckStart refuses at once what cannot become a request, such as a TLS handshake.
func CheckStart(b []byte) error {
	if n := span(b, tokenByte); n < len(b) && (n == 0 || b[n] != ' ') {
		return errRequestLine
	}
	return nil
}

// Parse reads a head of the size that [HeadSize] gave. The request points into it.
func (r *Request) Parse(head []byte) error {
	*r = Request{Request: message.Request{Header: r.Header[:0], Conn: r.Conn}}
	n := span(head, tokenByte)
	if n == 0 || n == len(head) || head[n] != ' ' {
		return errRequestLine
	}
	method, rest := head[:n:n], head[n+1:]
	if n = bytes.IndexByte(rest, ' '); n < 0 {
		return errRequestLine
	}
	target, rest := rest[:n:n], rest[n+1:]
	n = textSpan(rest)
	switch version := rest[:n]; {
	case string(version) == HTTP11:
		r.Proto = HTTP11
	case string(version) == HTTP10:
		r.Proto = HTTP10
	case n == len(HTTP11) && string(version[:5]) == "HTTP/" && isDigit(version[5]) && version[6] == '.' && isDigit(version[7]):
		return errVersion
	default:
		return errRequestLine
	}
	if lineEnd(rest[n:]) != 2 {
		return errLineEnd
	}
	var err error
	if r.Header, err = parseFields(r.Header, rest[n+2:], false); err != nil {
		return err
	}
	return r.Settle(method, target)
}

// Settle completes a request that has its Proto, and every field in its Header.
// HTTP/2 comes this way too, so nothing reaches a pod that HTTP/1.1 could not have said.
func (r *Request) Settle(method, target []byte) error {
	switch {
	case len(method) == 0 || !all(method, tokenByte):
		return errRequestLine
	case string(method) == http.MethodConnect:
		return errConnect
	case len(r.Header) > MaxFields:
		return errTooManyFields
	}
	r.Method = method
	if err := r.takeHostAndExpect(); err != nil {
		return err
	}
	if err := r.setTarget(target); err != nil {
		return err
	}
	var p hop
	var err error
	if r.Header, err = p.take(r.Header); err != nil {
		return err
	}
	http10 := r.Proto == HTTP10
	r.Close, r.Trailers, r.StatesLength = p.closes(http10), p.trailers, p.length >= 0
	r.ContentLength = max(p.length, 0)
	if p.chunked {
		if http10 {
			return errCoding
		}
		r.ContentLength = -1
	}
	r.Continue = r.Continue && !http10 && r.ContentLength != 0
	// A tunnel of h2c would carry requests past every rule.
	if p.upgrades && r.Proto == HTTP11 && r.ContentLength == 0 && !hasItem(p.upgrade, "h2c") && !hasItem(p.upgrade, "h2") {
		r.Upgrade = p.upgrade
	}
	return nil
}

func (r *Request) takeHostAndExpect() error {
	hosts, kept := 0, r.Header[:0]
	for i := range r.Header {
		switch f := &r.Header[i]; {
		case f.Is("Host"):
			r.Host = f.Value
			hosts++
		case !f.Is("Expect"):
			kept = append(kept, *f)
		case is(f.Value, "100-continue"):
			r.Continue = true
		default:
			return errExpectation
		}
	}
	r.Header = kept
	if hosts > 1 || hosts == 0 && r.Proto != HTTP10 || !all(r.Host, hostByte) {
		return errHost
	}
	return nil
}

func (r *Request) setTarget(target []byte) error {
	switch {
	case len(target) == 0 || !all(target, targetByte):
		return errTarget
	case target[0] == '/':
	case string(target) == "*" && string(r.Method) == http.MethodOptions:
	default:
		scheme, rest, _ := bytes.Cut(target, []byte("://"))
		n := span(rest, hostByte)
		if !is(scheme, "http") && !is(scheme, "https") || n == 0 || n < len(rest) && rest[n] != '/' && rest[n] != '?' {
			return errTarget
		}
		r.Host, target = rest[:n:n], rest[n:]
	}
	r.Path = target
	if i := bytes.IndexByte(target, '?'); i >= 0 {
		r.Path, r.Query = target[:i:i], target[i:]
	}
	if len(r.Path) == 0 {
		r.Path = rootPath
	}
	return nil
}

// IsHead reports whether the response has no body, whatever it says.
func (r *Request) IsHead() bool { return string(r.Method) == http.MethodHead }

// Idempotent reports whether the method may be sent twice.
func (r *Request) Idempotent() bool {
	switch string(r.Method) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}

// Offers reports whether the client asked to switch to the protocol.
func (r *Request) Offers(protocol []byte) bool {
	return len(protocol) > 0 && hasItem(r.Upgrade, string(protocol))
}

// Append writes the head as HTTP/1.1.
func (r *Request) Append(b []byte) []byte {
	b = append(append(b, r.Method...), ' ')
	b = append(append(b, r.Path...), r.Query...)
	b = append(append(b, " HTTP/1.1\r\nHost: "...), r.Host...)
	b = appendFields(append(b, crlf...), r.Header)
	switch {
	case r.ContentLength < 0:
		b = append(b, chunkedField...)
	case r.ContentLength > 0 || r.StatesLength:
		b = appendLength(b, r.ContentLength)
	}
	if r.Continue {
		b = append(b, "Expect: 100-continue\r\n"...)
	}
	return append(appendUpgrade(b, r.Upgrade), crlf...)
}
