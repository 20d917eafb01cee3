package observe

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// MaxBacklog is how much may wait for a slow reader before lines are dropped.
	MaxBacklog = 4 << 20
	// gather is how long lines are collected for one write.
	gather = 20 * time.Millisecond
	// MaxLogged cuts each text that a client chose.
	MaxLogged = 1024
)

// An AccessLog writes in the background, from a goroutine that lives only while
// there is something to write. It holds at most twice MaxBacklog.
type AccessLog struct {
	out     io.Writer
	log     *slog.Logger
	dropped prometheus.Counter
	failed  sync.Once

	mu      sync.Mutex
	backlog []byte
	idle    chan struct{} // closed when the writer ends; nil while there is none
}

// NewAccessLog returns a log that counts in ms the lines that it drops, and reports its failure to log.
func NewAccessLog(out io.Writer, log *slog.Logger, ms *Meters) *AccessLog {
	return &AccessLog{out: out, log: log, dropped: ms.dropped}
}

// Write takes a copy of a line. It never waits for the reader.
func (l *AccessLog) Write(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog)+len(line) > MaxBacklog {
		l.dropped.Inc()
		return
	}
	l.backlog = append(l.backlog, line...)
	if l.idle == nil {
		l.idle = make(chan struct{})
		go l.drain()
	}
}

func (l *AccessLog) drain() {
	var batch []byte
	for {
		time.Sleep(gather)
		l.mu.Lock()
		if batch, l.backlog = l.backlog, batch[:0]; len(batch) == 0 {
			close(l.idle)
			l.idle, l.backlog = nil, nil
			l.mu.Unlock()
			return
		}
		l.mu.Unlock()
		if n, err := l.out.Write(batch); err != nil {
			l.dropped.Add(float64(bytes.Count(batch[n:], []byte{'\n'})))
			l.failed.Do(func() { l.log.Error("cannot write the access log", "err", err) })
		}
	}
}

// Flush waits until the log is written or ctx ends.
func (l *AccessLog) Flush(ctx context.Context) error {
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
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
