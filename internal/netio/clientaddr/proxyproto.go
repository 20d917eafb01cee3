package clientaddr

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/pires/go-proxyproto"
)

// maxProxyHeader is the longest PROXY header that is read, extensions included.
const maxProxyHeader = 2048

// V2Start is how every PROXY header of version 2 begins.
const V2Start = "\r\n\r\n\x00\r\nQUIT\n"

const (
	v1Start   = "PROXY "
	v1Longest = 107
	v2Fixed   = 16
)

// A Proxied connection is what a PROXY header tells.
type Proxied struct {
	// Client and Local are invalid if the proxy speaks for itself, as in a health check.
	Client, Local netip.AddrPort
	// Rest is what was read beyond the header.
	Rest []byte
}

// ReadProxy reads a PROXY v1 or v2 header, which must be there. The caller sets
// the deadline, and calls it only for a trusted peer.
func ReadProxy(r io.Reader) (Proxied, error) {
	buf := make([]byte, 0, maxProxyHeader)
	for {
		n, readErr := r.Read(buf[len(buf):cap(buf)])
		buf = buf[:len(buf)+n]
		if header, err := ParseProxy(buf); !errors.Is(err, ErrShort) {
			return header, err
		}
		if readErr != nil {
			return Proxied{}, fmt.Errorf("reading the PROXY header: %w", readErr)
		}
	}
}

// ErrShort means that the bytes so far may be the start of a PROXY header.
var ErrShort = errors.New("the PROXY header is not complete")

// headerSize returns zero while the size is not yet known.
func headerSize(b []byte) (int, error) {
	startsAs := func(start string) bool { return bytes.HasPrefix(b, []byte(start[:min(len(start), len(b))])) }
	switch {
	case startsAs(v1Start):
		end := bytes.IndexByte(b[:min(len(b), v1Longest)], '\n')
		if end < 0 && len(b) >= v1Longest {
			return 0, fmt.Errorf("the PROXY line is longer than %d bytes", v1Longest)
		}
		return end + 1, nil
	case !startsAs(V2Start):
		return 0, errors.New("the connection does not begin with a PROXY header")
	case len(b) < v2Fixed:
		return 0, nil
	}
	size := v2Fixed + int(binary.BigEndian.Uint16(b[v2Fixed-2:]))
	if size > maxProxyHeader {
		return 0, fmt.Errorf("the PROXY header has %d bytes; the limit is %d", size, maxProxyHeader)
	}
	return size, nil
}

// ParseProxy is [ReadProxy] for the bytes that have come so far.
func ParseProxy(first []byte) (Proxied, error) {
	// The library wants the header in one read, so it is framed here first.
	size, err := headerSize(first)
	if size == 0 || size > len(first) {
		return Proxied{}, cmp.Or(err, ErrShort)
	}
	h, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(first[:size]), size))
	if err != nil {
		return Proxied{}, fmt.Errorf("bad PROXY header: %w", err)
	}
	p := Proxied{Rest: first[size:]}
	if h.Command.IsProxy() {
		p.Client, p.Local = AddrOf(h.SourceAddr), AddrOf(h.DestinationAddr)
	}
	return p, nil
}
