package pools

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
)

const keptMoves = 200

// A Move is a session's change of pod, and when it happened.
type Move struct {
	affinity.Move
	Time time.Time
}

// A moveLog counts every move and remembers the last few.
type moveLog struct {
	log   *slog.Logger
	total *prometheus.CounterVec

	mu     sync.Mutex
	latest []Move // oldest first
}

func newMoveLog(log *slog.Logger) *moveLog {
	return &moveLog{log: log, total: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "limpet_moves_total",
		Help: "Sessions that this replica moved to another pod, by cause: gone, not-ready, unreachable, operator, replay or conflict.",
	}, []string{"pool", "cause"})}
}

func (l *moveLog) add(m affinity.Move) {
	l.total.WithLabelValues(m.Pool, string(m.Cause)).Inc()
	// A pod that goes moves thousands at once, so this is no line for the default log.
	l.log.Debug("session moved", "pool", m.Pool, "key", m.Key, "from", m.From, "to", m.To, "cause", m.Cause)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = append(l.latest[max(len(l.latest)-keptMoves+1, 0):], Move{m, time.Now()})
}

func (l *moveLog) recent() []Move {
	l.mu.Lock()
	defer l.mu.Unlock()
	moves := slices.Clone(l.latest)
	slices.Reverse(moves)
	return moves
}
