package relay

import (
	"errors"
	"slices"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http2"
	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/netio/eventloop"
)

const (
	// goAwayGrace is how long requests may still arrive after GOAWAY, unless the client
	// shows sooner that it has heard.
	goAwayGrace = time.Second
	// maxUnread is the queued output at which a client's input is left alone. Responses
	// stop well short of it, so only a client that makes work and reads nothing gets there.
	maxUnread = 192 << 10
	// maxDecoded bounds the heads of one turn, since a byte of input may stand for a large field.
	maxDecoded = 64 << 10
	// pressedBlock is pressedHead for HTTP/2, where it would cost all of a connection's requests.
	pressedBlock = 4 * pressedHead

	// A request that is cancelled before its answer costs a connection to a pod, and the
	// client next to nothing. It may do that cancelBurst times at once, and earns one more
	// for each cancelCost that passes and each request that a pod answers.
	cancelBurst = 2 * http2.MaxStreams
	cancelCost  = 20 * time.Millisecond
)

var errSlowBlock = errors.New("an HTTP/2 greeting or head did not arrive in time")

// A clientMux is an HTTP/2 connection from a client.
type clientMux struct {
	Client
	w      *Worker
	socket *eventloop.Socket
	conn   *http2.Conn
	timer  eventloop.Timer

	streams []*clientStream // until their exchange has ended and their response is sent
	waiting turns[*clientStream]
	stalled int

	// Each is zero while it does not apply.
	arrivingSince, idleSince, leavingSince time.Duration

	stalledSince time.Duration
	dataSentAt   time.Duration
	cancelsPaid  time.Duration // when they will be
	closed       bool
	// Places in the socket's output: the end of the last data, and what the client is known to have.
	dataEnd, delivered int64
}

func (w *Worker) newClientMux(client Client, socket *eventloop.Socket, arrived time.Duration) *clientMux {
	c := &clientMux{Client: client, w: w, socket: socket, arrivingSince: arrived}
	w.own(&c.Client, c, socket)
	c.conn = http2.NewConn(socket, w.frames, w.limits.Window, c.open)
	c.timer.Init(w.loop, c.expire)
	socket.Handle(c.ready)
	w.muxes[c] = struct{}{}
	return c
}

func (c *clientMux) ready() {
	if err := c.socket.Err(); err != nil {
		c.close(err, false)
		return
	}
	c.receive()
	c.waiting.take()
	c.settle()
}

// receive reads once in a turn, so that one client cannot keep the loop to itself.
func (c *clientMux) receive() {
	enough := c.conn.Decoded() + maxDecoded
	for filled := false; !c.closed; {
		if c.conn.Decoded() > enough {
			c.socket.Notify()
			return
		}
		pressed := c.w.loop.Pressed()
		if (pressed || c.socket.Queued() > maxUnread) && c.socket.Full() {
			return
		}
		switch more, err := c.conn.Step(); {
		case err != nil:
			c.close(err, true)
		case more || c.closed:
		case pressed && c.conn.Arriving() && len(c.socket.Input()) > pressedBlock:
			c.conn.RejectFlood()
			c.close(errPressed, false)
		case filled:
			if !c.socket.Drained() {
				c.socket.Notify()
			}
			return
		default:
			if filled, err = true, c.socket.Fill(); eventloop.IsAgain(err) {
				return
			} else if err != nil {
				c.close(errClientLeft, false)
			}
		}
	}
}

func (c *clientMux) open(stream *http2.Stream) {
	s := &clientStream{mux: c, stream: stream, place: len(c.streams), left: -1}
	stream.Owner, c.streams, c.arrivingSince = s, append(c.streams, s), 0
	x := c.w.newExchange(s, &c.Client)
	s.x = x
	var err error
	x.head, err = stream.Request(&x.req, x.head)
	x.weight += int64(len(x.head) / StreamMemory)
	if s.weight = x.weight; !c.w.shares.openStream(s.weight, c.w.loop.Now()) {
		err = errStreams
	}
	x.begin(err)
}

// remove forgets a stream that is over.
func (c *clientMux) remove(s *clientStream) {
	last := len(c.streams) - 1
	c.streams[s.place], c.streams[last].place = c.streams[last], s.place
	c.streams[last], c.streams = nil, c.streams[:last]
	c.idleSince = 0
	c.settle()
}

func (c *clientMux) countCancel() {
	now := c.w.loop.Now()
	if c.cancelsPaid = max(c.cancelsPaid, now) + cancelCost; c.cancelsPaid-now > cancelBurst*cancelCost {
		c.conn.RejectFlood()
	}
}

// settle brings the slot and the timer up to date, and closes the connection if it is done.
func (c *clientMux) settle() {
	if c.closed {
		return
	}
	if c.Slot.Closing() {
		c.goAway()
	}
	if len(c.streams) == 0 && c.conn.Left() {
		c.close(nil, true)
		return
	}
	now := c.w.loop.Now()
	since(&c.arrivingSince, c.conn.Arriving(), now)
	since(&c.idleSince, len(c.streams) == 0, now)
	switch {
	case len(c.streams) > c.stalled:
		c.Slot.Enter(connlimit.Busy, 0)
	case len(c.streams) > 0:
		c.Slot.Enter(connlimit.Stalled, max(c.stalledSince, c.dataSentAt))
	case c.arrivingSince != 0:
		c.Slot.Enter(connlimit.Arriving, c.arrivingSince)
	default:
		c.Slot.Enter(connlimit.Idle, c.idleSince)
	}
	var d deadline
	if c.arrivingSince != 0 {
		d.bound(c.arrivingSince, c.w.limits.Head, nil)
	}
	switch {
	case c.conn.Left():
	case c.leavingSince != 0:
		d.bound(c.leavingSince, goAwayGrace, nil)
	case c.idleSince != 0:
		d.bound(c.idleSince, c.w.limits.Idle, nil)
	}
	c.timer.Set(d.at)
}

// since keeps in *start when something that holds began to.
func since(start *time.Duration, holds bool, now time.Duration) {
	if !holds {
		*start = 0
	} else if *start == 0 {
		*start = now
	}
}

func (c *clientMux) expire() {
	c.w.loop.WorkFor(c)
	switch {
	case c.arrivingSince != 0 && c.w.loop.Now() >= c.arrivingSince+c.w.limits.Head:
		c.conn.Leave()
		c.close(errSlowBlock, false)
	case c.leavingSince != 0:
		c.conn.Leave()
	default:
		c.goAway()
	}
	c.settle()
}

func (c *clientMux) goAway() {
	since(&c.leavingSince, true, c.w.loop.Now())
	c.conn.GoAway()
}

func (c *clientMux) evict(force bool) {
	if !force {
		c.setTimers() // the door may be stopping
		c.settle()
		return
	}
	c.close(errEvicted, false)
	c.socket.Abort()
}

func (c *clientMux) setTimers() {
	for _, s := range c.streams {
		if s.x != nil {
			s.x.setTimer()
		}
	}
}

// close fails the streams that are left with err.
func (c *clientMux) close(err error, linger bool) {
	if c.closed {
		return
	}
	c.closed = true
	delete(c.w.muxes, c)
	c.timer.Stop()
	c.conn.Abort(err)
	for _, s := range slices.Clone(c.streams) {
		s.lost = err
		s.Receive(nil)
	}
	c.closeLogins()
	c.Slot.Enter(connlimit.Leaving, c.w.loop.Now())
	c.socket.Close(linger, c.Slot.Leave)
}
