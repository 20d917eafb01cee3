package pools

import (
	"time"

	"limpet.dev/limpet/affinity"
)

// Freeze keeps each pool's new pins to the pods that it had at that time, when a
// shared store was last known to work; see [affinity.Pool.Freeze].
func (r *Registry) Freeze(at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.frozen {
		return
	}
	r.frozen = true
	for _, pool := range r.byName {
		pool.Freeze(pool.OpenAt(at))
	}
}

// Thaw ends [Registry.Freeze].
func (r *Registry) Thaw() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.frozen = false
	for _, pool := range r.byName {
		pool.Thaw()
	}
}

// FreezeAs gives a frozen pool the pods that another replica has frozen.
func (r *Registry) FreezeAs(pool *affinity.Pool, pods []affinity.PodID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.frozen {
		pool.Freeze(pods)
	}
}
