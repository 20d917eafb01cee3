package hold

import "math/bits"

// heldCost makes a ReplicaSet that is refused choose the same pod at its next try.
const heldCost = -1

// Cost returns the pod-deletion-cost for a pod that now has the given one. It is the number of
// binary digits of the pod's load, and so zero, which needs no annotation, for an idle pod. It
// stays until the load is a quarter beyond its range, so a load that hovers costs no writes.
func Cost(load Load, have int) int {
	n := load.Sessions + load.Connections
	if load.Idle && load.Connections == 0 {
		n = 0
	}
	if have > 0 && have < 24 {
		if least := 1 << (have - 1); 4*n >= 3*least && 4*n <= 10*least {
			return have
		}
	}
	return bits.Len(uint(n))
}
