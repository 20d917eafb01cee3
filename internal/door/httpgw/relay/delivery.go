package relay

// What clients' connections make of the news that their output is, or is not, arriving.

import (
	"time"

	"limpet.dev/limpet/internal/limits/connlimit"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// reading reports whether a peer that took output at that time still counts as reading.
func (w *Worker) reading(sentAt time.Duration) bool {
	return w.loop.Now()-sentAt < connlimit.StallPatience
}

// receiving reports whether the peer is still reading responses that are over for Limpet.
func (w *Worker) receiving(socket *eventloop.Socket, sentAt time.Duration) bool {
	return socket.Undelivered() && w.reading(sentAt)
}

// Delivering implements [eventloop.Owner].
func (c *clientConn) Delivering() {
	switch {
	case c.x != nil:
		c.x.setTimer()
	case c.arriving:
	case c.w.receiving(c.socket, c.socket.SentAt()):
		c.Slot.Renew(c.w.loop.Now())
	}
}

// Delivering implements [eventloop.Owner].
func (c *clientMux) Delivering() {
	c.checkDelivery()
	c.setTimers()
	if len(c.streams) == 0 && c.w.receiving(c.socket, c.dataSentAt) {
		c.idleSince = c.w.loop.Now()
		c.Slot.Renew(c.idleSince)
	}
	c.settle()
}

// checkDelivery counts what the client has received for the streams whose data was on its way.
// Answers to its pings count for none, and a stream without a window waits only for its own.
func (c *clientMux) checkDelivery() {
	c.socket.CheckDelivery()
	before := c.delivered
	if c.delivered = c.socket.Delivered(); c.delivered == before {
		return
	}
	for _, s := range c.streams {
		if s.dataEnd > before {
			s.lastSent = max(s.lastSent, c.socket.SentAt())
		}
	}
	if c.dataEnd > before {
		c.dataSentAt = max(c.dataSentAt, c.socket.SentAt())
	}
}

// checkDelivery precedes a timeout, which is then not blamed on a side that is reading.
func (x *exchange) checkDelivery() {
	if s, ok := x.client.(*clientStream); ok {
		s.mux.checkDelivery()
	} else {
		x.client.wire().socket.CheckDelivery()
	}
	if x.pod != nil && x.pod.wire() != nil {
		x.pod.wire().socket.CheckDelivery()
	}
}
