package agent

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	services, refused                  prometheus.Gauge
	pins                               *prometheus.GaugeVec
	transactions                       *prometheus.CounterVec
	updates                            prometheus.Histogram
	repairs, pinsDropped, flowsDeleted prometheus.Counter
}

func newMetrics(r prometheus.Registerer, kernelCounter func(name string) float64) *metrics {
	with := promauto.With(r)
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: name, Help: help}
	}
	with.NewCounterFunc(counter("limpet_agent_moves_total",
		"Clients that the kernel moved because they connected while their pod could not serve. It counts from when the table was made."),
		func() float64 { return kernelCounter(counterMoves) })
	with.NewCounterFunc(counter("limpet_agent_unpinned_connections_total",
		"Connections that were placed by hash alone because their Service's pin map was full. It counts from when the table was made."),
		func() float64 { return kernelCounter(counterUnpinned) })
	m := &metrics{
		services: with.NewGauge(prometheus.GaugeOpts{Name: "limpet_agent_services", Help: "Services in the agent's table."}),
		refused:  with.NewGauge(prometheus.GaugeOpts{Name: "limpet_agent_refused_services", Help: "Services left to kube-proxy because the kernel refused their rules."}),
		pins: with.NewGaugeVec(prometheus.GaugeOpts{Name: "limpet_agent_pins",
			Help: "Pins of each Service on this node, as last counted: at most about four minutes ago."}, []string{"pool"}),
		transactions: with.NewCounterVec(counter("limpet_agent_transactions_total", "nftables transactions, by result: committed or refused."), []string{"result"}),
		updates: with.NewHistogram(prometheus.HistogramOpts{Name: "limpet_agent_update_duration_seconds",
			Help: "Time to bring a change of Services or pods into the kernel.", Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9)}),
		repairs:      with.NewCounter(counter("limpet_agent_repairs_total", "Times that the table was written again because something else had changed it.")),
		pinsDropped:  with.NewCounter(counter("limpet_agent_dropped_pins_total", "Pins that were dropped because their pod had left the Service.")),
		flowsDeleted: with.NewCounter(counter("limpet_agent_deleted_flows_total", "UDP conntrack entries that were deleted because they did not lead to their client's pod.")),
	}
	m.transactions.WithLabelValues("committed")
	m.transactions.WithLabelValues("refused")
	return m
}

// counter reads one of the table's counters. If that fails it gives the last
// reading, since a zero would look like a restart.
func (d *Door) counter(name string) float64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if counters, err := d.kernel.Counters(); err == nil {
		d.counters = counters
	}
	return float64(d.counters[name])
}
