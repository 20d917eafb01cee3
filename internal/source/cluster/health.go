package cluster

import (
	"log/slog"
	"time"
)

// health logs an outage when it starts, each minute and when it ends, however
// many watches fail however often.
type health struct {
	log     *slog.Logger
	failing map[string]bool
	since   time.Time
	logged  time.Time
}

func (h *health) note(kind string, err error) {
	if err == nil {
		if delete(h.failing, kind); len(h.failing) == 0 && !h.since.IsZero() {
			h.log.Info("following the API server again", "after", time.Since(h.since).Round(time.Millisecond))
			h.since, h.logged = time.Time{}, time.Time{}
		}
		return
	}
	if h.since.IsZero() {
		h.since, h.failing = time.Now(), map[string]bool{}
	}
	if h.failing[kind] = true; time.Since(h.logged) > time.Minute {
		h.logged = time.Now()
		h.log.Warn("cannot follow the API server; keeping the last state, and trying again", "kind", kind, "err", err)
	}
}
