package httpgw_test

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"limpet.dev/limpet/internal/model/snapshot"
)

// framePod is an h2c pod that calls answer with the number of each request, from 1.
func framePod(t *testing.T, answer func(f *http2.Framer, stream uint32, n int32)) (net.Addr, *atomic.Int32) {
	l, requests := listen(t), new(atomic.Int32)
	serve := func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		f := http2.NewFramer(conn, conn)
		_ = f.WriteSettings()
		for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
			if head, ok := frame.(*http2.HeadersFrame); ok {
				answer(f, head.StreamID, requests.Add(1))
			}
		}
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go serve(conn)
		}
	}()
	return l.Addr(), requests
}

func TestHowOftenAnHTTP2PodGetsARequest(t *testing.T) {
	type fault func(f *http2.Framer, stream uint32)
	reset := func(code http2.ErrCode) fault {
		return func(f *http2.Framer, stream uint32) { _ = f.WriteRSTStream(stream, code) }
	}
	goAway := func(f *http2.Framer, _ uint32) { _ = f.WriteGoAway(0, http2.ErrCodeNo, nil) }
	const always, status200 = 1 << 30, 0x88
	for name, c := range map[string]struct {
		method   string
		fault    fault
		faults   int32
		status   int
		arrivals int32
	}{
		"a POST that is reset":         {http.MethodPost, reset(http2.ErrCodeProtocol), always, 502, 1},
		"a GET that is reset":          {http.MethodGet, reset(http2.ErrCodeProtocol), always, 502, 2},
		"a POST that is refused once":  {http.MethodPost, reset(http2.ErrCodeRefusedStream), 1, 200, 2},
		"a POST that is never taken":   {http.MethodPost, reset(http2.ErrCodeRefusedStream), always, 502, 4},
		"a POST that crosses a GOAWAY": {http.MethodPost, goAway, 1, 200, 2},
		"a POST that always does":      {http.MethodPost, goAway, always, 502, 4},
	} {
		t.Run(name, func(t *testing.T) {
			addr, arrivals := framePod(t, func(f *http2.Framer, stream uint32, n int32) {
				if n <= c.faults {
					c.fault(f, stream)
				} else {
					_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: []byte{status200}, EndHeaders: true, EndStream: true})
				}
			})
			r := start(t, addr, speaking(snapshot.H2C)).route("http1")
			resp, err := r.client.Do(r.request(c.method, "/", nil))
			if got := arrivals.Load(); err != nil || got != c.arrivals {
				t.Fatalf("it arrived %d times (%v), want %d", got, err, c.arrivals)
			}
			want(t, resp, c.status, "*")
		})
	}
}

func TestASubrequestIsReplayedOnce(t *testing.T) {
	const idle = 8
	var arrivals atomic.Int32
	var together sync.WaitGroup
	together.Add(idle)
	auth := servePod(t, snapshot.HTTP1, func(_ http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.Header.Get("X-Original-URI"), "fatal") {
			arrivals.Add(1)
			panic(http.ErrAbortHandler)
		}
		together.Done()
		together.Wait()
	})
	r := start(t, servePod(t, snapshot.HTTP1, hello), askingAt(auth))
	var clients []*line
	for range idle {
		clients = append(clients, dial(t, r.http).send(getRoot))
	}
	for _, c := range clients {
		want(t, c.response(), 200, "hello")
	}
	want(t, r.route("http1").get("/fatal"), 500, "*")
	if n := arrivals.Load(); n != 2 {
		t.Errorf("it arrived %d times, want 2", n)
	}
}
