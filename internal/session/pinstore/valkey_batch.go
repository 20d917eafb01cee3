package pinstore

import (
	"runtime"
	"sync"

	"limpet.dev/limpet/affinity"
)

// maxTogether keeps a group's round trip about as short as that of one write.
const maxTogether = 128

// groups lets the writes of requests that arrive together share one round trip. A
// group never waits for an earlier one, nor for a request that has yet to come.
type groups struct {
	mu   sync.Mutex
	open map[string]*group // by pool
}

type group struct {
	writes []affinity.Write
	done   chan struct{}
	stands []affinity.Pin
	err    error
}

// put returns what send returns for w. Only the first member's send is called.
func (q *groups) put(pool string, w affinity.Write, send func([]affinity.Write) ([]affinity.Pin, error)) ([]affinity.Pin, error) {
	g, i := q.join(pool, w)
	if i == 0 {
		runtime.Gosched() // the requests that are ready to run join meanwhile
		q.mu.Lock()
		if q.open[pool] == g {
			delete(q.open, pool)
		}
		q.mu.Unlock()
		g.stands, g.err = send(g.writes)
		close(g.done)
	}
	if <-g.done; g.err != nil {
		return nil, g.err
	}
	return g.stands[i : i+1 : i+1], nil
}

func (q *groups) join(pool string, w affinity.Write) (g *group, place int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if g = q.open[pool]; g == nil || len(g.writes) == maxTogether {
		if q.open == nil {
			q.open = map[string]*group{}
		}
		g = &group{done: make(chan struct{})}
		q.open[pool] = g
	}
	g.writes = append(g.writes, w)
	return g, len(g.writes) - 1
}
