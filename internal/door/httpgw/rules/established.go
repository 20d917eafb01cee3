package rules

import "limpet.dev/limpet/affinity"

// Established reports whether a forwarded exchange belongs to a session that began before it.
func (x *Exchange) Established() bool {
	r := x.choice.Reason
	return r == affinity.ReasonPinned || r == affinity.ReasonTicket || r == affinity.ReasonMoved
}
