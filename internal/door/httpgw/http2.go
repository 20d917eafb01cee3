package httpgw

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/eventloop"
	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/relay"
	"limpet.dev/limpet/internal/door/httpgw/seats"
)

// maxStreams bounds the open requests of one HTTP/2 connection.
const maxStreams = 128

// goAwayGrace is how long an idle connection of a closing listener has to end by
// GOAWAY, which loses no request.
const goAwayGrace = time.Second

// An http2Server is net/http's server, and the listener that feeds it connections
// which are known to speak HTTP/2.
type http2Server struct {
	server   *http.Server
	arrivals chan net.Conn
	closed   chan struct{}
	once     sync.Once
	served   chan struct{}
}

// An http2Conn lies beneath any TLS, since net/http must be given the *tls.Conn itself.
type http2Conn struct {
	net.Conn
	client relay.Client
	worker *relay.Worker

	active, dismissed atomic.Bool
}

type http2ConnKey struct{}

func startHTTP2(opts Options) *http2Server {
	s := &http2Server{arrivals: make(chan net.Conn), closed: make(chan struct{}), served: make(chan struct{})}
	s.server = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c := r.Context().Value(http2ConnKey{}).(*http2Conn)
			c.worker.ServeStream(&c.client, w, r)
		}),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, http2ConnKey{}, http2ConnOf(conn))
		},
		ConnState: func(conn net.Conn, state http.ConnState) { http2ConnOf(conn).enter(state) },
		Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10, WriteByteTimeout: opts.StallTimeout,
			MaxReceiveBufferPerConnection: uploadWindow(opts.MaxConnections),
		},

		MaxHeaderBytes: http1.MaxHead, IdleTimeout: opts.IdleTimeout, DisableGeneralOptionsHandler: true,
		ErrorLog: slog.NewLogLogger(opts.Log.Handler(), slog.LevelDebug),
	}
	s.server.Protocols.SetHTTP2(true)
	s.server.Protocols.SetUnencryptedHTTP2(true)
	go func() {
		defer close(s.served)
		_ = s.server.Serve(s)
	}()
	return s
}

func http2ConnOf(conn net.Conn) *http2Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*eventloop.Conn).Conn.(*http2Conn)
}

func (c *http2Conn) enter(state http.ConnState) {
	c.active.Store(state == http.StateActive)
	switch state {
	case http.StateActive:
		c.client.Seat.Enter(seats.Busy, 0)
	case http.StateIdle:
		c.client.Seat.Enter(seats.Idle, eventloop.Now())
	case http.StateClosed:
		c.client.Seat.Leave()
	case http.StateNew, http.StateHijacked:
	}
}

func (s *http2Server) serve(w *relay.Worker, client relay.Client, conn *eventloop.Conn, secure *tls.Conn) {
	raw := conn.Conn
	c := &http2Conn{Conn: raw, client: client, worker: w}
	conn.Conn = c
	client.Seat.OnEvict(func(force bool) {
		if force {
			_ = raw.Close()
		} else if c.dismissed.CompareAndSwap(false, true) {
			time.AfterFunc(goAwayGrace, func() {
				if !c.active.Load() {
					_ = raw.Close()
				}
			})
		}
	})
	var arrival net.Conn = conn
	if secure != nil {
		arrival = secure
	}
	select {
	case s.arrivals <- arrival:
	case <-s.closed:
		_ = raw.Close()
		client.Seat.Leave()
	}
}

// goAway tells every client to start no more requests.
func (s *http2Server) goAway() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.server.Shutdown(ended) // the door does the waiting
}

func (s *http2Server) close() {
	_ = s.server.Close()
	<-s.served
}

func (s *http2Server) Accept() (net.Conn, error) {
	select {
	case conn := <-s.arrivals:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *http2Server) Close() error {
	s.once.Do(func() { close(s.closed) })
	return nil
}

func (s *http2Server) Addr() net.Addr { return &net.TCPAddr{} }
