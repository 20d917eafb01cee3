package relay

import (
	"io"
	"net/http"
	"slices"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/netio/eventloop"
	"limpet.dev/limpet/internal/upstream"
)

const (
	podIdleTimeout = upstream.IdleTimeout
	// freshFor is how long an idle connection is fit for a request that cannot be
	// replayed. Servers close idle connections after as little as two seconds,
	// and a request that crosses with that is lost.
	freshFor = time.Second
)

var errCutHead = &http1.Error{Status: http.StatusBadGateway, Cause: "the connection ended within the response's head"}

// A podConn is an HTTP/1.1 connection to a pod.
type podConn struct {
	framer
	port        *port
	x           *exchange // nil while idle
	timer       eventloop.Timer
	idleSince   time.Duration
	idleTimeout time.Duration
	reusable    bool
	login       login
}

func (p *port) newConn(socket *eventloop.Socket) *podConn {
	w := p.pod.w
	c := &podConn{framer: framer{socket: socket}, port: p, idleTimeout: podIdleTimeout}
	c.timer.Init(w.loop, c.evict)
	socket.Handle(c.ready)
	w.podConns++
	return c
}

// takeIdle returns the client's own connection, else the one that was used last, or nil.
func (p *port) takeIdle(x *exchange) *podConn {
	if c := x.takeLogin(p); c != nil {
		return c
	}
	replayable := x.req.Idempotent()
	for len(p.idle) > 0 {
		last := len(p.idle) - 1
		c := p.idle[last]
		p.idle[last], p.idle = nil, p.idle[:last]
		if !replayable && p.pod.w.loop.Now()-c.idleSince > freshFor {
			c.close() // a new one takes its place
			return nil
		}
		if c.silent() {
			c.timer.Set(0)
			return c
		}
		c.close()
	}
	return nil
}

// silent reports whether the pod has neither closed the connection nor spoken out of turn.
func (c *podConn) silent() bool {
	return c.socket.Quiet() || len(c.socket.Input()) == 0 && eventloop.IsAgain(c.socket.Fill())
}

func (c *podConn) ready() {
	if c.x != nil {
		c.x.advance()
	} else if !c.silent() {
		c.evict()
	}
}

func (c *podConn) send(x *exchange) *podConn {
	c.x, c.out, c.reusable = x, asIs, false
	if x.req.ContentLength < 0 {
		c.out = inChunks
	}
	c.noteLogin(x)
	c.socket.WriteDraft(x.req.Append(c.socket.Draft()))
	return c
}

func (c *podConn) response(resp *http1.Response) error {
	head, err := c.head((*eventloop.Socket).FillLittle)
	switch {
	case eventloop.IsAgain(err):
		return err
	case err != nil && c.seen > 0 && len(c.socket.Input()) < http1.MaxHead:
		return errCutHead
	case isEOF(err):
		return io.ErrUnexpectedEOF
	case err != nil:
		return err
	}
	if err := resp.Parse(head); err != nil {
		return err
	}
	c.socket.Discard(len(head))
	c.body = resp.Body(&c.x.req)
	c.reusable = !resp.Close && !c.body.EndsAtClose() && resp.Status != http.StatusSwitchingProtocols && c.login.outlasts(resp)
	if resp.IdleTimeout > 0 {
		c.idleTimeout = min(resp.IdleTimeout*3/4, podIdleTimeout)
	}
	return nil
}

func (c *podConn) stoppedReading() bool { return c.socket.Err() != nil }

func (c *podConn) release(whole bool) {
	c.x = nil
	switch {
	case whole && !c.socket.Flushed(): // the pod answered before it had read everything
		c.forget()
		c.socket.Close(false, nil)
	case whole && c.reusable && !c.stoppedReading() && c.silent():
		c.park()
	default:
		c.close()
	}
}

func (c *podConn) park() {
	if c.port.retired {
		c.close()
		return
	}
	c.idleSince = c.port.pod.w.loop.Now()
	c.timer.Set(c.idleSince + c.idleTimeout)
	if c.login.owner != nil {
		c.parkLogin()
	} else {
		c.port.idle = append(c.port.idle, c)
	}
}

// evict closes an idle connection.
func (c *podConn) evict() {
	if c.login.owner != nil {
		c.unlist()
	} else if i := slices.Index(c.port.idle, c); i >= 0 {
		c.port.idle = slices.Delete(c.port.idle, i, i+1)
	}
	c.close()
}

func (c *podConn) close() {
	c.forget()
	c.socket.Abort()
}

func (c *podConn) forget() {
	c.timer.Stop()
	c.port.pod.w.podConns--
}
