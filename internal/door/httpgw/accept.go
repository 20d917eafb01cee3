package httpgw

import (
	"errors"
	"fmt"
	"net"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/relay"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// start has a worker accept where connections begin with no handshake, which saves each
// a goroutine and a dozen system calls. wait must be called, and returns nil once l is closed.
func (d *Door) start(l *listener) (wait func() error) {
	tcp, isTCP := l.Listener.(*net.TCPListener)
	if !isTCP || l.tls || l.proxied {
		l.stop = func() { _ = l.Close() }
		return func() error { return d.accept(l) }
	}
	var failing bool
	w := d.nextWorker()
	stop, err := w.Listen(tcp, func(a eventloop.Accepted) {
		failing = false
		d.admitAccepted(w, l, a)
	}, func(err error) {
		if !failing {
			d.cannotAccept(l, err)
		}
		failing = true
	})
	if err != nil {
		l.stop = func() {}
		return func() error { return fmt.Errorf("accepting on %s: %w", l.Addr(), err) }
	}
	stopped := make(chan struct{})
	l.stop = func() { stop(); close(stopped) }
	return func() error { <-stopped; return nil }
}

// accept returns nil when the listener's site closes.
func (d *Door) accept(l *listener) error {
	var pause time.Duration
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			pause = 0
			d.admit(l, conn)
		case l.site.clients.Closing():
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accepting on %s: %w", l.Addr(), err)
		default:
			if pause == 0 {
				d.cannotAccept(l, err)
			}
			pause = min(2*pause+5*time.Millisecond, 250*time.Millisecond)
			time.Sleep(pause)
		}
	}
}

// cannotAccept logs a lack of descriptors or memory, which passes.
func (d *Door) cannotAccept(l *listener, err error) {
	d.opts.Log.Warn("cannot accept connections for now", "addr", l.Addr().String(), "error", err)
}

// admitAccepted is admit on a worker's loop.
func (d *Door) admitAccepted(w *relay.Worker, l *listener, a eventloop.Accepted) {
	if l.site.router.Load().ExpectsProxyHeader(a.Peer.Addr()) {
		if conn, err := a.Conn(); err == nil {
			d.admit(l, conn)
		}
		return
	}
	slot := d.takeSlot(l, eventloop.Now(), func(bool) {}) // the worker hears of an eviction when it has the connection
	if slot == nil {
		if conn, err := a.Conn(); err == nil {
			d.refuse(l, conn)
		}
		return
	}
	client := relay.Client{Router: &l.site.router, Slot: slot}
	client.Conn.Peer = a.Peer
	w.Pass(d.nextWorker(), client, a)
}
