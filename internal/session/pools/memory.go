package pools

import (
	"math"

	"limpet.dev/limpet/affinity"
)

// pinBytes is the most that a pin or a ticket takes.
const pinBytes = 150

// maxShare is half of the pins that the budget holds.
func (o Options) maxShare() int { return int(min(o.Memory/pinBytes, math.MaxInt32) / 2) }

// shareMemory lets each pool have as many pins as would still fit. One pool can
// so fill half of the budget, two a third each, and there is always room for the next.
func (r *Registry) shareMemory(all []*affinity.Pool) {
	if r.opts.Memory <= 0 {
		return
	}
	free := 2 * r.opts.maxShare()
	for _, pool := range all {
		stats := pool.Stats()
		free -= stats.Pins + stats.Tickets
	}
	r.mu.Lock()
	// Going part of the way at a time keeps a flooded pool from swinging between full and empty.
	r.share = min((3*r.share+max(free, 0))/4, r.opts.maxShare())
	share := r.share
	r.mu.Unlock()
	for _, pool := range all {
		pool.Tighten(share)
	}
}
