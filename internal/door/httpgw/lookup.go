package httpgw

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/model/lookup"
)

// LookUp says what would become of a request. A URL goes to the listener on its port, or else
// to the first that has a route for it, since a Service or a balancer may change the port.
func (d *Door) LookUp(ctx context.Context, q lookup.Question) []lookup.Answer {
	routers := []*rules.Router{d.main.router.Load()}
	d.mu.Lock()
	for _, addr := range slices.SortedFunc(maps.Keys(d.extra), netip.AddrPort.Compare) {
		at := len(routers)
		if q.URL != nil && q.URL.Port() == strconv.Itoa(int(addr.Port())) {
			at = 0
		}
		routers = slices.Insert(routers, at, d.extra[addr].site.router.Load())
	}
	d.mu.Unlock()
	return rules.LookUp(ctx, routers, q)
}
