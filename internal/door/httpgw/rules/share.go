package rules

import "limpet.dev/limpet/affinity"

var poolCrowded = &refusal{503, "pool-crowded", "this service has its share of the gateway's connections"}

// Pool returns the pool of a forwarded exchange's Member.
func (x *Exchange) Pool() *affinity.Pool { return x.backend.pool }

// Crowded fills in the answer to a forwarded exchange whose pool may hold no more of the door.
func (x *Exchange) Crowded() {
	x.refuse(poolCrowded, nil)
	x.addReplyField("Retry-After", "1")
}
