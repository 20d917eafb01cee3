package http1

import (
	"bytes"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

var (
	errLength     = malformed("Content-Length is not a number")
	errTwoLengths = malformed("there are conflicting Content-Length headers")
	errBothFrames = malformed("there are both Content-Length and Transfer-Encoding")
	errCoding     = malformed("Transfer-Encoding must be chunked, once, and in HTTP/1.1")
	errOptions    = malformed("Connection names more than 32 options")
)

// hop is what a head says about its own connection, which the next does not hear.
type hop struct {
	length                     int64 // -1 if not stated
	chunked                    bool
	close, keepAlive, upgrades bool // options in Connection
	trailers                   bool // TE: trailers
	upgrade, keepAliveHint     []byte
	forLimpet                  message.Header
}

type fieldKind uint8

const (
	endToEnd fieldKind = iota
	contentLength
	transferEncoding
	connection
	keepAlive
	upgrade
	te
	forLimpet
	otherHop
)

type knownField struct {
	name string
	kind fieldKind
}

// hopFields is indexed by the length of the name, so most fields cost one comparison.
var hopFields = func() (table [20][]knownField) {
	for _, f := range []knownField{
		{"Content-Length", contentLength}, {"Transfer-Encoding", transferEncoding},
		{"Connection", connection}, {"Keep-Alive", keepAlive}, {"Upgrade", upgrade}, {"TE", te},
		{"Proxy-Connection", otherHop}, {"Proxy-Authenticate", otherHop},
		{"Proxy-Authorization", otherHop}, {"HTTP2-Settings", otherHop},
		{message.LimpetAffinity, forLimpet}, {message.LimpetClaim, forLimpet},
		{message.LimpetRelease, forLimpet}, {message.LimpetReplay, forLimpet},
	} {
		table[len(f.name)] = append(table[len(f.name)], f)
	}
	return table
}()

func kindOf(name []byte) fieldKind {
	if len(name) < len(hopFields) {
		for _, known := range hopFields[len(name)] {
			if name[0]|0x20 != known.name[0]|0x20 {
				continue
			}
			// CGI and its heirs would read a client's Limpet_Affinity as Limpet's own.
			if string(name) == known.name || is(name, known.name) || known.kind == forLimpet && message.SameName(string(name), known.name) {
				return known.kind
			}
		}
	}
	return endToEnd
}

// take moves the framing and hop-by-hop fields out of h.
func (p *hop) take(h message.Header) (message.Header, error) {
	p.length = -1
	var named [][]byte
	kept := 0
	for i := range h {
		value := h[i].Value
		switch kindOf(h[i].Name) {
		case endToEnd:
			if kept != i {
				h[kept] = h[i]
			}
			kept++
		case contentLength:
			n, ok := decimal(value)
			if !ok {
				return h, errLength
			}
			if p.length >= 0 && p.length != n {
				return h, errTwoLengths
			}
			p.length = n
		case transferEncoding:
			if p.chunked || !is(value, "chunked") {
				return h, errCoding
			}
			p.chunked = true
		case connection:
			if named = p.options(value, named); len(named) > maxOptions {
				return h, errOptions
			}
		case keepAlive:
			p.keepAliveHint = value
		case upgrade:
			p.upgrade = value
		case te:
			p.trailers = p.trailers || hasItem(value, "trailers")
		case forLimpet:
			p.forLimpet = append(p.forLimpet, h[i])
		case otherHop:
		}
	}
	if p.chunked && p.length >= 0 {
		return h, errBothFrames
	}
	h = h[:kept]
	for _, name := range named {
		h = slices.DeleteFunc(h, func(f message.Field) bool { return bytes.EqualFold(f.Name, name) })
	}
	return h, nil
}

// options reads a Connection field, and appends the other fields that it names.
func (p *hop) options(list []byte, named [][]byte) [][]byte {
	for len(list) > 0 && len(named) <= maxOptions {
		var item []byte
		switch item, list = nextItem(list); {
		case is(item, "keep-alive"):
			p.keepAlive = true
		case is(item, "close"):
			p.close = true
		case is(item, "upgrade"):
			p.upgrades = true
		case len(item) > 0:
			named = append(named, item)
		}
	}
	return named
}

// closes reports whether the connection ends with this message.
func (p *hop) closes(http10 bool) bool { return p.close || http10 && !p.keepAlive }

// headOnly starts the names that routing, guards and affinity act on. A recipient
// that merged them in from a trailer would see what those never did.
var headOnly = []string{"Host", "Authorization", "Cookie", "Set-Cookie", "Expect", "Trailer", "Forwarded", "X-Forwarded-", "X-Real-IP"}

// CleanTrailer removes the fields that have no place after a body.
func CleanTrailer(h message.Header) message.Header {
	return slices.DeleteFunc(h, func(f message.Field) bool {
		return kindOf(f.Name) != endToEnd || slices.ContainsFunc(headOnly, func(name string) bool {
			if name[len(name)-1] == '-' {
				return is(f.Name[:min(len(name), len(f.Name))], name)
			}
			return f.Is(name)
		})
	})
}
