package stream

import (
	"time"

	"limpet.dev/limpet/internal/limits/grace"
	"limpet.dev/limpet/internal/netio/eventloop"
)

const (
	// quietFor is the pause in a connection that is taken to lie between two messages.
	quietFor = 100 * time.Millisecond
	// quietWait is how long a connection that is due to end may go on without such a pause.
	quietWait = 2 * time.Second
)

// EndLongConnections has each connection and flow end at its own moment of the window,
// and makes the [Door.Shutdown] that follows wait for flows too. It does not block.
func (d *Door) EndLongConnections(window grace.Window) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waitsForFlows.Store(true)
	for _, w := range d.workers {
		w.Post(func() { w.stopWindow = &window })
		w.postEach((*call).planStop)
	}
	for _, p := range d.ports {
		for _, t := range p.tables {
			t.worker.Post(func() {
				for _, f := range t.flows {
					f.setExpiry()
				}
			})
		}
	}
}

// pickStop returns a moment of the worker's window, on its clock.
func (w *worker) pickStop() time.Duration {
	return w.Now() + max(time.Until(w.stopWindow.Pick()), 0)
}

// endsFlows reports whether the window has begun. A flow that opened then would only
// bring back a client that has just been sent away.
func (w *worker) endsFlows() bool {
	return w.stopWindow != nil && !time.Now().Before(w.stopWindow.From)
}

// planStop does nothing to a call that has no pod yet, since its start calls it again.
func (c *call) planStop() {
	if c.worker.stopWindow == nil || c.hold == nil {
		return
	}
	due, written := c.worker.pickStop(), int64(-1)
	c.timer.Init(c.worker.Loop, func() {
		// A connection that is cut within a transfer must not seem to have reached its end.
		before := written
		switch written = c.client.Written() + c.pod.Written(); {
		case written == before && delivered(c.client) && delivered(c.pod):
			c.end((*eventloop.Socket).Abort)
		case c.worker.Now() >= due+quietWait:
			c.abort()
		default:
			c.timer.Set(c.worker.Now() + quietFor)
		}
	})
	c.timer.Set(due)
}

func delivered(s *eventloop.Socket) bool {
	s.CheckDelivery()
	return s.Flush() && (s.Err() != nil || !s.Undelivered())
}
