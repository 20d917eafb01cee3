package rules

import (
	"testing"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
)

// nginxFilters are those of an ordinary Ingress, of one under ingress-nginx's rules, and of one that also has a rate limit.
var nginxFilters = map[string]snapshot.Filters{
	"plain":    {PlainHeaderNames: true, OneForwardedFor: true},
	"defaults": {PlainHeaderNames: true, OneForwardedFor: true, RequestID: true, SchemeHeaders: true, HSTS: "max-age=1"},
	"limited": {
		PlainHeaderNames: true, OneForwardedFor: true, RequestID: true, SchemeHeaders: true, HSTS: "max-age=1",
		Limit: &snapshot.Limit{Rates: [2]snapshot.Rate{{Interval: time.Nanosecond, Burst: 1 << 40}}},
	},
}

func (g *gateway) repeatWith(filters snapshot.Filters) func() {
	r := to("/", "web", byCookie())
	r.Filters = filters
	g.serve(r)
	return g.repeat("/", "Cookie: "+g.get("/").cookie(), "Accept: */*")
}

func TestNginxDefaultsAndRatesDoNotAllocate(t *testing.T) {
	for name, filters := range nginxFilters {
		equal(t, "allocations of "+name, testing.AllocsPerRun(100, newGateway(t, Options{}).repeatWith(filters)), 0)
	}
}

func BenchmarkNginxRoute(b *testing.B) {
	for name, filters := range nginxFilters {
		b.Run(name, func(b *testing.B) {
			send := newGateway(b, Options{}).repeatWith(filters)
			for b.Loop() {
				send()
			}
		})
	}
}
