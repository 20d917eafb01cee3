package relay

import (
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/websocket"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// The limits of a closer's steps, from its start.
const (
	podBacklogLimit = time.Second     // a pod that does not pause is stopped at its next message
	podFrameLimit   = 3 * time.Second // or else within it
	clientLimit     = 4 * time.Second
	closeLimit      = 5 * time.Second
)

const (
	// clientSilence is how long a client that has been told may neither read nor send.
	clientSilence = 2 * time.Second
	// podSilence is how long the pod has to answer.
	podSilence = time.Second
	// readsPerTurn keeps a sender whose bytes are dropped from having the loop to itself.
	readsPerTurn = 16
)

// A closer ends a tunnel in three steps. The client gets what the pod has sent, and a Close
// frame. The pod gets what the client sends up to its answer, which is the pod's Close frame.
// The pod answers that, so when the exchange ends, the pod has read all that the client sent.
//
// Where there are no frames, the end of a direction's bytes stands for its Close frame.
type closer struct {
	x        *exchange
	cause    error
	timer    eventloop.Timer
	started  time.Duration
	down, up direction
}

// A direction is one half of a tunnel that is closing.
type direction struct {
	*flow
	from, to *framer
	endedAt  time.Duration // when the receiver was told; what follows is dropped
	// idle says that the sender has nothing more for now, and gone that it never will.
	idle, gone bool
}

func (x *exchange) closeTunnel(cause error) {
	client, pod, now := x.client.wire(), x.pod.wire(), x.w.loop.Now()
	c := &closer{
		x: x, cause: cause, started: now,
		down: direction{flow: &x.down, from: pod, to: client}, up: direction{flow: &x.up, from: client, to: pod},
	}
	x.closer = c
	x.timer.Set(0)
	c.timer.Init(x.w.loop, c.advance)
	c.advance()
}

func (c *closer) advance() {
	x, down, up := c.x, &c.down, &c.up
	if x.closer != c { // it has been cut short
		return
	}
	x.blame()
	now := x.w.loop.Now()
	var next deadline
	passed := func(since, limit time.Duration) bool {
		if now < since+limit {
			next.bound(since, limit, nil)
		}
		return now >= since+limit
	}

	late := passed(c.started, podBacklogLimit)
	if down.pass(now, late); down.endedAt == 0 && (down.mayEnd(late || down.idle) || passed(c.started, podFrameLimit)) {
		down.end(now, websocket.AppendClose(down.to.socket.Draft(), websocket.ServiceRestart, "limpet: "+c.cause.Error()))
	}
	if up.pass(now, false); up.endedAt == 0 {
		up.from.socket.CheckDelivery()
		silent := down.endedAt != 0 && up.idle && passed(max(down.endedAt, up.moved, up.from.sentAt()), clientSilence)
		if up.mayEnd(silent) || up.to.socket.Err() != nil || passed(c.started, clientLimit) {
			up.end(now, websocket.AppendMaskedClose(up.to.socket.Draft(), websocket.GoingAway))
		}
	}
	answered := down.gone || down.from.frames.Closed()
	if down.endedAt != 0 && up.endedAt != 0 && (answered || passed(max(up.endedAt, up.to.sentAt()), podSilence) || passed(c.started, closeLimit)) {
		c.finish(answered)
		return
	}
	c.timer.Set(next.at)
}

func (c *closer) finish(answered bool) {
	c.timer.Stop()
	if client := c.up.from; client.frames.Closed() || !client.socket.Undelivered() {
		client.body = http1.Body{} // no reset can lose anything, so the socket need not linger
	}
	c.x.leavePod(answered)
	c.x.end(c.cause, nil)
}

// pass moves frames up to the sender's own Close frame or, if late, to the end of a message.
func (d *direction) pass(now time.Duration, late bool) {
	frames, socket := &d.from.frames, d.from.socket
	d.idle = false
	for reads := 0; !frames.Closed(); {
		if d.endedAt == 0 && (late && !frames.Unfinished() || d.to.full()) {
			return
		}
		if input := socket.Input(); len(input) > 0 {
			n := frames.Next(input)
			if d.endedAt == 0 {
				d.to.socket.Write(input[:n])
				d.bytes, d.moved = d.bytes+int64(n), now
			}
			socket.Discard(n)
		} else if reads++; reads > readsPerTurn {
			socket.Notify()
			return
		} else if err := socket.Fill(); err != nil {
			d.idle, d.gone = true, !eventloop.IsAgain(err)
			return
		}
	}
	if d.endedAt == 0 {
		d.endedAt = now
	}
}

// mayEnd reports whether nothing is lost by ending now, if the sender has had its time.
func (d *direction) mayEnd(hadTime bool) bool {
	return d.gone || hadTime && !d.from.frames.Unfinished()
}

// end tells the receiver, with the Close frame if one can be sent here.
func (d *direction) end(now time.Duration, frame []byte) {
	if d.endedAt = now; d.from.frames.Between() && !d.done {
		d.to.socket.WriteDraft(frame)
	} else {
		d.to.socket.CloseWrite()
	}
}
