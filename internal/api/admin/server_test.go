package admin

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"limpet.dev/limpet/test/process"
)

const limit = 8

// An api is a server whose clients may claim any address.
type api struct {
	net.Listener
	t       *testing.T
	claimed chan net.IP
	finish  chan struct{} // ends the requests for /hold
	conns   atomic.Int64
}

type claimedConn struct {
	net.Conn
	ip     net.IP
	closed func()
}

func (c *claimedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (c *claimedConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: c.ip} }

func (a *api) Accept() (net.Conn, error) {
	conn, err := a.Listener.Accept()
	if err != nil {
		return nil, err
	}
	a.conns.Add(1)
	return &claimedConn{conn, <-a.claimed, sync.OnceFunc(func() { a.conns.Add(-1) })}, nil
}

func start(t *testing.T) *api {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	process.Check(t, err)
	a := &api{Listener: l, t: t, claimed: make(chan net.IP), finish: make(chan struct{})}
	mux := Handler(NewRegistry(), func() error { return nil })
	mux.HandleFunc("/hold", func(w http.ResponseWriter, r *http.Request) {
		release, ok := Hold(r.Context())
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		defer release()
		w.WriteHeader(http.StatusProcessing)
		select {
		case <-a.finish:
		case <-r.Context().Done():
		}
	})
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		if err := Serve(t.Context(), a, mux, Limits{limit, HeadBytes}, slog.New(slog.DiscardHandler)); err != nil {
			t.Error(err)
		}
	})
	return a
}

type client struct {
	net.Conn
	in *bufio.Reader
}

func (a *api) open(from byte, send string) client {
	conn, err := net.Dial("tcp", a.Addr().String())
	process.Check(a.t, err)
	a.t.Cleanup(func() { _ = conn.Close() })
	a.claimed <- net.IPv4(192, 0, 2, from)
	_, _ = io.WriteString(conn, send)
	return client{conn, bufio.NewReader(conn)}
}

func get(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: limpet\r\n\r\n" }

func (c client) want(t *testing.T, status int) {
	t.Helper()
	_ = c.SetDeadline(time.Now().Add(process.Patience))
	response, err := http.ReadResponse(c.in, nil)
	process.Check(t, err)
	if _ = response.Body.Close(); response.StatusCode != status {
		t.Fatalf("got %s, want %d", response.Status, status)
	}
}

func TestAFloodDisplacesOnlyItself(t *testing.T) {
	for name, send := range map[string]string{
		"silent":    "",
		"slow head": "GET /healthz HTTP/1.1\r\nX-Slow: ",
		"slow body": "GET /healthz HTTP/1.1\r\nHost: limpet\r\nContent-Length: 9\r\n\r\n",
		"idle":      get("/healthz"),
	} {
		t.Run(name, func(t *testing.T) {
			a := start(t)
			kubelet := a.open(1, "")
			for range 3 * limit {
				a.open(2, send)
			}
			a.open(2, get("/readyz")).want(t, http.StatusOK)
			_, _ = io.WriteString(kubelet, get("/healthz"))
			kubelet.want(t, http.StatusOK)
			if open := a.conns.Load(); open > limit {
				t.Errorf("%d connections are open; the limit is %d", open, limit)
			}
		})
	}
}

func TestHeldRequestsOutlastAFloodAndLeaveRoom(t *testing.T) {
	a := start(t)
	var held []client
	for range limit / 2 {
		c := a.open(2, get("/hold"))
		c.want(t, http.StatusProcessing)
		held = append(held, c)
	}
	a.open(2, get("/hold")).want(t, http.StatusServiceUnavailable)
	for range 3 * limit {
		a.open(2, "")
	}
	a.open(1, get("/healthz")).want(t, http.StatusOK)
	close(a.finish)
	for _, c := range held {
		c.want(t, http.StatusOK)
	}
	a.open(2, get("/hold")).want(t, http.StatusProcessing)
}

func TestALargeHeadIsRefused(t *testing.T) {
	start(t).open(1, get("/"+strings.Repeat("x", 2*HeadBytes))).want(t, http.StatusRequestHeaderFieldsTooLarge)
}
