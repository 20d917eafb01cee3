package http2

import frames "golang.org/x/net/http2"

const (
	firstWindow = 1<<16 - 1
	maxWindow   = 1<<31 - 1
)

// An inflow is a window that the peer sends within.
type inflow struct {
	size int
	open int // what the peer may send now
	owed int // used up here, and not yet given back
}

func newInflow(size int) inflow { return inflow{size: size, open: size} }

func (w *inflow) take(n int) bool {
	w.open -= n
	return w.open >= 0
}

// give returns what to give back now. Small amounts wait, unless the peer is short of room.
func (w *inflow) give(n int) int {
	if w.owed += n; w.owed < w.size/8 && w.owed < w.open {
		return 0
	}
	n, w.owed = w.owed, 0
	w.open += n
	return n
}

func (c *Conn) give(n int) { c.writeWindowUpdate(0, c.in.give(n)) }

// Consume lets the peer send n more bytes, in the place of n that the owner is done with.
func (s *Stream) Consume(n int) {
	s.unread -= n
	s.conn.give(n)
	if !s.ended && s.err == nil {
		s.conn.writeWindowUpdate(s.id, s.in.give(n))
	}
}

// takeWindowUpdate calls no owner: those that wait look at [Stream.Windows] after each read.
func (c *Conn) takeWindowUpdate(f *frames.WindowUpdateFrame) error {
	if f.StreamID == 0 {
		if c.out += int64(f.Increment); c.out > maxWindow {
			return errFlowControl
		}
	} else if s := c.streams[f.StreamID]; s != nil {
		if s.out += int64(f.Increment); s.out > maxWindow {
			s.fault(frames.ErrCodeFlowControl)
		}
	}
	return nil
}

// Windows returns how much data the peer takes now, on this stream and on all together.
func (s *Stream) Windows() (own, shared int64) { return s.out, s.conn.out }
