package dns

import (
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// A source says who decided an answer.
type source uint8

const (
	fromNone source = iota // the query was not taken
	fromCluster
	fromAffinity
	fromUpstream
	sources
)

func (s source) String() string { return [...]string{"none", "cluster", "affinity", "upstream"}[s] }

type metrics struct {
	responses *prometheus.CounterVec
	succeeded [sources]prometheus.Counter

	malformed, overloaded, unsent, untrustedSubnet, upstream, noPod prometheus.Counter
}

func newMetrics(r prometheus.Registerer) *metrics {
	errs := promauto.With(r).NewCounterVec(prometheus.CounterOpts{
		Name: "limpet_dns_errors_total",
		Help: "Problems of the DNS door, by reason: malformed (a query), overloaded (a limit was reached), unsent (a response), " +
			"untrusted-subnet (a client subnet was ignored), upstream (none answered), no-pod (the session's pod cannot serve).",
	}, []string{"reason"})
	m := &metrics{
		responses: promauto.With(r).NewCounterVec(prometheus.CounterOpts{
			Name: "limpet_dns_responses_total",
			Help: "DNS responses, by response code and by what decided them: affinity, cluster, upstream or none.",
		}, []string{"source", "rcode"}),
		malformed:       errs.WithLabelValues("malformed"),
		overloaded:      errs.WithLabelValues("overloaded"),
		unsent:          errs.WithLabelValues("unsent"),
		untrustedSubnet: errs.WithLabelValues("untrusted-subnet"),
		upstream:        errs.WithLabelValues("upstream"),
		noPod:           errs.WithLabelValues("no-pod"),
	}
	for s := fromCluster; s < sources; s++ {
		m.succeeded[s] = m.responses.WithLabelValues(s.String(), "NOERROR")
	}
	return m
}

func (m *metrics) responded(s source, rcode int) {
	name, known := dns.RcodeToString[rcode]
	switch {
	case rcode == dns.RcodeSuccess:
		m.succeeded[s].Inc()
		return
	case rcode == dns.RcodeBadVers: // shares its number with BADSIG
		name = "BADVERS"
	case !known:
		name = "other"
	}
	m.responses.WithLabelValues(s.String(), name).Inc()
}
