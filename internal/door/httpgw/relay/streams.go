package relay

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/limits/connlimit"
)

// StreamMemory is what an HTTP/2 request stands for. One with a larger head counts as several.
const StreamMemory = 32 << 10

// shedPause is the time between two searches for stalled requests.
const shedPause = 50 * time.Millisecond

var (
	errStreams = &http1.Error{Status: http.StatusServiceUnavailable, Cause: "too many HTTP/2 requests are open"}
	errShed    = errors.New("the client stalled while HTTP/2 requests were near their limit")
)

// openStream counts an HTTP/2 request, and reports whether it is within the door's limit.
// Near that, the workers make room, so that slow clients keep nobody out.
func (all *Shares) openStream(weight int64, now time.Duration) bool {
	open, limit := all.streams.Add(weight), all.maxStreams
	if next := all.nextShed.Load(); open > limit/8*7 && int64(now) >= next && all.nextShed.CompareAndSwap(next, int64(now+shedPause)) {
		for _, w := range all.workers {
			w.loop.Post(w.shedStalledStreams)
		}
	}
	return open <= limit
}

func (all *Shares) closeStream(weight int64) { all.streams.Add(-weight) }

func (w *Worker) shedStalledStreams() {
	for c := range w.muxes {
		if w.shares.streams.Load() <= w.shares.maxStreams/4*3 {
			return
		} else if c.stalled == 0 {
			continue
		}
		for _, s := range slices.Clone(c.streams) {
			if s.x != nil && s.stalledSince != 0 && w.loop.Now()-max(s.stalledSince, s.lastSent) >= connlimit.StallPatience {
				s.x.fail(failure{0, errShed})
			}
		}
	}
}
