package journal

import (
	"sync"
	"time"

	"limpet.dev/limpet/affinity"
)

const (
	// maxQueued bounds the moves that wait to be taken. Once half of it is used, the rest
	// is for pools that have fewer than fewQueued waiting.
	maxQueued = 1 << 16
	fewQueued = 256
)

// A queue is all of the journal that requests and updates of pools touch.
type queue struct {
	mu    sync.Mutex
	size  int
	moves map[string]*queued // by pool
	pods  []podChange
}

type queued struct {
	moves   []queuedMove
	omitted int
}

type queuedMove struct {
	time int64
	affinity.Move
}

// Record takes a move that this replica has made. It never blocks.
func (j *Journal) Record(m affinity.Move) {
	q := &j.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	of := q.moves[m.Pool]
	if of == nil {
		if of = new(queued); q.moves == nil {
			q.moves = map[string]*queued{}
		}
		q.moves[m.Pool] = of
	}
	if q.size >= maxQueued || q.size >= maxQueued/2 && len(of.moves) >= fewQueued {
		of.omitted++
		return
	}
	q.size++
	of.moves = append(of.moves, queuedMove{time.Now().UnixMicro(), m})
}

// take moves what is queued into the histories.
func (j *Journal) take() {
	j.mu.Lock()
	defer j.mu.Unlock()
	q := &j.queue
	q.mu.Lock()
	moves, pods := q.moves, q.pods
	q.size, q.moves, q.pods = 0, nil, nil
	q.mu.Unlock()

	for _, change := range pods {
		j.notePod(change)
	}
	for pool, of := range moves {
		j.addOwn(j.history(pool), of)
	}
	j.trim()
}
