package relay

import (
	"bytes"
	"errors"
	"net/http"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/http2"
	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/netio/eventloop"
)

const (
	// pressedHead is the largest incomplete head that is kept while memory is short.
	pressedHead = 8 << 10
	// closingIdle is the idle timeout once the listener closes. A busy client sends its next
	// request within it, and is told in the response; closing at once would lose that request.
	closingIdle = 250 * time.Millisecond
)

var (
	errPressed  = &http1.Error{Status: http.StatusServiceUnavailable, Cause: "too many large heads are arriving slowly"}
	errSlowHead = &http1.Error{Status: http.StatusRequestTimeout, Cause: "the request's head did not arrive in time"}
	errEvicted  = errors.New("the gateway closed the connection, to shut down or to make room")
)

// A clientConn is an HTTP/1 connection from a client. It serves one request at a time.
type clientConn struct {
	framer
	Client
	w     *Worker
	x     *exchange // nil between requests
	timer eventloop.Timer

	idleSince time.Duration
	arriving  bool // the timer is for a head, not for idleness
	skipped   bool // the empty line that may precede a request
	last      bool // no request follows the current one
	closed    bool
	first     bool // it has no TLS, and has yet to send a whole head
}

func (c *clientConn) start(socket *eventloop.Socket, accepted time.Duration) {
	c.socket, c.arriving, c.first = socket, true, !c.Conn.TLS
	c.w.own(&c.Client, c, socket)
	c.timer.Init(c.w.loop, c.expire)
	c.timer.Set(accepted + c.w.limits.Head)
	socket.Handle(c.ready)
	c.w.hearEvictions(&c.Client)
}

// switchToHTTP2 is for a client whose first head is the start of that protocol's preface.
func (c *clientConn) switchToHTTP2() {
	if !c.w.admitHTTP2(c.Slot) {
		c.reset()
		return
	}
	c.timer.Stop()
	c.owner = c.w.newClientMux(c.Client, c.socket, c.w.loop.Now())
	c.socket.Notify()
}

func (c *clientConn) ready() {
	switch {
	case c.x != nil:
		c.x.advance()
	case c.socket.Err() != nil:
		c.close(false)
	case !c.socket.Full():
		c.next()
	}
}

// next starts the next request, if its head has come.
func (c *clientConn) next() {
	head, err := c.head((*eventloop.Socket).Fill)
	if input := c.socket.Input(); !c.skipped && bytes.HasPrefix(input, []byte("\r\n")) {
		c.socket.Discard(2)
		c.skipped, c.seen = true, 0
		head, err = c.head((*eventloop.Socket).Fill)
	}
	if c.first && string(head) == http2.PrefaceHead && !c.skipped {
		c.switchToHTTP2()
		return
	}
	if err == nil {
		c.serve(head, nil)
		return
	}
	input := c.socket.Input()
	if c.first && len(input) > 0 {
		c.socket.AckNow()
	}
	switch {
	case errors.Is(err, http1.ErrHeadTooLarge):
		c.serve(nil, err)
	case !eventloop.IsAgain(err):
		c.close(false)
	case string(input) != "\r" && http1.CheckStart(input) != nil:
		c.serve(nil, http1.CheckStart(input))
	case len(input) > pressedHead && c.w.loop.Pressed():
		c.serve(nil, errPressed)
	case len(input) > 0 && !c.arriving:
		c.arriving = true
		c.timer.Set(c.w.loop.Now() + c.w.limits.Head)
		c.Slot.Enter(connlimit.Arriving, c.w.loop.Now())
	}
}

// serve starts an exchange, which refuses the request if err is set.
func (c *clientConn) serve(head []byte, err error) {
	x := c.w.newExchange(c, &c.Client)
	c.x, c.arriving, c.skipped, c.out = x, false, false, asIs
	c.timer.Set(0)
	c.Slot.Enter(connlimit.Busy, 0)
	if x.req.Method = nil; err == nil {
		x.head = append(x.head[:0], head...)
		c.socket.Discard(len(head))
		err = x.req.Parse(x.head)
	}
	if c.body = http1.Sized(x.req.ContentLength); err == nil && x.req.ContentLength < 0 {
		c.body = http1.Chunked()
		_ = c.socket.Fill() // what else has come; a failure is told again
		_, err = c.body.Check(c.socket.Input())
	}
	if err != nil {
		c.body = http1.UntilClose() // nothing after it can be trusted
	}
	if c.first && !c.body.Ended() {
		c.socket.AckNow()
	}
	c.first = false
	x.begin(err)
}

func (c *clientConn) respond(resp *http1.Response) {
	http10 := c.x.req.Proto == http1.HTTP10
	if resp.Interim() && http10 {
		return
	}
	if !resp.Interim() {
		unsized := resp.ContentLength < 0 && resp.HasBody(&c.x.req)
		if unsized && http10 {
			c.out = untilClose
		} else if unsized {
			c.out = inChunks
		}
		c.last = resp.Close || c.out == untilClose || c.Slot.Closing()
		resp.Chunked, resp.Close, resp.KeepAlive = c.out == inChunks, c.last, http10
	}
	c.socket.WriteDraft(resp.Append(c.socket.Draft()))
}

func (c *clientConn) gone() (bool, error) { return c.socket.HungUp(), c.socket.Err() }

func (c *clientConn) stall(stalled bool, since time.Duration) {
	if stalled {
		c.Slot.Enter(connlimit.Stalled, since)
	} else {
		c.Slot.Enter(connlimit.Busy, 0)
	}
}

func (c *clientConn) release(err error) {
	c.x = nil
	switch {
	case c.closed: // it has been abandoned
	case c.socket.Err() != nil, errors.Is(err, clientBlocked.err), err != nil && c.out == untilClose:
		c.reset() // where the end of the connection would pass for that of the body
	case err != nil:
		c.close(true)
	case c.last || c.out == untilClose || !c.body.Ended():
		c.close(!c.body.Ended() || !c.socket.Quiet())
	default:
		c.idleSince = c.w.loop.Now()
		c.Slot.Enter(connlimit.Idle, c.idleSince)
		c.awaitRequest()
		if !c.socket.Quiet() {
			c.socket.Notify()
		}
	}
}

func (c *clientConn) awaitRequest() {
	if c.Slot.Closing() {
		c.timer.Set(c.idleSince + closingIdle)
	} else {
		c.timer.Set(c.idleSince + c.w.limits.Idle)
	}
}

func (c *clientConn) expire() {
	c.w.loop.WorkFor(c)
	if c.arriving && len(c.socket.Input()) > 0 && c.socket.Flushed() {
		c.serve(nil, errSlowHead)
	} else {
		c.close(false)
	}
}

func (c *clientConn) evict(force bool) {
	switch {
	case force && c.x != nil:
		c.socket.Reset()
		c.x.fail(failure{0, errEvicted})
	case force:
		c.socket.Abort()
		c.reset()
	case c.x != nil:
		c.x.setTimer() // the door may be stopping
	case c.closed:
	case c.arriving:
		c.close(false)
	default:
		c.awaitRequest()
	}
}

func (c *clientConn) close(linger bool) {
	c.closed = true
	c.closeLogins()
	c.timer.Stop()
	c.Slot.Enter(connlimit.Leaving, c.w.loop.Now())
	c.socket.Close(linger, c.Slot.Leave)
}

func (c *clientConn) reset() {
	c.closed = true
	c.closeLogins()
	c.timer.Stop()
	c.socket.Reset()
	c.Slot.Leave()
}
