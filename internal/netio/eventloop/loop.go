// Package eventloop serves many sockets from one goroutine, for the HTTP and stream
// doors. It reads a socket only when the kernel says that there is input, gathers
// each turn's writes, and holds no buffer for a socket that is idle.
//
// On Linux it uses epoll. Elsewhere, and for connections that are not TCP sockets,
// goroutines do the I/O behind the same types.
//
// Unless a method says otherwise, call it on the loop's goroutine and never block there.
package eventloop

import (
	"runtime"
	"sync"
	"time"

	"limpet.dev/limpet/internal/limits/panics"
)

var epoch = time.Now()

// Now returns the time on the monotonic clock that timers use. It is never zero.
// Any goroutine may call it.
func Now() time.Duration { return time.Since(epoch) + 1 }

// A poller waits for sockets, and marks those with news.
type poller interface {
	// poll does not wait.
	poll()
	// arm sets when the next wait ends at the latest; zero is never. A later interrupt ends it at once.
	arm(now, deadline time.Duration)
	// wait may put off its end by a moment if mayNap, to gather more events.
	wait(mayNap bool)
	interrupt()
	// dispatch serves the listeners and UDP sockets that have news.
	dispatch(*Loop)
	// sendAll may send some of the sockets' output, if it can do so more cheaply than they.
	sendAll([]*Socket)
	// close aborts the sockets that it still watches.
	close()
	path() string
}

// A Loop is one goroutine with its sockets and timers.
type Loop struct {
	poller  poller
	now     time.Duration
	timers  timerHeap
	buffers buffers
	ready   queue[*Socket]       // their handlers are due
	dirty   queue[*Socket]       // they have output to flush
	sockets map[*Socket]struct{} // those whose I/O goroutines do; the poller has the others
	owner   Owner                // of what it is doing
	place   panics.Place

	// Every read goes to input, and the borrower's unread rest is moved out only
	// when another socket reads. Most input is used up by then.
	input    []byte
	borrower *Socket
	retired  Buffer
	draft    []byte

	mu       sync.Mutex
	posted   queue[func()]
	asleep   bool
	stopping bool
	done     chan struct{}
}

// Options are a loop's fixed settings.
type Options struct {
	// Buffers is the bytes of buffers beyond which its sockets move data in smaller pieces.
	Buffers int
	// Loops is how many loops the door has. They share its kernel pipes.
	Loops int
	// Place is where panics are counted.
	Place panics.Place
	// Portable has goroutines do the I/O, as on systems without epoll.
	Portable bool
}

// Start starts a loop.
func Start(opts Options) *Loop {
	l := &Loop{
		now: Now(), buffers: buffers{budget: opts.Buffers}, place: opts.Place,
		sockets: map[*Socket]struct{}{}, input: make([]byte, readSize), done: make(chan struct{}),
	}
	if !opts.Portable {
		l.poller = newPoller(opts)
	}
	if l.poller == nil {
		l.poller = newSleeper()
	}
	go l.run()
	return l
}

// Now returns the time at the start of this turn.
func (l *Loop) Now() time.Duration { return l.now }

// Path names how the loop does its I/O: aio (epoll with batches), epoll or goroutines. Any goroutine may call it.
func (l *Loop) Path() string { return l.poller.path() }

// Pressed reports whether the loop's sockets hold more than their budget of buffers.
func (l *Loop) Pressed() bool { return l.buffers.pressed() }

// Post has the loop call f, and reports false if it has stopped. Any goroutine may call it.
func (l *Loop) Post(f func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopping {
		return false
	}
	l.posted.push(f)
	l.wake()
	return true
}

// Do is Post, and waits for f. Call it from another goroutine.
func (l *Loop) Do(f func()) bool {
	done := make(chan struct{})
	posted := l.Post(func() { defer close(done); f() })
	if posted {
		<-done
	}
	return posted
}

// Stop runs what has been posted, closes the sockets that are left and waits for
// the loop to end. Call it from another goroutine.
func (l *Loop) Stop() {
	l.mu.Lock()
	l.stopping = true
	l.wake()
	l.mu.Unlock()
	<-l.done
}

func (l *Loop) wake() {
	if l.asleep {
		l.asleep = false
		l.poller.interrupt()
	}
}

func (l *Loop) run() {
	defer close(l.done)
	defer l.poller.close()
	for {
		posted, stopping := l.await()
		l.now = Now()
		for _, f := range posted {
			l.call(f)
		}
		l.poller.dispatch(l)
		for _, s := range l.ready.take() {
			s.call((*Socket).dispatch)
		}
		l.fireTimers() // after the input, so that a pause of this process times nobody out
		dirty := l.dirty.take()
		for _, s := range dirty {
			if s.plain.Len() > 0 {
				s.call((*Socket).seal)
			}
		}
		l.poller.sendAll(dirty)
		for _, s := range dirty {
			s.call((*Socket).endTurn)
		}
		if stopping {
			for s := range l.sockets {
				s.Abort()
			}
			return
		}
	}
}

// await polls the sockets, and sleeps if there is nothing else to do.
func (l *Loop) await() (posted []func(), stopping bool) {
	l.mu.Lock()
	sleep := l.ready.empty() && l.dirty.empty() && l.posted.empty() && !l.stopping
	if l.asleep = sleep; sleep {
		l.poller.arm(l.now, l.timers.next())
	}
	l.mu.Unlock()
	if sleep {
		l.poller.wait(len(l.posted.batch) == 0) // posts mean that goroutines want the processor
	} else {
		l.poller.poll()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.asleep = false; sleep && !l.posted.empty() {
		// The runtime runs a loop right after the goroutine that woke it. Others that are
		// ready, as after one answer from the pin store, then would each get a turn alone.
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	return l.posted.take(), l.stopping
}

// A queue is filled while its last batch is worked on.
type queue[T any] struct{ items, batch []T }

func (q *queue[T]) push(item T) { q.items = append(q.items, item) }

func (q *queue[T]) empty() bool { return len(q.items) == 0 }

// take returns the items, which are valid until the next call.
func (q *queue[T]) take() []T {
	clear(q.batch)
	q.items, q.batch = q.batch[:0], q.items
	return q.batch
}

// A sleeper is the poller of a loop whose I/O is all done by goroutines.
type sleeper struct {
	timer *time.Timer
	woken chan struct{}
}

func newSleeper() *sleeper { return &sleeper{time.NewTimer(0), make(chan struct{}, 1)} }

func (s *sleeper) path() string { return "goroutines" }

func (s *sleeper) poll() { runtime.Gosched() }

func (s *sleeper) sendAll([]*Socket) {}

func (s *sleeper) dispatch(*Loop) {}

func (s *sleeper) arm(_, deadline time.Duration) {
	if s.timer.Stop(); deadline != 0 {
		s.timer.Reset(deadline - Now())
	}
}

func (s *sleeper) wait(bool) {
	select {
	case <-s.timer.C:
	case <-s.woken:
	}
}

func (s *sleeper) interrupt() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *sleeper) close() { s.timer.Stop() }
