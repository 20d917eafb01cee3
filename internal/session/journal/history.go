package journal

import (
	"cmp"
	"slices"
	"time"
	"unique"

	"limpet.dev/limpet/affinity"
)

const (
	hour = int64(time.Hour / time.Microsecond)
	// maxBatch keeps a record small enough not to delay a pin's write on the same connection.
	maxBatch = 200
)

// A history is one pool's part of the journal.
type history struct {
	pool    string
	batches []*batch // oldest first
	moves   int      // in them
	tallies map[series]*tally
	losses  map[affinity.PodID][]*loss
}

// A series is the moves that one process made in one pool and hour.
type series struct {
	run  uint64
	hour int64 // since the Unix epoch
}

// A tally counts a series. Only its own process raises made, so replicas agree by taking
// the highest that they have read, and what is missing is known however it came to be missing.
type tally struct {
	made, kept int
	// saved is the count in the tally's own record, which it needs once moves are missing.
	saved int
	place uint64
}

// A batch is consecutive moves of a series, and one record. Only saved and place change.
type batch struct {
	series
	made    int // by the series, up to the batch's end
	replica unique.Handle[string]
	moves   []move
	saved   bool
	place   uint64
}

type move struct {
	time int64
	key  affinity.Key
	path unique.Handle[path]
}

// A path is what many moves have in common. Its cause is the one that was known at the time.
type path struct {
	From    string         `json:"from,omitempty"`
	FromID  affinity.PodID `json:"fromID,string"`
	To      string         `json:"to,omitempty"`
	Trigger affinity.Cause `json:"trigger"`
	Cause   Cause          `json:"cause"`
	Detail  string         `json:"detail,omitempty"`
}

func (b *batch) last() int64 { return b.moves[len(b.moves)-1].time }

func (b *batch) compare(c *batch) int {
	return cmp.Or(cmp.Compare(b.moves[0].time, c.moves[0].time), cmp.Compare(b.run, c.run), cmp.Compare(b.made, c.made))
}

func (h *history) tally(s series) *tally {
	if h.tallies[s] == nil {
		h.tallies[s] = new(tally)
	}
	return h.tallies[s]
}

// add returns the history's own copy of the batch.
func (j *Journal) add(h *history, b *batch) *batch {
	at, found := slices.BinarySearchFunc(h.batches, b, (*batch).compare)
	if found {
		return h.batches[at]
	}
	t := h.tally(b.series)
	t.made, t.kept = max(t.made, b.made), t.kept+len(b.moves)
	h.batches, h.moves = slices.Insert(h.batches, at, b), h.moves+len(b.moves)
	j.moves, j.grown = j.moves+len(b.moves), true
	return b
}

// addOwn makes batches of this replica's moves.
func (j *Journal) addOwn(h *history, q *queued) {
	longest := min(maxBatch, 1+j.opts.Size/20) // a batch is kept or dropped whole
	for rest := q.moves; len(rest) > 0; {
		b := &batch{series: series{j.run, rest[0].time / hour}, replica: unique.Make(j.opts.Replica), moves: make([]move, 0, min(len(rest), longest))}
		for ; len(rest) > 0 && len(b.moves) < longest && rest[0].time/hour == b.hour; rest = rest[1:] {
			b.moves = append(b.moves, move{rest[0].time, rest[0].Key, unique.Make(j.pathOf(h, rest[0]))})
		}
		b.made = h.tally(b.series).made + len(b.moves)
		j.add(h, b)
	}
	if q.omitted > 0 {
		h.tally(series{j.run, time.Now().UnixMicro() / hour}).made += q.omitted
	}
	j.changed(h)
}

func (j *Journal) pathOf(h *history, m queuedMove) path {
	p := path{From: m.From, FromID: m.FromID, To: m.To, Trigger: m.Cause}
	p.Cause, p.Detail = causeOf(m.Cause)
	member := j.opts.Member(h.pool, m.FromID)
	if member != nil {
		p.From = member.Name()
	}
	// The pod may have stopped before this replica started.
	if member != nil && followsLoss(p.Trigger) && stageOf(member.Pod()) != serving && !h.isLost(m.FromID) {
		j.notePod(podChange{time: m.time, pool: h.pool, pod: member.Pod(), stage: stageOf(member.Pod()), sessions: member.Sessions()})
	}
	return h.explain(p, m.time)
}

// explain returns the path with all that is now known of the pod that it left. Kubernetes often
// tells of a crash only after the first sessions have been refused and moved.
func (h *history) explain(p path, at int64) path {
	losses := h.losses[p.FromID]
	if p.From == "" && len(losses) > 0 {
		p.From = losses[0].Pod
	}
	if !followsLoss(p.Trigger) {
		return p
	}
	var best *loss
	for _, l := range losses {
		if l.explains(p.Trigger, at) && (best == nil || abs(at-l.Began) < abs(at-best.Began)) {
			best = l
		}
	}
	if best != nil {
		p.Cause, p.Detail = best.Cause, best.Detail
	}
	return p
}

func abs(n int64) int64 { return max(n, -n) }
