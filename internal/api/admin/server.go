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
	r := &room{
		most: limits.Connections, log: log.With("addr", l.Addr().String()),
		guests: map[net.Conn]*guest{}, from: map[netip.Addr]int{}, warn: rate.Sometimes{Interval: time.Minute},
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
	g, served := ctx.Value(guestKey{}).(*guest)
	if !served {
		return func() {}, true
	}
	r := g.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held >= r.most-min(neverHeld, r.most/2) || r.guests[g.conn] == nil {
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

// A room is the open connections of one socket.
type room struct {
	most int
	log  *slog.Logger
	warn rate.Sometimes

	mu     sync.Mutex
	guests map[net.Conn]*guest
	held   int
	// Those that are not held, from the longest quiet, and how many each address has.
	queue list.List
	from  map[netip.Addr]int
}

type guest struct {
	room  *room
	conn  net.Conn
	addr  netip.Addr
	place *list.Element
}

type guestKey struct{}

// enter runs before the next connection is accepted.
func (r *room) enter(ctx context.Context, conn net.Conn) context.Context {
	g := &guest{room: r, conn: conn, addr: clientaddr.AddrOf(conn.RemoteAddr()).Addr()}
	var out *guest
	r.mu.Lock()
	if len(r.guests) >= r.most {
		out = r.greediest()
		r.remove(out)
	}
	r.guests[conn] = g
	r.enqueue(g)
	r.mu.Unlock()
	if out != nil {
		_ = out.conn.Close()
		r.warn.Do(func() {
			r.log.Warn("too many connections to an API; closing the oldest of the client that has most", "limit", r.most, "client", out.addr)
		})
	}
	return context.WithValue(ctx, guestKey{}, g)
}

func (r *room) greediest() *guest {
	most := 0
	for _, n := range r.from {
		most = max(most, n)
	}
	for e := r.queue.Front(); ; e = e.Next() { // Hold never empties the queue of a full room
		if g := e.Value.(*guest); r.from[g.addr] == most {
			return g
		}
	}
}

func (r *room) changed(conn net.Conn, state http.ConnState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch g := r.guests[conn]; {
	case g == nil:
	case state == http.StateClosed:
		r.remove(g)
	case state == http.StateActive:
		r.queue.MoveToBack(g.place)
	}
}

func (r *room) remove(g *guest) {
	delete(r.guests, g.conn)
	r.dequeue(g)
}

func (r *room) enqueue(g *guest) {
	g.place = r.queue.PushBack(g)
	r.from[g.addr]++
}

func (r *room) dequeue(g *guest) {
	r.queue.Remove(g.place)
	if r.from[g.addr]--; r.from[g.addr] == 0 {
		delete(r.from, g.addr)
	}
}
