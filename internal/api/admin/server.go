package admin

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"limpet.dev/limpet/internal/netio/clientaddr"
)

// Limits are those of one API's socket.
type Limits struct{ Connections, HeadBytes int }

// HeadBytes is enough for a probe or a scrape with a token.
const HeadBytes = 8 << 10

// neverHeld is the connections, or else half of them, that [Hold] leaves for probes.
const neverHeld = 64

// Serve serves a small API until ctx ends. A newcomer is always let in: past the
// limit, the address that has the most connections loses its oldest. So a flood
// costs no more descriptors than that, and displaces only itself.
func Serve(ctx context.Context, l net.Listener, handler http.Handler, limits Limits, log *slog.Logger) error {
	r := &connTable{
		most: limits.Connections, log: log.With("addr", l.Addr().String()),
		conns: map[net.Conn]*tracked{}, from: map[netip.Addr]int{}, warn: rate.Sometimes{Interval: time.Minute},
	}
	server := &http.Server{
		Handler: handler, ReadTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: limits.HeadBytes,
		ConnContext: r.enter, ConnState: r.changed, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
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
	g, served := ctx.Value(trackedKey{}).(*tracked)
	if !served {
		return func() {}, true
	}
	r := g.connTable
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held >= r.most-min(neverHeld, r.most/2) || r.conns[g.conn] == nil {
		return nil, false
	}
	r.held++
	r.dequeue(g)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.held--
		r.enqueue(g)
	}, true
}

// A connTable is the open connections of one socket.
type connTable struct {
	most int
	log  *slog.Logger
	warn rate.Sometimes

	mu    sync.Mutex
	conns map[net.Conn]*tracked
	held  int
	// Those that are not held, from the longest quiet, and how many each address has.
	queue list.List
	from  map[netip.Addr]int
}

type tracked struct {
	connTable *connTable
	conn      net.Conn
	addr      netip.Addr
	place     *list.Element
}

type trackedKey struct{}

// enter runs before the next connection is accepted.
func (r *connTable) enter(ctx context.Context, conn net.Conn) context.Context {
	g := &tracked{connTable: r, conn: conn, addr: clientaddr.AddrOf(conn.RemoteAddr()).Addr()}
	var out *tracked
	r.mu.Lock()
	if len(r.conns) >= r.most {
		out = r.oldestOfBusiest()
		r.remove(out)
	}
	r.conns[conn] = g
	r.enqueue(g)
	r.mu.Unlock()
	if out != nil {
		_ = out.conn.Close()
		r.warn.Do(func() {
			r.log.Warn("too many connections to an API; closing the oldest of the client that has most", "limit", r.most, "client", out.addr)
		})
	}
	return context.WithValue(ctx, trackedKey{}, g)
}

func (r *connTable) oldestOfBusiest() *tracked {
	most := 0
	for _, n := range r.from {
		most = max(most, n)
	}
	for e := r.queue.Front(); ; e = e.Next() { // Hold never empties the queue of a full table
		if g := e.Value.(*tracked); r.from[g.addr] == most {
			return g
		}
	}
}

func (r *connTable) changed(conn net.Conn, state http.ConnState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch g := r.conns[conn]; {
	case g == nil:
	case state == http.StateClosed:
		r.remove(g)
	case state == http.StateActive:
		r.queue.MoveToBack(g.place)
	}
}

func (r *connTable) remove(g *tracked) {
	delete(r.conns, g.conn)
	r.dequeue(g)
}

func (r *connTable) enqueue(g *tracked) {
	g.place = r.queue.PushBack(g)
	r.from[g.addr]++
}

func (r *connTable) dequeue(g *tracked) {
	r.queue.Remove(g.place)
	if r.from[g.addr]--; r.from[g.addr] == 0 {
		delete(r.from, g.addr)
	}
}
