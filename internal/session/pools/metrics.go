package pools

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
)

// The label is pod_name because Prometheus puts the scraped pod in pod.
var (
	podsDesc        = desc("limpet_pool_pods", "Pods of a pool, by state: ready, draining or not-ready.", "state")
	pinsDesc        = desc("limpet_pool_pins", "Pins that a pool holds.")
	waitingDesc     = desc("limpet_pool_waiting_requests", "Requests that wait for their session's pod.")
	evictedDesc     = desc("limpet_pins_evicted_total", "Pins, used only once, that made room for newer ones in a full table.")
	unpinnedDesc    = desc("limpet_unpinned_total", "Requests served by placement alone because the pool's pin table was full.")
	sessionsDesc    = desc("limpet_pod_sessions", "Live sessions on a pod: keys, cookies and connections of per-pod routes. With a shared store, those of all replicas.", "pod_name")
	connectionsDesc = desc("limpet_pod_connections", "Long-lived connections that this replica holds to a pod.", "pod_name")
)

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"pool"}, labels...), nil)
}

// A collector reads the pools at each scrape, so that requests count nothing twice.
type collector struct{ registry *Registry }

func (collector) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{podsDesc, pinsDesc, waitingDesc, evictedDesc, unpinnedDesc, sessionsDesc, connectionsDesc} {
		ch <- d
	}
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	for _, pool := range c.registry.InUse() {
		send := func(d *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
			// A name that is no valid label costs its own series, not the scrape.
			if m, err := prometheus.NewConstMetric(d, kind, value, append([]string{pool.Name()}, labels...)...); err == nil {
				ch <- m
			}
		}
		stats := pool.Stats()
		send(pinsDesc, prometheus.GaugeValue, float64(stats.Pins))
		send(waitingDesc, prometheus.GaugeValue, float64(stats.Waiting))
		send(evictedDesc, prometheus.CounterValue, float64(stats.Evicted))
		send(unpinnedDesc, prometheus.CounterValue, float64(stats.Unpinned))

		namespace, _, _ := strings.Cut(pool.Name(), "/")
		var inState [affinity.Ready + 1]int
		for _, m := range pool.Members() {
			inState[m.Pod().State]++
			name := strings.TrimPrefix(m.Name(), namespace+"/")
			send(sessionsDesc, prometheus.GaugeValue, float64(m.Sessions()), name)
			send(connectionsDesc, prometheus.GaugeValue, float64(m.Connections()), name)
		}
		for state, n := range inState {
			send(podsDesc, prometheus.GaugeValue, float64(n), affinity.State(state).String())
		}
	}
}
