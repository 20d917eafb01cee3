package dns

import (
	"testing"

	"github.com/miekg/dns"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
)

func TestAPanicCostsOneQuery(t *testing.T) {
	stored := affinity.NewPool("ns/sticky", affinity.Options{Store: struct{ affinity.Store }{}})
	stored.Update(podsOf(1, 3))
	for name, pool := range map[string]*affinity.Pool{"at once": new(affinity.Pool), "while waiting": stored} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(o *Options) { o.Pools.(pools)["ns/sticky"] = pool })
			for i, network := range []string{"udp", "tcp"} {
				before := panics.DNS.Count()
				if got := r.ask(network, from(client(i), query(stickyName, dns.TypeA))); got.Rcode != dns.RcodeServerFailure || panics.DNS.Count() != before+1 {
					t.Errorf("%s: got %s, and %d panics", network, summary(got), panics.DNS.Count()-before)
				}
				if got := summary(r.ask(network, query("web.ns.svc.cluster.local.", dns.TypeA))); got != "10.96.0.7" {
					t.Errorf("%s: the next query gets %s", network, got)
				}
			}
		})
	}
}
