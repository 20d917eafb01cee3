// Package grace says when a replica that is stopping ends its long connections. They
// last as long as they can, and then end one by one, so that their clients do not
// all come back at the same moment.
package grace

import (
	"math/rand/v2"
	"time"
)

const (
	// maxSpread is the longest time over which connections end.
	maxSpread = time.Minute
	// maxMargin is left after the last of them, for its closing handshake.
	maxMargin = 5 * time.Second
)

// A Window is the time within which long connections end. The zero Window is now.
type Window struct{ From, To time.Time }

// Plan returns the window for a grace period that starts now. It takes a quarter of the
// period, and leaves a tenth after it.
func Plan(now time.Time, period time.Duration) Window {
	to := now.Add(period - min(period/10, maxMargin))
	return Window{From: to.Add(-min(period/4, maxSpread)), To: to}
}

// Pick returns a random moment of the window. One in the past means now.
func (w Window) Pick() time.Time { return w.From.Add(rand.N(w.To.Sub(w.From) + 1)) }
