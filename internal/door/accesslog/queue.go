// Package accesslog writes the log that the HTTP and stream doors share: a line of JSON
// for each request, connection or flow.
package accesslog

import (
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"limpet.dev/limpet/internal/limits/logqueue"
)

// gather is how long lines are collected for one write.
const gather = 20 * time.Millisecond

// NewQueue returns a log that never waits for out. It counts the lines that it drops, and reports out's failure to log.
func NewQueue(out io.Writer, log *slog.Logger, metrics prometheus.Registerer) *logqueue.Queue {
	dropped := promauto.With(metrics).NewCounter(prometheus.CounterOpts{
		Name: "limpet_http_access_log_dropped_total",
		Help: "Access log lines, of any door, that were dropped because the log's reader was too slow or had gone.",
	})
	var failed sync.Once
	return &logqueue.Queue{Out: out, Gather: gather, Dropped: func(lines int, err error) {
		if dropped.Add(float64(lines)); err != nil {
			failed.Do(func() { log.Error("cannot write the access log", "err", err) })
		}
	}}
}
