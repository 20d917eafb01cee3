package eventloop

import (
	"container/heap"
	"time"
)

// A Timer calls a function on the loop. Putting it off costs one store, which
// suits deadlines that move with every request and are seldom reached.
type Timer struct {
	loop   *Loop
	fire   func()
	due    time.Duration // zero if not set
	queued time.Duration // its place in the heap, never after due; zero if not there
	index  int
}

// Init prepares the timer, which must not be copied afterwards.
func (t *Timer) Init(l *Loop, fire func()) { t.loop, t.fire = l, fire }

// Set makes the timer fire at a time on the clock of [Now]. Zero is never.
func (t *Timer) Set(due time.Duration) {
	t.due = due
	switch {
	case due == 0:
	case t.queued == 0:
		t.queued = due
		heap.Push(&t.loop.timers, t)
	case due < t.queued:
		t.queued = due
		heap.Fix(&t.loop.timers, t.index)
	}
}

// Stop unsets the timer, and makes the loop forget it.
func (t *Timer) Stop() {
	if t.queued != 0 {
		heap.Remove(&t.loop.timers, t.index)
	}
	t.due, t.queued = 0, 0
}

func (l *Loop) fireTimers() {
	for len(l.timers) > 0 && l.timers[0].queued <= l.now {
		t := l.timers[0]
		due := t.due
		t.Stop()
		if due > l.now {
			t.Set(due)
		} else if due != 0 {
			l.call(t.fire)
		}
	}
}

type timerHeap []*Timer

func (h timerHeap) next() time.Duration {
	if len(h) == 0 {
		return 0
	}
	return h[0].queued
}

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].queued < h[j].queued }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}
