package cli

import (
	"context"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"limpet.dev/limpet/internal/limits/logqueue"
)

// flushTimeout is how long a process that is ending waits for the reader of its log.
const flushTimeout = 2 * time.Second

// stderr takes the log. Event loops write to that, so it must never wait for its reader.
var stderr = newStderr()

func newStderr() *logqueue.Queue {
	var lost atomic.Int64
	q := &logqueue.Queue{Out: os.Stderr}
	q.Dropped = func(_ int, err error) {
		if err == nil && lost.Add(1) == 1 {
			go func() {
				_ = q.Flush(context.Background())
				slog.Warn("log lines were dropped, since standard error was not read", "lines", lost.Swap(0))
			}()
		}
	}
	return q
}

func flushStderr() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	_ = stderr.Flush(ctx)
}
