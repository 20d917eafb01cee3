package gatewayapi

import (
	"slices"

	"limpet.dev/limpet/internal/model/finding"
)

// A listenerPlace is an entry of the listeners of a Gateway or ListenerSet, in both spec and status.
type listenerPlace struct {
	owner finding.Ref
	index int
}

// Recount corrects the listeners' attachedRoutes in all, which is sorted by Ref, after some
// routes have gone and others have come. It replaces the statuses that it changes with copies.
func Recount(all, gone, come []Status) {
	deltas := map[listenerPlace]int32{}
	add := func(routes []Status, delta int32) {
		for _, s := range routes {
			for _, place := range s.attached {
				deltas[place] += delta
			}
		}
	}
	add(gone, -1)
	add(come, 1)
	for place, delta := range deltas {
		i, found := slices.BinarySearchFunc(all, place.owner, func(s Status, ref finding.Ref) int { return s.Ref.Compare(ref) })
		switch {
		case !found || delta == 0:
		case all[i].Gateway != nil:
			status := all[i].Gateway.DeepCopy()
			status.Listeners[place.index].AttachedRoutes += delta
			all[i].Gateway = status
		default:
			status := all[i].Set.DeepCopy()
			status.Listeners[place.index].AttachedRoutes += delta
			all[i].Set = status
		}
	}
}
