package relay

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/websocket"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// maxOpening is how much of a client's frames may pass before it has named its session. They
// wait in its socket's input, which counts towards the loop's buffers, and are read anew when more come.
const maxOpening = 16 << 10

var (
	errLongOpening    = &websocket.Error{Code: websocket.TooBig, Cause: "the first 16 KiB of the WebSocket do not name a session"}
	errPressedOpening = &websocket.Error{Code: websocket.TryAgainLater, Cause: "too many large first messages are arriving slowly"}
	noFirstMessage    = &failure{http.StatusRequestTimeout, errors.New("the WebSocket's first message did not arrive in time")}
)

// An acceptedClient is a client whose WebSocket Limpet has accepted in the pod's place, since
// the key is in its first message. It has had its 101, so any other response becomes a Close
// frame. At the pod's 101 it is an ordinary client again, whose frames are all still unread.
type acceptedClient struct {
	*clientConn
	subprotocol []byte
	fault       *websocket.Error // of its frames
}

// accept sends the 101 that the rules have made.
func (x *exchange) accept() {
	c := x.client.(*clientConn) // only HTTP/1.1 has upgrades
	c.respond(&http1.Response{Status: http.StatusSwitchingProtocols, Header: x.rules.Header, ContentLength: -1, Upgrade: x.req.Upgrade})
	x.client = &acceptedClient{clientConn: c, subprotocol: websocket.Subprotocol(x.rules.Header)}
	x.unnamed, x.up.moved = true, x.w.loop.Now()
	x.advance()
}

// awaitFirstMessage goes on with the rules once they have their key. Like upload, it
// reports false if it has taken the exchange elsewhere.
func (x *exchange) awaitFirstMessage() bool {
	c := x.client.(*acceptedClient)
	err := c.readKey()
	if eventloop.IsAgain(err) {
		return true
	}
	x.unnamed = false
	switch {
	case err == nil:
		x.follow(x.rules.Named())
	case errors.As(err, &c.fault):
		x.fail(failure{http.StatusBadRequest, err})
	case errors.Is(err, websocket.ErrClosed):
		c.sendClose(websocket.NormalClosure, "")
		x.fail(failure{0, err})
	default:
		x.fail(failure{0, errClientLeft})
	}
	return false
}

// readKey reads once in a turn, so that a flood of pings cannot keep the loop to itself.
func (c *acceptedClient) readKey() error {
	for filled := false; ; filled = true {
		if c.answerPings(); c.socket.Full() {
			return eventloop.ErrAgain
		}
		input := c.socket.Input()
		data, first, why := websocket.AppendMessages(c.socket.Draft(), input[:min(len(input), maxOpening)])
		switch err := c.x.rules.ReadMessages(data, first); {
		case !errors.Is(err, websocket.ErrShort):
			return err
		case !errors.Is(why, websocket.ErrShort):
			return why
		case len(input) >= maxOpening:
			return errLongOpening
		case len(input) > pressedHead && c.w.loop.Pressed():
			return errPressedOpening
		case filled:
			if !c.socket.Drained() {
				c.socket.Notify()
			}
			return eventloop.ErrAgain
		}
		if err := c.socket.Fill(); err != nil {
			return err
		}
	}
}

// answerPings takes those that precede the first message. The pod answers all later ones.
func (c *acceptedClient) answerPings() {
	for {
		pong, size := websocket.AnswerPing(c.socket.Draft(), c.socket.Input())
		if size == 0 {
			return
		}
		c.socket.WriteDraft(pong)
		c.socket.Discard(size)
	}
}

// passes reports whether the pod's response completes the WebSocket. If not, the exchange has ended.
func (c *acceptedClient) passes(resp *http1.Response) bool {
	x := c.x
	if resp.Status != http.StatusSwitchingProtocols {
		err := fmt.Errorf("the pod answered the WebSocket's handshake with %d", resp.Status)
		c.sendClose(closeCodeOf(resp.Status), "limpet: "+err.Error())
		x.status = resp.Status
		x.fail(failure{0, err})
		return false
	}
	if c.fault = websocket.CheckAgreement(resp.Header, c.subprotocol); c.fault != nil {
		x.fail(failure{http.StatusBadGateway, c.fault})
		return false
	}
	return true
}

// respond is given a head of the pod's that has passed, or Limpet's own refusal.
func (c *acceptedClient) respond(resp *http1.Response) {
	switch {
	case resp.Interim():
	case resp.Status == http.StatusSwitchingProtocols:
		c.x.client = c.clientConn
	case c.fault != nil:
		c.sendClose(c.fault.Code, "limpet: "+c.fault.Cause)
	default:
		c.sendClose(closeCodeOf(resp.Status), string(bytes.TrimSpace(c.x.rules.Body)))
	}
}

// write drops the body of a refusal.
func (c *acceptedClient) write([]byte) {}

func (c *acceptedClient) sendClose(code websocket.Code, reason string) {
	c.socket.WriteDraft(websocket.AppendClose(c.socket.Draft(), code, reason))
	c.body = http1.UntilClose() // no request follows, and the socket lingers for the client's answer
}

// closeCodeOf tells a client whether to come back, and whose fault it was.
func closeCodeOf(status int) websocket.Code {
	switch {
	case status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests:
		return websocket.TryAgainLater
	case status/100 == 4:
		return websocket.PolicyViolation
	}
	return websocket.BadGateway
}
