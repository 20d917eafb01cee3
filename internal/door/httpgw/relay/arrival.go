package relay

// How clients' connections come to a worker.

import (
	"crypto/tls"
	"net"
	"time"

	"limpet.dev/limpet/internal/netio/eventloop"
)

// Listen is [eventloop.Loop.Listen] on the worker's loop, for any other goroutine. So is stop.
func (w *Worker) Listen(l *net.TCPListener, accepted func(eventloop.Accepted), failed func(error)) (stop func(), err error) {
	eventloop.DelayAcks(l)
	var stopOnLoop func()
	if !w.loop.Do(func() { stopOnLoop, err = w.loop.Listen(l, accepted, failed) }) {
		return nil, net.ErrClosed
	}
	return func() { w.loop.Do(stopOnLoop) }, err
}

// Pass gives a worker a connection from w's [Worker.Listen], on whose loop it is called.
// That worker finds out the client's Local address.
func (w *Worker) Pass(to *Worker, client Client, a eventloop.Accepted) {
	c, accepted := &clientConn{Client: client, w: to}, w.loop.Now()
	if to == w {
		c.open(a, accepted)
	} else if !to.loop.Post(func() { c.open(a, accepted) }) {
		a.Reset()
		c.Slot.Leave()
	}
}

func (c *clientConn) open(a eventloop.Accepted, accepted time.Duration) {
	socket, err := c.w.loop.Open(a)
	if err != nil {
		c.Slot.Leave()
		return
	}
	c.Conn.Local = socket.LocalAddr()
	c.start(socket, accepted)
}

// Serve takes over a connection that was accepted at a time of [eventloop.Now]. If secure
// is set, it is the TLS over conn. Any goroutine may call it.
func (w *Worker) Serve(client Client, conn *eventloop.Conn, secure *tls.Conn, http2 bool, accepted time.Duration) {
	posted := w.loop.Post(func() {
		socket, err := w.loop.Adopt(conn, secure)
		if err != nil {
			client.Slot.Leave()
			return
		}
		if socket.Notify(); http2 {
			w.hearEvictions(&w.newClientMux(client, socket, accepted).Client)
		} else {
			(&clientConn{Client: client, w: w}).start(socket, accepted)
		}
	})
	if !posted {
		_ = conn.Close()
		client.Slot.Leave()
	}
}

// An owner is a client's connection, in either protocol.
type owner interface {
	eventloop.Owner
	// evict is as for [connlimit.Table.Take].
	evict(force bool)
}

// own makes o the client's connection.
func (w *Worker) own(client *Client, o owner, socket *eventloop.Socket) {
	client.owner = o
	socket.Own(o)
	w.loop.WorkFor(o)
}

func (w *Worker) hearEvictions(client *Client) {
	client.Slot.OnEvict(func(force bool) {
		w.loop.Post(func() {
			w.loop.WorkFor(client.owner)
			client.owner.evict(force)
		})
	})
}
