package stream

import (
	"context"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/affinity"
)

// A binding ties a connection or a flow to its session and its pod.
type binding struct {
	hold    *affinity.Hold
	unwatch func() bool
	drain   atomic.Pointer[time.Timer]
}

// released stands in a binding's drain once no timer may start.
var released = new(time.Timer)

// bind has cut called when the session moves, or grace after the member ends. It
// may be called from any goroutine, more than once, and after release.
func (t *binding) bind(pool *affinity.Pool, r affinity.Request, m *affinity.Member, grace time.Duration, cut func()) {
	t.hold = pool.Hold(r, m, cut)
	t.unwatch = context.AfterFunc(m.Context(), func() {
		if timer := time.AfterFunc(grace, cut); !t.drain.CompareAndSwap(nil, timer) {
			timer.Stop()
		}
	})
}

// release does nothing to a binding that was never bound.
func (t *binding) release() {
	if t.hold == nil {
		return
	}
	t.hold.Release()
	t.unwatch()
	if timer := t.drain.Swap(released); timer != nil {
		timer.Stop()
	}
}
