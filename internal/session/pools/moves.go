package pools

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/journal"
)

const keptMoves = 200

// A Move is a session's change of pod, and when it happened.
type Move struct {
	affinity.Move
	Time time.Time
}

// A moveLog counts every move and remembers the last few.
type moveLog struct {
	log     *slog.Logger
	total   *prometheus.CounterVec
	journal *journal.Journal
}

func newMoveLog(opts Options) *moveLog {
	return &moveLog{log: opts.Log, journal: journal.New(opts.Replica), total: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "limpet_moves_total",
		Help: "Sessions that this replica moved to another pod, by cause: gone, not-ready, unreachable, operator, replay or conflict.",
	}, []string{"pool", "cause"})}
}

func (l *moveLog) add(m affinity.Move) {
	l.total.WithLabelValues(m.Pool, string(m.Cause)).Inc()
	// A pod that goes moves thousands at once, so this is no line for the default log.
	l.log.Debug("session moved", "pool", m.Pool, "key", m.Key, "from", m.From, "to", m.To, "cause", m.Cause)
	l.journal.Record(m)
}

func (l *moveLog) recent() (moves []Move) {
	for _, e := range l.journal.Query(journal.Filter{Limit: keptMoves}).Entries {
		moves = append(moves, Move{affinity.Move{Pool: e.Pool, Key: e.Key, From: e.From, To: e.To, Cause: e.Trigger}, e.Time})
	}
	return moves
}
