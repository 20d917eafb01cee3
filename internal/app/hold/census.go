package hold

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/hold"
	"limpet.dev/limpet/internal/model/held"
)

// A census has each pool's counts as of the controller's last pass, less the holds that
// have begun since. So a review need not look at a pool's pods.
type census struct {
	mu sync.Mutex
	// pools is by the Service's UID.
	pools map[types.UID]hold.Census
	// begun has the pods that were counted as open, and for which a hold has been decided since.
	begun map[types.UID]bool
}

func (c *census) replace(pools map[types.UID]hold.Census) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pools, c.begun = pools, map[types.UID]bool{}
}

// review is [hold.Review], one request at a time.
func (c *census) review(r removal, pod hold.Pod, service *corev1.Service, policy held.Policy) (mark hold.Mark, refusal string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts, counted := c.pools[service.UID]
	pool := hold.Pool{Service: service.Name, Policy: policy, Census: counts}
	again := c.begun[r.pod.UID]
	if again { // its write met a conflict
		pool.Open++
	}
	mark, refusal = hold.Review(r.by, pod, &pool, time.Now())
	if counted && !again && !r.dryRun && pod.Open() && mark.Held() {
		counts.Open = max(counts.Open-1, 0)
		if r.by == hold.Eviction {
			counts.Evicting++
		}
		c.pools[service.UID], c.begun[r.pod.UID] = counts, true
	}
	return mark, refusal
}
