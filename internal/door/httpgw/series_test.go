package httpgw_test

import (
	"net/http"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

func TestAPoolsSeriesEndWithItsLastRoute(t *testing.T) {
	registry := prometheus.NewRegistry()
	r := start(t, servePod(t, snapshot.HTTP1, hello), func(r *rig) { r.opts.Metrics = registry })
	counted := func() bool {
		families, err := registry.Gather()
		process.Check(t, err)
		for _, family := range families {
			if family.GetName() == "limpet_http_requests_total" {
				return true
			}
		}
		return false
	}
	want(t, r.route("h1").get("/"), http.StatusOK, "hello")
	process.Eventually(t, "the request to be counted", counted)
	if r.apply(); !counted() {
		t.Error("the series ended with a snapshot that has the route")
	}
	r.snap.Site.Hosts = nil
	if r.apply(); counted() {
		t.Error("the series outlasts the route")
	}
}
