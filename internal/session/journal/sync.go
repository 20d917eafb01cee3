package journal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
)

// These bound one call to the store, which requests share.
const (
	appendBytes  = 64 << 10
	removePlaces = 500
)

// ErrAway is the answer of a [Store] whose outage has been reported elsewhere.
var ErrAway = errors.New("the store is away")

// A Store is a set of records, in the order of their arrival.
type Store interface {
	// Shared reports whether other replicas use it too.
	Shared() bool
	// Append adds records, and keeps the set for at least that long. It may skip those that it has.
	Append(ctx context.Context, records [][]byte, keep time.Duration) error
	// Read returns the first few records after a place, or none at the end. The
	// generation changes whenever the store may have lost records.
	Read(ctx context.Context, after uint64) (records []Stored, generation string, err error)
	// Remove ignores places that are empty.
	Remove(ctx context.Context, places []uint64) error
}

// Stored is a record and its place, which is above zero and never given twice.
type Stored struct {
	Place uint64
	Data  []byte
}

// Sync reads what other replicas have written, and writes what the store lacks.
// What fails is kept for the next call.
func (j *Journal) Sync(ctx context.Context) {
	if j.take(); j.opts.Store == nil {
		return
	}
	j.syncing.Lock()
	defer j.syncing.Unlock()
	err := j.readAll(ctx)
	if err == nil {
		err = j.write(ctx) // first, since a tally must be there before the batches that it counts go
	}
	if err == nil {
		err = j.remove(ctx)
	}
	if err != nil && !errors.Is(err, ErrAway) && ctx.Err() == nil {
		j.complaints.Do(func() { j.opts.Log.Warn("cannot keep the journal in the pin store; trying again", "cause", err) })
	}
}

func (j *Journal) readAll(ctx context.Context) error {
	for {
		records, generation, err := j.opts.Store.Read(ctx, j.read)
		if err != nil {
			return err
		}
		if generation != j.generation {
			j.generation, j.read = generation, 0
			j.forgetStore()
			continue
		}
		if len(records) == 0 {
			return nil
		}
		for _, s := range records {
			j.read = max(j.read, s.Place)
			if r, b, err := decode(s.Data); err == nil {
				j.absorb(r, b, s.Place)
			} else {
				j.complaints.Do(func() { j.opts.Log.Warn("skipping a record of the journal", "place", s.Place, "cause", err) })
			}
		}
		j.mu.Lock()
		j.trim()
		j.mu.Unlock()
	}
}

// forgetStore has everything written again that is not read again.
func (j *Journal) forgetStore() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.doomed = nil
	for _, h := range j.pools {
		for _, b := range h.batches {
			b.saved, b.place = false, 0
		}
		for _, t := range h.tallies {
			t.saved, t.place = 0, 0
		}
		for _, l := range h.allLosses() {
			l.saved, l.places = false, nil
		}
		j.changed(h)
	}
}

// absorb takes in a record, which may be this replica's own.
func (j *Journal) absorb(r record, b *batch, place uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch h := j.history(r.Pool); {
	case r.Loss != nil:
		j.absorbLoss(h, *r.Loss, place)
	case b != nil:
		b = j.add(h, b)
		j.discard(b.place)
		b.saved, b.place = true, place
	default:
		t := h.tally(series{r.Run, r.Hour})
		if t.made = max(t.made, r.Made); r.Made >= t.saved {
			t.saved, t.place, place = r.Made, place, t.place
		}
		j.discard(place)
	}
}

func (j *Journal) absorbLoss(h *history, read lossState, place uint64) {
	id := affinity.IDOf(read.Pod)
	var l *loss
	if at := slices.IndexFunc(h.losses[id], func(l *loss) bool { return l.same(read) }); at >= 0 {
		l = h.losses[id][at]
		j.amend(l, func(s *lossState) { *s = read })
	} else {
		l = j.addLoss(h, read)
	}
	switch {
	case l.lossState == read:
		j.discard(l.places...)
		l.saved, l.places = true, []uint64{place}
	case l.saved:
		j.discard(place)
	default:
		l.places = append(l.places, place)
	}
	// The replicas that saw the loss may have ended before the pod came back.
	if m := j.opts.Member(h.pool, id); l.Back == 0 && l.Began < j.started && m != nil && stageOf(m.Pod()) == serving {
		j.amend(l, func(s *lossState) { s.Back = j.started })
	}
}

// A draft is a record that the store lacks. written needs the journal's lock, and record does not.
type draft struct {
	record  func() record
	written func()
}

func (h *history) drafts() (all []draft) {
	for _, l := range h.allLosses() {
		if state := l.lossState; !l.saved {
			all = append(all, draft{func() record { return record{Pool: h.pool, Loss: &state} }, func() { l.saved = l.lossState == state }})
		}
	}
	for _, b := range h.batches {
		if !b.saved {
			all = append(all, draft{func() record { return b.record(h.pool) }, func() { b.saved = true }})
		}
	}
	for s, t := range h.tallies {
		if made := t.made; made > t.kept && made > t.saved {
			all = append(all, draft{func() record { return s.record(h.pool, made) }, func() { t.saved = made }})
		}
	}
	return all
}

func (j *Journal) write(ctx context.Context) error {
	j.mu.Lock()
	unsaved := j.unsaved
	j.unsaved = map[*history]bool{}
	var drafts []draft
	for h := range unsaved {
		drafts = append(drafts, h.drafts()...)
	}
	j.mu.Unlock()

	for len(drafts) > 0 {
		var records [][]byte
		for size := 0; size < appendBytes && len(records) < len(drafts); {
			data := drafts[len(records)].record().encode()
			records, size = append(records, data), size+len(data)
		}
		err := j.opts.Store.Append(ctx, records, j.opts.Age+time.Hour)
		j.mu.Lock()
		if err != nil {
			maps.Copy(j.unsaved, unsaved)
			j.mu.Unlock()
			return err
		}
		for _, d := range drafts[:len(records)] {
			d.written()
		}
		j.mu.Unlock()
		drafts = drafts[len(records):]
	}
	return nil
}

func (j *Journal) remove(ctx context.Context) error {
	j.mu.Lock()
	doomed := j.doomed
	j.doomed = nil
	j.mu.Unlock()
	for ; len(doomed) > 0; doomed = doomed[min(len(doomed), removePlaces):] {
		if err := j.opts.Store.Remove(ctx, doomed[:min(len(doomed), removePlaces)]); err != nil {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.discard(doomed...)
			return err
		}
	}
	return nil
}
