//go:build lab && linux

package overload

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/test/process"
)

// The types and flags of HTTP/2 frames.
const (
	data, headers, settings, ping, continuation = 0, 1, 4, 6, 9
	endStream, endHeaders                       = 1, 4
)

var preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings, 0, 0, "")

func frame(kind, flags, stream byte, payload string) string {
	return string([]byte{0, byte(len(payload) >> 8), byte(len(payload)), kind, flags, 0, 0, 0, stream}) + payload
}

func fields(pairs ...string) string {
	var block strings.Builder
	encoder := hpack.NewEncoder(&block)
	for pair := range slices.Chunk(pairs, 2) {
		_ = encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1]})
	}
	return block.String()
}

func slowHTTP2Headers(t *testing.T, g *gateway) {
	field := fields("x", strings.Repeat("x", 15<<10))
	g.overfill(t, g.http, preface+frame(headers, 0, 1, field)+strings.Repeat(frame(continuation, 0, 1, field), 3), otherProtocol)
}

// window returns how much of a body the door lets an HTTP/2 connection send ahead.
func (g *gateway) window(t *testing.T) int {
	c, err := dial(g.http)
	process.Check(t, err)
	defer c.Close()
	_, err = io.WriteString(c, preface+frame(ping, 0, 0, "the end."))
	process.Check(t, err)
	_ = c.SetDeadline(time.Now().Add(process.Patience))
	window := 1<<16 - 1
	for framer := http2.NewFramer(c, c.in); ; {
		f, err := framer.ReadFrame()
		process.Check(t, err)
		switch f := f.(type) {
		case *http2.WindowUpdateFrame:
			window += int(f.Increment)
		case *http2.PingFrame:
			return window
		}
	}
}

func hangingUploads(t *testing.T, g *gateway) {
	g.hang.Lock()
	defer g.hang.Unlock()
	head := fields(":method", "POST", ":scheme", "http", ":authority", "stuck.test", ":path", "/plain")
	body := strings.Repeat(frame(data, 0, 1, string(filler[:4<<10])), g.window(t)/(4<<10))
	open(t, g.http, 450, preface+frame(headers, endHeaders, 1, head)+body).settle(t, 0, otherProtocol, dropped)
	g.wantNewcomersServed(t)
}

// wantHTTP2Served asks the calm pool as a newcomer, until there is room.
func (g *gateway) wantHTTP2Served(t *testing.T) {
	t.Helper()
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+g.http, nil)
	process.Check(t, err)
	req.Host = "calm.test"
	process.Eventually(t, "an HTTP/2 newcomer to be served", func() bool {
		response, err := transport.RoundTrip(req)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

// windowlessStreams asks for more downloads than the door takes, and lets none of them send a byte.
func windowlessStreams(t *testing.T, g *gateway) {
	const streams, noWindow = 100, "\x00\x04\x00\x00\x00\x00"
	send := preface + frame(settings, 0, 0, noWindow)
	head := fields(":method", "GET", ":scheme", "http", ":authority", "shop.test", ":path", "/plain/endless")
	for i := range byte(streams) {
		send += frame(headers, endHeaders|endStream, 1+2*i, head)
	}
	const refused = "limpet_http_errors_total"
	before := g.metric(t, refused)
	open(t, g.http, (g.httpLimit(t)+excess)/streams, send).settle(t, 0, otherProtocol)
	process.Eventually(t, "streams to be refused", func() bool { return g.metric(t, refused)-before >= excess/2 })
	g.wantHTTP2Served(t)
	g.wantNewcomersServed(t)
}

// If the answers were all kept, they would pass the cap.
func unreadPings(t *testing.T, g *gateway) {
	pings := []byte(strings.Repeat(frame(ping, 0, 0, "anybody?"), 1<<16))
	var sending sync.WaitGroup
	for _, conn := range open(t, g.http, 200, preface).conns {
		sending.Go(func() {
			_ = conn.SetWriteDeadline(time.Now().Add(2 * time.Second))
			_, _ = conn.Write(pings) // the door stops reading, or closes
		})
	}
	sending.Wait()
	g.wantHTTP2Served(t)
	g.wantNewcomersServed(t)
}
