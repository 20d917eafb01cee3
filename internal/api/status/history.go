package status

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"limpet.dev/limpet/internal/session/journal"
)

// Columns is the width of every picture.
const Columns = 120

// maxMoves bounds the moves that one picture counts. They are the newest.
const maxMoves = 100_000

// A Span asks for the history of some pods of a Service.
type Span struct {
	Service string   `json:"-"`
	Pods    []string `json:"-"`
	// End is in Unix time, and Step is the seconds in a column.
	End  int64 `json:"end"`
	Step int   `json:"step"`
}

// spanUntil ends on a multiple of its step, so that a column keeps its seconds as the picture moves on.
func spanUntil(now time.Time, seconds int) Span {
	step := min(max(seconds, Columns), int(keepFor.Seconds())) / Columns
	return Span{End: (now.Unix()/int64(step) + 1) * int64(step), Step: step}
}

func (s Span) start() int64 { return s.End - int64(Columns*s.Step) }

// Values returns the span as a URL's query.
func (s Span) Values() url.Values {
	return url.Values{"service": {s.Service}, "pod": s.Pods, "end": {strconv.FormatInt(s.End, 10)}, "step": {strconv.Itoa(s.Step)}}
}

// ParseSpan reads what [Span.Values] writes.
func ParseSpan(v url.Values) (Span, error) {
	end, endErr := strconv.ParseUint(v.Get("end"), 10, 32)
	step, stepErr := strconv.ParseUint(v.Get("step"), 10, 16)
	if endErr != nil || stepErr != nil || step == 0 || len(v["pod"]) > MaxRows {
		return Span{}, fmt.Errorf("give end as a Unix time, step as 1 to 65535 seconds, and pod at most %d times", MaxRows)
	}
	return Span{v.Get("service"), v["pod"], int64(end), int(step)}, nil
}

// History is the answer to a [Span].
type History struct {
	Span
	// Since is when the record of sessions begins. That of moves is the journal, and may be longer.
	Since time.Time `json:"since"`
	// All is the whole Service, and Lanes has the span's pods by name.
	All   Lane             `json:"all"`
	Lanes map[string]*Lane `json:"lanes"`
	// Shared is set if the moves are those of all replicas.
	Shared bool `json:"shared"`
}

// A Lane has, for each column, the sessions, the condition, and the moves that left and arrived.
type Lane struct {
	Sessions   [Columns]int       `json:"sessions"`
	Conditions [Columns]Condition `json:"conditions"`
	Left       [Columns]int       `json:"left"`
	Arrived    [Columns]int       `json:"arrived"`
}

func newHistory(s Span) History {
	h := History{Span: s, Lanes: map[string]*Lane{}}
	for _, pod := range s.Pods {
		h.Lanes[pod] = &Lane{}
	}
	return h
}

// History returns what this replica has recorded.
func (r *Recorder) History(s Span) History {
	h := newHistory(s)
	h.Since = r.started
	h.countMoves(r.pools.Journal().Query(journal.Filter{Pool: s.Service, Since: time.Unix(s.start(), 0), Until: time.Unix(s.End, 0), Limit: maxMoves}))
	r.mu.Lock()
	defer r.mu.Unlock()
	for pod, t := range r.tracks[s.Service] {
		lane := h.Lanes[pod]
		t.draw(s, func(i, sessions int, c Condition) {
			if h.All.Sessions[i] += sessions; c == Held {
				h.All.Conditions[i] = Held
			}
			if lane != nil {
				lane.Sessions[i], lane.Conditions[i] = sessions, c
			}
		})
	}
	return h
}

func (h *History) countMoves(page journal.Page) {
	h.Shared = page.Shared
	for _, e := range page.Entries {
		i := (e.Time.Unix() - h.start()) / int64(h.Step)
		h.All.Left[i]++
		if lane := h.Lanes[e.From]; lane != nil {
			lane.Left[i]++
		}
		if lane := h.Lanes[e.To]; lane != nil {
			lane.Arrived[i]++
		}
	}
}

// mergeHistories fills the time before one replica started from the others.
func mergeHistories(s Span, all []History) History {
	merged := newHistory(s)
	for _, h := range all {
		if merged.Since.IsZero() || h.Since.Before(merged.Since) {
			merged.Since = h.Since
		}
		merged.All.merge(&h.All, h.Shared)
		for pod, lane := range merged.Lanes {
			if other := h.Lanes[pod]; other != nil {
				lane.merge(other, h.Shared)
			}
		}
	}
	return merged
}

func (l *Lane) merge(other *Lane, sameMoves bool) {
	for i := range Columns {
		l.Sessions[i], l.Conditions[i] = max(l.Sessions[i], other.Sessions[i]), heavier(l.Conditions[i], other.Conditions[i])
		if sameMoves {
			l.Left[i], l.Arrived[i] = max(l.Left[i], other.Left[i]), max(l.Arrived[i], other.Arrived[i])
		} else {
			l.Left[i], l.Arrived[i] = l.Left[i]+other.Left[i], l.Arrived[i]+other.Arrived[i]
		}
	}
}
