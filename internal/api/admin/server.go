package admin

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// Limits are those of one API's socket.
type Limits struct{ Connections, HeadBytes int }

// HeadBytes is enough for a probe or a scrape with a token.
const HeadBytes = 8 << 10

// BrowserHeadBytes has room for the cookies that other programs on localhost have set.
const BrowserHeadBytes = 32 << 10

// Serve serves a small API until ctx ends. Its connections are those of a [connlimit.LRU].
func Serve(ctx context.Context, l net.Listener, handler http.Handler, limits Limits, log *slog.Logger) error {
	lru, warn := connlimit.NewLRU(limits.Connections), rate.Sometimes{Interval: time.Minute}
	var entries sync.Map // by net.Conn
	enter := func(ctx context.Context, conn net.Conn) context.Context {
		entry, evicted := lru.Add(conn, clientaddr.AddrOf(conn.RemoteAddr()).Addr())
		if evicted != nil {
			warn.Do(func() {
				log.Warn("too many connections to an API; closing the oldest of the client that has most",
					"addr", l.Addr().String(), "limit", limits.Connections, "client", evicted.Client)
			})
		}
		entries.Store(conn, entry)
		return context.WithValue(ctx, entryKey{}, entry)
	}
	changed := func(conn net.Conn, state http.ConnState) {
		switch entry, _ := entries.Load(conn); state {
		case http.StateActive:
			entry.(*connlimit.Entry).Used()
		case http.StateClosed:
			entry.(*connlimit.Entry).Remove()
			entries.Delete(conn)
		}
	}
	server := &http.Server{
		Handler: handler, ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: limits.HeadBytes,
		ConnContext: enter, ConnState: changed, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Hold keeps the connection of a long request from being closed for a newcomer,
// until release is called. It fails if too many are held. ctx is the request's.
func Hold(ctx context.Context) (release func(), ok bool) {
	if entry, served := ctx.Value(entryKey{}).(*connlimit.Entry); served {
		return entry.Keep()
	}
	return func() {}, true
}

type entryKey struct{}
