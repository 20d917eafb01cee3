package fairshare

import (
	"context"
	"sync"
)

// A Gate counts work in progress, and admits none once a shutdown waits for
// it. The zero value is open.
type Gate struct {
	mu     sync.Mutex
	inside int
	empty  chan struct{} // made by Drain
}

// Enter admits one piece of work, unless the gate is draining.
func (g *Gate) Enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.empty != nil {
		return false
	}
	g.inside++
	return true
}

// Leave ends work that was admitted.
func (g *Gate) Leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inside--; g.inside == 0 && g.empty != nil {
		close(g.empty)
	}
}

// Drain shuts the gate and waits for the work inside. It fails if ctx ends first.
func (g *Gate) Drain(ctx context.Context) error {
	g.mu.Lock()
	if g.empty == nil {
		if g.empty = make(chan struct{}); g.inside == 0 {
			close(g.empty)
		}
	}
	idle := g.inside == 0
	g.mu.Unlock()
	if idle {
		return nil
	}
	select {
	case <-g.empty:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
