package hold

import (
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"limpet.dev/limpet/internal/compile/ir"
)

type metrics struct {
	held                   *prometheus.GaugeVec
	ended, reviews, writes *prometheus.CounterVec
	expiry                 prometheus.Gauge
	pools                  map[string]bool // those that held has
}

func newMetrics(registry prometheus.Registerer) *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &metrics{
		held:    prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "limpet_hold_pods", Help: "Pods that are held. Each replica reports them all."}, []string{"pool"}),
		ended:   counter("limpet_hold_ended_total", "Holds that this replica ended, by cause.", "cause"),
		reviews: counter("limpet_hold_reviews_total", "Deletions and evictions that the webhook answered.", "answer"),
		writes:  counter("limpet_hold_writes_total", "Changes of pods that were sent to the API server.", "kind", "result"),
		expiry: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "limpet_hold_certificate_expiry_timestamp_seconds", Help: "When the certificate that the webhook serves expires.",
		}),
	}
	registry.MustRegister(m.held, m.ended, m.reviews, m.writes, m.expiry)
	return m
}

// count sets the gauge of each pool, and returns how many pods are held in all.
func (m *metrics) count(pools map[*corev1.Service]*pool) (total int) {
	names := map[string]bool{}
	for service, p := range pools {
		n, name := 0, ir.PoolName(service.Namespace, service.Name)
		for _, pod := range p.pods {
			if pod.Mark.Held() && !pod.Terminating {
				n++
			}
		}
		m.held.WithLabelValues(name).Set(float64(n))
		names[name], total = true, total+n
	}
	for name := range m.pools {
		if !names[name] {
			m.held.DeleteLabelValues(name)
		}
	}
	m.pools = names
	return total
}

func (m *metrics) wrote(kind string, err error) {
	result := "failed"
	switch {
	case err == nil:
		result = "written"
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		result = "outdated"
	}
	m.writes.WithLabelValues(kind, result).Inc()
}
