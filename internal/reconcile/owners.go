package reconcile

import (
	"context"

	"limpet.dev/limpet/internal/model/objects"
)

// followOwners compiles again if another replica has given a host or port to another
// namespace than this one did, as when two claims reached them in different orders.
func (e *Engine) followOwners(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-e.owners.Changed():
		}
		e.mu.Lock()
		if e.owners.Overruled() {
			if e.compile(objects.Batch{}); e.Snapshot() != nil && e.complete {
				e.applyToDoors(objects.Batch{})
				e.reloads.Inc()
			}
			e.publish()
		}
		e.mu.Unlock()
	}
}
