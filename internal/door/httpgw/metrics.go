package httpgw

import "github.com/prometheus/client_golang/prometheus"

// Why a connection was closed before it had a request.
const (
	reasonFull        = "full"
	reasonShed        = "shed"
	reasonProxyHeader = "proxy-header"
	reasonHandshake   = "tls-handshake"
)

func (d *Door) registerMetrics() {
	d.refused = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "limpet_http_connections_refused_total",
		Help: "Client connections that the HTTP door closed, by reason: full (at the limit), shed (slow or idle, to make room), proxy-header, tls-handshake.",
	}, []string{"reason"})
	for _, reason := range []string{reasonFull, reasonShed, reasonProxyHeader, reasonHandshake} {
		d.refused.WithLabelValues(reason)
	}
	if d.opts.Metrics == nil {
		return
	}
	d.opts.Metrics.MustRegister(d.refused,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "limpet_http_connections", Help: "Open client connections of the HTTP door.",
		}, func() float64 { return float64(d.slots.Len()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "limpet_http_connections_limit", Help: "The most client connections that the HTTP door keeps open.",
		}, func() float64 { return float64(d.limits.connections) }))
}
