package pools

import (
	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/journal"
)

func newMovesTotal() *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "limpet_moves_total",
		Help: "Sessions that this replica moved to another pod, by cause: gone, not-ready, unreachable, hold-cap, operator, replay, claim or conflict.",
	}, []string{"pool", "cause"})
}

func (r *Registry) newJournal() *journal.Journal {
	opts, tell := r.opts.Journal, r.opts.Journal.OnLoss
	if store, ok := r.opts.Store.(interface{ Journal() journal.Store }); ok {
		opts.Store = store.Journal()
	}
	opts.Log = r.opts.Log
	opts.Member = func(name string, id affinity.PodID) *affinity.Member {
		if pool := r.Find(name); pool != nil {
			return pool.Member(id)
		}
		return nil
	}
	opts.OnLoss = func(l journal.Loss) {
		r.opts.Log.Info("a pod with sessions stopped serving", "pool", l.Pool, "pod", l.Pod, "sessions", l.Sessions, "cause", l.Cause, "detail", l.Detail)
		if tell != nil {
			tell(l)
		}
	}
	return journal.New(opts)
}

// Journal returns the journal of the pools' moves.
func (r *Registry) Journal() *journal.Journal { return r.journal }

func (r *Registry) moved(m affinity.Move) {
	if m.Cause != affinity.CauseExpired && m.Cause != affinity.CauseDropped { // no live session has moved
		r.moves.WithLabelValues(m.Pool, string(m.Cause)).Inc()
	}
	// A pod that goes moves thousands at once, so this is no line for the default log.
	r.opts.Log.Debug("session moved", "pool", m.Pool, "key", m.Key, "from", m.From, "to", m.To, "cause", m.Cause)
	r.journal.Record(m)
}

// Update is [affinity.Pool.UpdateAt], and tells the journal of the pods that stop serving a pool in use.
func (r *Registry) Update(name string, version uint64, pods []affinity.Pod) {
	pool := r.Pool(name)
	r.mu.RLock()
	inUse := r.inUse(pool)
	r.mu.RUnlock()
	after := r.journal.Before(pool, inUse)
	pool.UpdateAt(version, pods)
	after()
}
