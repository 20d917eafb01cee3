package httpgw

import (
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// memoryPerConnection is what a connection is taken to need, with its share of the rest.
	memoryPerConnection = 32 << 10
	memoryPerStream     = 128 << 10
	// memoryPerHeavy is what a peer can make a TLS handshake or an HTTP/2 connection hold.
	memoryPerHeavy  = 256 << 10
	mostConnections = 1 << 20
	defaultBuffers  = 256 << 20
)

// defaultConnections leaves each client a descriptor for its pod, and heeds GOMEMLIMIT.
func defaultConnections() int {
	byDescriptors := descriptorLimit() / 4 // the other half is for the stream door, pipes, listeners and files
	return int(max(min(byDescriptors, debug.SetMemoryLimit(-1)/memoryPerConnection, mostConnections), 64))
}

// heavyWeight is how many seats a TLS handshake or an HTTP/2 connection takes: one, unless memory is short.
func heavyWeight(connections int) int {
	perSeat := max(debug.SetMemoryLimit(-1)/int64(connections), memoryPerConnection)
	return int((memoryPerHeavy-1)/perSeat + 1)
}

// uploadWindow is how much of its bodies an HTTP/2 connection may send ahead: a quarter of its memory.
func uploadWindow(connections int) int {
	return int(min(max(debug.SetMemoryLimit(-1)/int64(connections), memoryPerHeavy)/4, 1<<20))
}

// streamLimit bounds HTTP/2 requests, each of which may need a connection to a pod.
func streamLimit(connections int) int {
	return int(min(int64(connections), debug.SetMemoryLimit(-1)/memoryPerStream))
}

func bufferBudget() int { return int(min(debug.SetMemoryLimit(-1)/8, defaultBuffers)) }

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
		}, func() float64 { return float64(d.seats.Len()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "limpet_http_connections_limit", Help: "The most client connections that the HTTP door keeps open.",
		}, func() float64 { return float64(d.opts.MaxConnections) }))
}
