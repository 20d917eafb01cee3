package httpgw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

// A socket takes megabytes at once, and no more until a third of them have left. At this
// pace that is far longer than the timeouts here, though bytes leave all the time.
const (
	slowTimeout = 2 * time.Second
	slowPiece   = 1 << 10
	slowPause   = 20 * time.Millisecond
	slowSize    = 12 << 20
)

// smallWindow makes a peer's kernel tell of each few pieces that are read.
func smallWindow(_, _ string, raw syscall.RawConn) (err error) {
	_ = raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 16<<10) })
	return err
}

// A slowConn reads steadily until a time, and then as fast as it can.
type slowConn struct {
	net.Conn
	until time.Time
}

func (c slowConn) Read(p []byte) (int, error) {
	if time.Now().Before(c.until) {
		time.Sleep(slowPause)
		p = p[:min(len(p), slowPiece)]
	}
	return c.Conn.Read(p)
}

func dialSlowly(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := (&net.Dialer{Control: smallWindow}).DialContext(ctx, network, addr)
	return slowConn{conn, time.Now().Add(3 * slowTimeout)}, err
}

type slowListener struct{ net.Listener }

func (l slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return slowConn{conn, time.Now().Add(3 * slowTimeout)}, err
}

// sendsMuch answers with as many bytes as the path says, after an upgrade if that is asked for.
func sendsMuch(w http.ResponseWriter, r *http.Request) {
	size, _ := strconv.Atoi(r.URL.Path[1:])
	var to io.Writer = w
	switch {
	case r.Header.Get("Upgrade") != "":
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		to = conn
	case !r.URL.Query().Has("chunked"):
		w.Header().Set("Content-Length", strconv.Itoa(size))
	}
	_, _ = io.CopyN(to, zeros{}, int64(size))
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

type slowCase struct {
	front, query string
	size         int
	upgrade      bool
	window       int // of an HTTP/2 stream
}

var slowCases = map[string]slowCase{
	"spliced":             {front: "http1", size: slowSize},
	"chunked":             {front: "http1", size: slowSize, query: "?chunked"},
	"TLS":                 {front: "tls", size: slowSize},
	"WebSocket":           {front: "http1", size: slowSize, upgrade: true},
	"HTTP/2":              {front: "h2", size: slowSize, window: 64 << 20},
	"HTTP/2 already sent": {front: "h2c", size: 1 << 20, window: 4 << 20},
}

func (c slowCase) begin(r *rig) (*http.Response, error) {
	route := r.route(c.front)
	transport := route.client.Transport.(*http.Transport)
	transport.DialContext, transport.HTTP2 = dialSlowly, &http.HTTP2Config{MaxReceiveBufferPerStream: c.window}
	req := route.request(http.MethodGet, fmt.Sprint("/", c.size, c.query), nil)
	if c.upgrade {
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	}
	return transport.RoundTrip(req)
}

// allAtOnce runs subtests that mostly sleep, which -parallel would let only a few do at a time.
func allAtOnce[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	t.Parallel()
	done := make(chan bool)
	for name, c := range cases {
		go func() { done <- t.Run(name, func(t *testing.T) { test(t, c) }) }()
	}
	for range cases {
		<-done
	}
}

func (c slowCase) finish(t *testing.T, resp *http.Response) {
	defer resp.Body.Close()
	if n, err := io.Copy(io.Discard, resp.Body); n != int64(c.size) || err != nil {
		t.Errorf("got %d of %d bytes (%v)", n, c.size, err)
	}
}

func TestSteadySlowReaderGetsEverything(t *testing.T) {
	allAtOnce(t, slowCases, func(t *testing.T, c slowCase) {
		resp, err := c.begin(start(t, servePod(t, snapshot.HTTP1, sendsMuch), func(r *rig) {
			r.opts.StallTimeout, r.opts.IdleTimeout = slowTimeout, slowTimeout/8
		}))
		process.Check(t, err)
		c.finish(t, resp)
	})
}

func TestSteadySlowReaderIsNotShed(t *testing.T) {
	allAtOnce(t, slowCases, func(t *testing.T, c slowCase) {
		r := start(t, servePod(t, snapshot.HTTP1, sendsMuch), func(r *rig) { r.opts.MaxConnections = 1 })
		resp, err := c.begin(r)
		process.Check(t, err)
		var over atomic.Bool
		defer over.Store(true)
		go func() {
			for ; !over.Load(); time.Sleep(100 * time.Millisecond) {
				if newcomer, err := net.Dial("tcp", r.http); err == nil {
					_ = newcomer.Close()
				}
			}
		}()
		c.finish(t, resp)
	})
}

// Many clients return a window only when they have read most of it.
func TestSteadySlowReaderMayUseUpItsWindow(t *testing.T) {
	t.Parallel()
	const window, size = 512 << 10, 1 << 20
	r := start(t, servePod(t, snapshot.HTTP1, sendsMuch), func(r *rig) { r.opts.StallTimeout = slowTimeout })
	conn, err := dialSlowly(t.Context(), "tcp", r.http)
	process.Check(t, err)
	w := &wire2{t: t, line: newLine(t, conn).send(http2.ClientPreface)}
	w.Framer, w.encoder = http2.NewFramer(w.line, w.line.in), hpack.NewEncoder(&w.block)
	process.Check(t, errors.Join(w.WriteSettings(streamWindow(window)), w.WriteWindowUpdate(0, size)))
	w.head(1, true, fmt.Sprint(get2, size))
	for got := 0; got < size; {
		frame, err := w.ReadFrame()
		process.Check(t, err)
		switch f := frame.(type) {
		case *http2.RSTStreamFrame:
			t.Fatalf("reset after %d bytes", got)
		case *http2.DataFrame:
			if got += len(f.Data()); got == window {
				process.Check(t, w.WriteWindowUpdate(1, window))
			}
		}
	}
}

func TestPodThatReadsSlowlyGetsTheWholeUpload(t *testing.T) {
	type upload struct {
		protocol snapshot.BackendProtocol
		size     int64
	}
	allAtOnce(t, map[string]upload{
		"blocked": {snapshot.HTTP1, slowSize}, "already sent": {snapshot.HTTP1, 1 << 20}, "TLS": {snapshot.HTTP1TLS, slowSize},
	}, func(t *testing.T, u upload) {
		l, err := (&net.ListenConfig{Control: smallWindow}).Listen(t.Context(), "tcp", "127.0.0.1:0")
		process.Check(t, err)
		pod := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, n)
		}))
		_ = pod.Listener.Close()
		if pod.Listener = (slowListener{l}); u.protocol == snapshot.HTTP1TLS {
			pod.StartTLS()
		} else {
			pod.Start()
		}
		t.Cleanup(pod.Close)
		route := start(t, l.Addr(), speaking(u.protocol), func(r *rig) {
			r.rule.Timeouts = snapshot.Timeouts{Send: slowTimeout, Read: slowTimeout}
		}).route("http1")
		req := route.request(http.MethodPost, "/", io.LimitReader(zeros{}, u.size))
		req.ContentLength = u.size
		want(t, route.do(req), http.StatusOK, fmt.Sprint(u.size))
	})
}
