package relay

import (
	"context"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// A copy of so much of a request's body is kept for a replay, a retry or a mirror.
const (
	maxCopy        = 1 << 20
	pressedMaxCopy = 4 << 10
	// copyPiece is how much of a copy is sent at once.
	copyPiece = 64 << 10
)

// A bodyCopy is the end that a request's body comes from while a replay, a retry or a mirror
// may need it. It passes the body on as it arrives, and after a rewind gives it again.
type bodyCopy struct {
	end   // that the body really comes from
	loop  *eventloop.Loop
	mem   eventloop.Buffer // counts towards the loop's budget
	given int              // of mem, to the present pod
	whole bool             // mem has all that has arrived
}

// copyBody starts a copy, unless there is no need or it could not be whole.
func (x *exchange) copyBody() {
	if x.req.ContentLength <= maxCopy && x.copy == nil && (x.rules.MayReplay() || x.rules.MayRetry() || x.rules.Mirrors()) {
		x.copy, x.mirrors = &bodyCopy{end: x.requestBody(), loop: x.w.loop, whole: true}, x.rules.Mirrors()
	}
}

func (c *bodyCopy) read() ([]byte, error) {
	if rest := c.mem.Bytes()[c.given:]; len(rest) > 0 {
		rest = rest[:min(len(rest), copyPiece)]
		c.given += len(rest)
		return rest, nil
	}
	data, err := c.end.read()
	if size := c.mem.Len() + len(data); !c.whole || size > maxCopy || size > pressedMaxCopy && c.loop.Pressed() {
		c.drop()
	} else {
		c.mem.Add(c.loop, data)
		c.given = size
	}
	return data, err
}

func (c *bodyCopy) ended() bool { return c.mem.Len() == c.given && c.end.ended() }

func (c *bodyCopy) wire() *framer { return nil }

// drop gives up the copy, but for what the present pod has yet to get.
func (c *bodyCopy) drop() {
	if c.whole = false; c.given == c.mem.Len() {
		c.given = 0
		c.mem.Free(c.loop)
	}
}

// hasBody reports whether the request can be sent again from its start.
func (x *exchange) hasBody() bool { return x.up.bytes == 0 || x.copy != nil && x.copy.whole }

// rewind leaves the pod, and readies the body for the next.
func (x *exchange) rewind() {
	if x.leavePod(false); x.req.ContentLength != 0 {
		x.up = flow{moved: x.w.loop.Now()}
	}
	if x.copy != nil {
		x.copy.given = 0
	}
}

// retry sends the request again if its rule asks for that, and reports whether it does.
func (x *exchange) retry(outcome rules.Outcome) bool {
	if !x.rules.MayRetry() || !x.hasBody() || !x.rules.Retries(outcome, x.req.Idempotent()) {
		return false
	}
	x.repeated = x.repeated || outcome == rules.Broken
	x.rewind()
	x.decide(x.rules.Retry)
	return true
}

// mirror follows the end of a body that mirrors wait for.
func (x *exchange) mirror() {
	if x.mirrors = false; x.copy.whole {
		x.rules.Mirror(x.copy.mem.Bytes())
	}
	if x.status != 0 {
		x.copy.drop()
	}
}

// obey acts on the fields that a pod's response has for Limpet. Like upload, it reports
// false if it has taken the exchange elsewhere.
func (x *exchange) obey(fields message.Header) bool {
	step := x.rules.Obey(fields)
	switch step {
	case rules.Reply:
		x.reply(nil)
	case rules.Replay:
		hasBody := x.hasBody()
		if x.leavePod(false); hasBody {
			x.rewind()
		}
		x.decide(func(ctx context.Context) rules.Step { return x.rules.Replay(ctx, hasBody) })
	}
	return step == rules.Forward
}
