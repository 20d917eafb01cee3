// Package logqueue writes a log in the background, so that a reader that has stalled
// holds up no event loop.
package logqueue

import (
	"bytes"
	"context"
	"io"
	"sync"
	"time"
)

// MaxBacklog is how much may wait for a slow reader before lines are dropped.
const MaxBacklog = 4 << 20

// A Queue has a goroutine only while there is something to write. It holds at most twice MaxBacklog.
type Queue struct {
	Out io.Writer
	// Gather is how long lines are collected for one write.
	Gather time.Duration
	// Dropped is told of lost lines, with the error of Out if that is why. It must not block.
	Dropped func(lines int, err error)

	mu      sync.Mutex
	backlog []byte
	idle    chan struct{} // closed when the goroutine ends; nil while there is none
}

// Write takes a copy of one line. It never waits for the reader, and never fails.
func (q *Queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.backlog)+len(line) > MaxBacklog {
		q.Dropped(1, nil)
		return len(line), nil
	}
	if q.backlog = append(q.backlog, line...); q.idle == nil {
		q.idle = make(chan struct{})
		go q.drain()
	}
	return len(line), nil
}

func (q *Queue) drain() {
	var batch []byte
	for {
		time.Sleep(q.Gather)
		q.mu.Lock()
		if batch, q.backlog = q.backlog, batch[:0]; len(batch) == 0 {
			close(q.idle)
			q.idle, q.backlog = nil, nil
			q.mu.Unlock()
			return
		}
		q.mu.Unlock()
		if n, err := q.Out.Write(batch); err != nil {
			q.Dropped(bytes.Count(batch[n:], []byte{'\n'}), err)
		}
	}
}

// Flush waits until the log is written or ctx ends.
func (q *Queue) Flush(ctx context.Context) error {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
