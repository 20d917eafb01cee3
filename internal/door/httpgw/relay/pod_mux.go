package relay

import (
	"errors"
	"io"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/http2"
	"limpet.dev/limpet/internal/netio/eventloop"
)

var errUnwanted = errors.New("the connection is no longer wanted")

// A podMux is an HTTP/2 connection to a pod. It works for many clients, so its socket has no owner.
type podMux struct {
	port   *port
	socket *eventloop.Socket
	conn   *http2.Conn
	timer  eventloop.Timer // runs while it is idle

	streams []*podStream
	waiting turns[*podStream]
	private bool // it serves one request
	closed  bool
}

func (p *port) newMux(socket *eventloop.Socket) *podMux {
	w := p.pod.w
	c := &podMux{port: p, socket: socket, conn: http2.NewPodConn(socket, w.frames)}
	c.timer.Init(w.loop, func() { c.close(errUnwanted) })
	socket.Handle(c.ready)
	socket.Notify() // the pod's greeting may have come with the handshake
	w.podConns++
	p.muxes = append(p.muxes, c)
	return c
}

// muxWithRoom takes the oldest, so that spare ones go idle. It may return nil.
func (p *port) muxWithRoom() *podMux {
	for _, c := range p.muxes {
		if c.hasRoom() && c.socket.Queued() < maxUnread {
			return c
		}
	}
	return nil
}

func (c *podMux) hasRoom() bool { return c.conn.HasRoom() && !c.private && !c.socket.HungUp() }

func (c *podMux) ready() {
	if err := c.receive(); err != nil {
		c.close(err)
		return
	}
	c.waiting.take()
	if len(c.streams) == 0 && !c.hasRoom() {
		c.close(errUnwanted)
	}
}

// receive reads once in a turn, so that one pod cannot keep the loop to itself. What
// the pod has sent is read even after a write has failed.
func (c *podMux) receive() error {
	enough := c.conn.Decoded() + maxDecoded
	for filled := false; !c.closed; {
		if c.conn.Decoded() > enough {
			c.socket.Notify()
			return nil
		}
		more, err := c.conn.Step()
		switch {
		case err != nil:
			return err
		case more || c.closed:
		case c.socket.Drained():
			return c.socket.Err()
		case filled:
			c.socket.Notify()
			return nil
		default:
			if filled, err = true, c.socket.Fill(); isEOF(err) {
				return io.ErrUnexpectedEOF
			} else if err != nil && !eventloop.IsAgain(err) {
				return err
			}
		}
	}
	return nil
}

func (c *podMux) send(x *exchange) *podStream {
	s := &podStream{mux: c, x: x, place: len(c.streams), continues: x.req.Continue}
	c.streams = append(c.streams, s)
	c.timer.Set(0)
	s.stream = c.conn.Send(&x.req, c.port.protocol.HasTLS(), s)
	return s
}

func (c *podMux) remove(s *podStream) {
	last := len(c.streams) - 1
	c.streams[s.place], c.streams[last].place = c.streams[last], s.place
	c.streams[last], c.streams = nil, c.streams[:last]
	switch {
	case last > 0 || c.closed:
	case c.port.retired || !c.hasRoom():
		c.close(errUnwanted)
	default:
		c.timer.Set(c.port.pod.w.loop.Now() + podIdleTimeout)
	}
}

// close fails the streams whose responses have not all come.
func (c *podMux) close(err error) {
	if c.closed {
		return
	}
	c.closed = true
	c.timer.Stop()
	c.conn.Abort(err)
	c.socket.Abort()
	c.port.pod.w.podConns--
	c.port.muxes = slices.DeleteFunc(c.port.muxes, func(other *podMux) bool { return other == c })
	for _, s := range slices.Clone(c.streams) {
		s.Receive(nil)
	}
}
