package observe

import (
	"io"
	"log/slog"
	"sync"
	"time"

	"limpet.dev/limpet/internal/limits/logqueue"
)

const (
	// gather is how long lines are collected for one write.
	gather = 20 * time.Millisecond
	// MaxLogged cuts each text that a client chose.
	MaxLogged = 1024
)

// An AccessLog never waits for its reader.
type AccessLog = logqueue.Queue

// NewAccessLog returns a log that counts in ms the lines that it drops, and reports its failure to log.
func NewAccessLog(out io.Writer, log *slog.Logger, ms *Meters) *AccessLog {
	var failed sync.Once
	return &AccessLog{Out: out, Gather: gather, Dropped: func(lines int, err error) {
		if ms.dropped.Add(float64(lines)); err != nil {
			failed.Do(func() { log.Error("cannot write the access log", "err", err) })
		}
	}}
}
