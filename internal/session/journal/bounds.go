package journal

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"limpet.dev/limpet/affinity"
)

// extras bounds the losses, and separately the tallies of series that have no move left.
func (j *Journal) extras() int { return max(j.opts.Size/10, 100) }

// trim brings the journal within its size. Replicas apply one rule to the same
// records, so they drop the same ones without having to agree.
func (j *Journal) trim() {
	if !j.grown {
		return
	}
	j.grown = false
	if j.moves > j.opts.Size {
		j.share(j.opts.Size, func(h *history) int { return h.moves }, func(h *history, n int) {
			count := 0
			for ; n > 0; count++ {
				n -= len(h.batches[count].moves)
			}
			j.dropBatches(h, count)
		})
	}
	j.share(j.extras(), (*history).countLosses, func(h *history, n int) {
		all := h.allLosses()
		slices.SortFunc(all, func(a, b *loss) int { return cmp.Or(cmp.Compare(a.Began, b.Began), cmp.Compare(a.Pod, b.Pod)) })
		for _, l := range all[:n] {
			j.dropLoss(l)
		}
	})
}

// share takes the excess over limit from the pools that have most, so that a storm
// in one costs the others nothing until it has no more than they do.
func (j *Journal) share(limit int, size func(*history) int, drop func(h *history, n int)) {
	sizes := make(map[*history]int, len(j.pools))
	within := func(most int) (total int) {
		for _, n := range sizes {
			total += min(n, most)
		}
		return total
	}
	excess := -limit
	for _, h := range j.pools {
		if n := size(h); n > 0 {
			sizes[h], excess = n, excess+n
		}
	}
	if excess <= 0 {
		return
	}
	most := sort.Search(limit+1, func(most int) bool { return within(most+1) > limit })
	maps.DeleteFunc(sizes, func(_ *history, n int) bool { return n <= most })
	for _, h := range slices.SortedFunc(maps.Keys(sizes), func(a, b *history) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a.pool, b.pool))
	}) {
		if excess > 0 {
			drop(h, min(sizes[h]-most, excess))
			excess -= sizes[h] - size(h)
		}
	}
}

// dropBatches drops the oldest.
func (j *Journal) dropBatches(h *history, count int) {
	for _, b := range h.batches[:count] {
		h.tally(b.series).kept -= len(b.moves)
		h.moves, j.moves = h.moves-len(b.moves), j.moves-len(b.moves)
		j.discard(b.place)
	}
	clear(h.batches[:count])
	h.batches = h.batches[count:]
	j.changed(h)
}

func (h *history) countLosses() (n int) {
	for _, of := range h.losses {
		n += len(of)
	}
	return n
}

func (j *Journal) dropLoss(l *loss) {
	h, id := l.history, affinity.IDOf(l.Pod)
	if h.losses[id] = slices.DeleteFunc(h.losses[id], func(other *loss) bool { return other == l }); len(h.losses[id]) == 0 {
		delete(h.losses, id)
	}
	j.discard(l.places...)
}

// expire frees each hour's records once all of it is too old. Queries hide them sooner.
func (j *Journal) expire(now time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	first := now.Add(-j.opts.Age).UnixMicro() / hour
	dropTally := func(h *history, s series) {
		j.discard(h.tallies[s].place)
		delete(h.tallies, s)
	}
	for _, h := range j.pools {
		if old := sort.Search(len(h.batches), func(i int) bool { return h.batches[i].hour >= first }); old > 0 {
			j.dropBatches(h, old)
		}
		for s := range h.tallies {
			if s.hour < first {
				dropTally(h, s)
			}
		}
		for _, l := range h.allLosses() {
			if max(l.Began, l.Stopped)/hour < first {
				j.dropLoss(l)
			}
		}
	}
	j.watching = slices.DeleteFunc(j.watching, func(l *loss) bool { return l.watch.since/hour < first })

	bare := func(h *history) (all []series) {
		for s, t := range h.tallies {
			if t.kept == 0 && s.hour < now.UnixMicro()/hour { // the present hour's may yet grow
				all = append(all, s)
			}
		}
		return all
	}
	j.share(j.extras(), func(h *history) int { return len(bare(h)) }, func(h *history, n int) {
		all := bare(h)
		slices.SortFunc(all, func(a, b series) int { return cmp.Or(cmp.Compare(a.hour, b.hour), cmp.Compare(a.run, b.run)) })
		for _, s := range all[:n] {
			dropTally(h, s)
		}
	})
	maps.DeleteFunc(j.pools, func(_ string, h *history) bool { return len(h.tallies) == 0 && len(h.losses) == 0 })
}
