package relay

// What is left to do for a connection after a panic. Each step is taken even if
// the one before it panics, and none relies on the state of the protocol.

import (
	"errors"
	"net/http"
	"slices"

	"limpet.dev/limpet/internal/limits/panics"
)

var errPanic = errors.New("a bug in Limpet; its stack is in the log")

const answerPanic = "HTTP/1.1 500 Internal Server Error\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n" +
	"Limpet-Error: internal-error\r\nContent-Length: 23\r\n\r\nlimpet: internal error\n"

// Abandon implements [eventloop.Owner].
func (c *clientConn) Abandon() {
	x := c.x
	if x != nil && !c.closed && x.status == 0 && x.request != nil && string(x.req.Method) != http.MethodHead {
		x.status = http.StatusInternalServerError
		c.socket.Write([]byte(answerPanic))
		c.close(true)
	} else {
		c.reset()
	}
	if x != nil && x.abandon() {
		c.x = nil
	}
}

// Abandon implements [eventloop.Owner].
func (c *clientMux) Abandon() {
	c.closed = true
	delete(c.w.muxes, c)
	c.timer.Stop()
	c.Slot.Leave()
	c.socket.Reset()
	for _, s := range slices.Clone(c.streams) {
		switch s.lost = errPanic; {
		case s.closed:
		case s.x == nil:
			panics.HTTP.Catch(s.close)
		case s.x.abandon():
			panics.HTTP.Catch(func() { s.release(errPanic) })
		}
	}
	c.closeLogins()
}

// abandon ends the exchange without its client, and keeps its memory from being reused.
// It reports false if a blocking step still runs, after which the exchange ends as usual.
func (x *exchange) abandon() bool {
	if x.cancel != nil {
		x.fail(failure{0, errPanic})
		return false
	}
	if x.client == nil { // it has ended
		return true
	}
	panics.HTTP.Catch(func() { x.leavePod(false) })
	panics.HTTP.Catch(func() {
		if x.tunnel != nil {
			x.tunnel.End(x.up.bytes, x.down.bytes, errPanic)
		} else {
			x.rules.End(x.status, x.up.bytes, x.down.bytes, errPanic)
		}
	})
	panics.HTTP.Catch(x.freeBodies)
	x.request = nil
	x.w.recycle(x)
	return true
}

// blame makes a panic from here on cost the exchange's client.
func (x *exchange) blame() { x.w.loop.WorkFor(x.from.owner) }
