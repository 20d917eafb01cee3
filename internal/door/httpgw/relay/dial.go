package relay

import (
	"context"
	"net"
	"os"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// dialCheck is how often a dial on the loop looks whether its pod has left the pool.
const dialCheck = 100 * time.Millisecond

// dial uses a goroutine only for TLS, to try several addresses, or where the loop cannot.
func (x *exchange) dial(port *port) {
	x.w.makeRoomForDial()
	if !port.protocol.HasTLS() && port.addr.IsValid() && len(port.checked.Endpoints) == 1 {
		if socket, err := x.w.loop.Dial(port.addr, true); err == nil {
			x.awaitDial(port, socket)
			return
		}
	}
	var dialled handshaken
	var err error
	timeout := x.timeouts.Connect
	x.offload(func(ctx context.Context) { dialled, err = port.dial(ctx, timeout) }, func() {
		var socket *eventloop.Socket
		if err == nil {
			socket, err = x.w.loop.Adopt(dialled.conn, dialled.secure)
		}
		if err != nil {
			x.dialFailed(err)
		} else {
			x.dialled(port, socket, dialled.speaksHTTP2(port.protocol))
		}
	})
}

// A dialing is a connection that the loop is making. To its exchange it is a blocking step.
type dialing struct {
	x      *exchange // nil once it is over
	port   *port
	socket *eventloop.Socket
	timer  eventloop.Timer
	due    deadline
}

func (x *exchange) awaitDial(port *port, socket *eventloop.Socket) {
	d, now := &dialing{x: x, port: port, socket: socket}, x.w.loop.Now()
	d.due.bound(now, x.timeouts.Connect, nil)
	check := d.check
	socket.Handle(check)
	d.timer.Init(x.w.loop, check)
	d.setTimer(now)
	x.cancel = socket.Notify
	x.advance()
}

func (d *dialing) setTimer(now time.Duration) {
	next := d.due
	next.bound(now, dialCheck, nil)
	d.timer.Set(next.at)
}

func (d *dialing) check() {
	x, member := d.x, d.port.pod.member
	if x == nil {
		return
	}
	err, now := d.socket.DialErr(), x.w.loop.Now()
	switch {
	case !d.socket.Connecting():
	case x.pending != nil || member.Context().Err() != nil:
		err = context.Canceled
	case d.due.at != 0 && now >= d.due.at:
		err = os.ErrDeadlineExceeded
	default:
		d.setTimer(now)
		return
	}
	d.timer.Stop()
	d.x, x.cancel = nil, nil
	if x.blame(); err != nil {
		d.socket.Abort()
		x.dialFailed(&net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(d.port.addr), Err: err})
		return
	}
	member.Reached()
	d.socket.KeepAlive()
	x.dialled(d.port, d.socket, handshaken{}.speaksHTTP2(d.port.protocol))
}

func (x *exchange) dialFailed(err error) {
	if !x.failPending() {
		x.leavePod(false)
		x.decide(func(ctx context.Context) rules.Step { return x.rules.DialFailed(ctx, err) })
	}
}

// dialled is given a new connection.
func (x *exchange) dialled(port *port, socket *eventloop.Socket, http2 bool) {
	switch {
	case x.pending != nil && http2:
		socket.Abort()
		x.failPending()
	case x.pending != nil:
		port.newConn(socket).park()
		x.failPending()
	case !http2:
		x.attach(port.newConn(socket).send(x))
	default:
		c := x.muxWithRoom(port)
		if c != nil { // a burst of requests dials many, and needs few
			socket.Abort()
		} else {
			c = port.newMux(socket)
			c.private = rules.LogsIn(x.req.Header)
		}
		x.attach(c.send(x))
	}
}
