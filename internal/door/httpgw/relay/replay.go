package relay

import (
	"context"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// A copy of so much of a request's body is kept for a replay.
const (
	maxCopy        = 1 << 20
	pressedMaxCopy = 4 << 10
	// copyPiece is how much of a copy is sent at once.
	copyPiece = 64 << 10
)

// A bodyCopy is the end that a request's body comes from while its pod may ask for a
// replay. It passes the body on as it arrives, and after a replay gives it again.
type bodyCopy struct {
	end     // that the body really comes from
	loop    *eventloop.Loop
	mem     eventloop.Buffer // counts towards the loop's budget
	given   int              // of mem, by the last read
	copying bool
}

// copyBody starts a copy, unless there is no need or it could not be whole.
func (x *exchange) copyBody() {
	if x.req.ContentLength <= maxCopy && x.copy == nil && x.rules.MayReplay() {
		x.copy = &bodyCopy{end: x.requestBody(), loop: x.w.loop, copying: true}
	}
}

func (c *bodyCopy) read() ([]byte, error) {
	if !c.copying {
		c.mem.Drop(c.loop, c.given)
		if c.given = min(c.mem.Len(), copyPiece); c.given > 0 {
			return c.mem.Bytes()[:c.given], nil
		}
	}
	data, err := c.end.read()
	if size := c.mem.Len() + len(data); size > maxCopy || size > pressedMaxCopy && c.loop.Pressed() {
		c.drop()
	}
	if c.copying {
		c.mem.Add(c.loop, data)
	}
	return data, err
}

func (c *bodyCopy) ended() bool {
	return (c.copying || c.mem.Len() == c.given) && c.end.ended()
}

func (c *bodyCopy) wire() *framer { return nil }

// drop gives up a copy that is being made.
func (c *bodyCopy) drop() {
	if c.copying {
		c.copying = false
		c.mem.Free(c.loop)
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
		hasBody := x.up.bytes == 0 || x.copy != nil && x.copy.copying
		if x.leavePod(false); hasBody && x.req.ContentLength != 0 {
			x.up = flow{moved: x.w.loop.Now()}
		}
		if x.copy != nil {
			x.copy.copying = false
		}
		x.decide(func(ctx context.Context) rules.Step { return x.rules.Replay(ctx, hasBody) })
	}
	return step == rules.Forward
}
