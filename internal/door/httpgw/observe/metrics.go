// Package observe counts, logs and traces the exchanges of the HTTP door.
package observe

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
)

var (
	requestsDesc = prometheus.NewDesc("limpet_http_requests_total",
		"HTTP requests that have ended, by pool, status code and why their pod was chosen. The pool is empty if no backend was chosen, and the reason if no pod was.",
		[]string{"pool", "code", "reason"}, nil)
	errorsDesc = prometheus.NewDesc("limpet_http_errors_total",
		"HTTP errors that Limpet itself answered, by pool and the value of the Limpet-Error header.",
		[]string{"pool", "error"}, nil)
	durationDesc = prometheus.NewDesc("limpet_http_request_duration_seconds",
		"Time from a request's head to the end of its response, by pool. Upgraded connections are left out.",
		[]string{"pool"}, nil)
	receivedDesc = prometheus.NewDesc("limpet_http_received_bytes_total",
		"Bytes received from HTTP clients, by pool, counted when an exchange ends.", []string{"pool"}, nil)
	sentDesc = prometheus.NewDesc("limpet_http_sent_bytes_total",
		"Bytes sent to HTTP clients, by pool, counted when an exchange ends.", []string{"pool"}, nil)
)

var buckets = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 10 * time.Second, time.Minute,
}

// Meters collects the figures of every pool. No label comes from a client.
type Meters struct {
	// None is for the requests that have no pool.
	None *Meter

	mu     sync.Mutex
	byPool map[string]*Meter
}

// A Meter counts with atomics: a lookup by labels would cost more than the routing.
type Meter struct {
	outcomes       atomic.Pointer[[]*outcome] // copied on write
	durations      [len(buckets) + 1]atomic.Uint64
	microseconds   atomic.Int64
	received, sent atomic.Int64
}

type outcome struct {
	status  int
	reason  affinity.Reason
	refused string
	count   atomic.Uint64
}

// NewMeters returns a collector without pools.
func NewMeters() *Meters {
	ms := &Meters{byPool: map[string]*Meter{}}
	ms.None = ms.Of("")
	return ms
}

// Of returns a pool's meter.
func (ms *Meters) Of(pool string) *Meter {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.byPool[pool]
	if m == nil {
		m = &Meter{}
		m.outcomes.Store(new([]*outcome))
		ms.byPool[pool] = m
	}
	return m
}

// Retain ends the series of all pools but these. It takes the map.
func (ms *Meters) Retain(kept map[string]*Meter) {
	kept[""] = ms.None
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.byPool = kept
}

// Count counts an exchange. refused is the code of Limpet's own error, if any.
func (m *Meter) Count(status int, reason affinity.Reason, refused string, took time.Duration, received, sent int64) {
	m.outcome(status, reason, refused).count.Add(1)
	if received > 0 {
		m.received.Add(received)
	}
	if sent > 0 {
		m.sent.Add(sent)
	}
	if status == http.StatusSwitchingProtocols {
		return
	}
	i := 0
	for i < len(buckets) && took > buckets[i] {
		i++
	}
	m.durations[i].Add(1)
	m.microseconds.Add(took.Microseconds())
}

func (m *Meter) outcome(status int, reason affinity.Reason, refused string) *outcome {
	for {
		known := m.outcomes.Load()
		for _, o := range *known {
			if o.status == status && o.refused == refused && o.reason == reason {
				return o
			}
		}
		more := append(slices.Clip(*known), &outcome{status: status, reason: reason, refused: refused})
		m.outcomes.CompareAndSwap(known, &more)
	}
}

// Describe implements [prometheus.Collector].
func (ms *Meters) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{requestsDesc, errorsDesc, durationDesc, receivedDesc, sentDesc} {
		ch <- d
	}
}

// Collect implements [prometheus.Collector].
func (ms *Meters) Collect(ch chan<- prometheus.Metric) {
	ms.mu.Lock()
	byPool := maps.Clone(ms.byPool)
	ms.mu.Unlock()
	for pool, m := range byPool {
		if len(*m.outcomes.Load()) > 0 {
			m.collect(ch, pool)
		}
	}
}

func (m *Meter) collect(ch chan<- prometheus.Metric, pool string) {
	counter := func(d *prometheus.Desc, n uint64, labels ...string) {
		ch <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(n), labels...)
	}
	requests, refusals := map[[2]string]uint64{}, map[string]uint64{}
	for _, o := range *m.outcomes.Load() {
		requests[[2]string{strconv.Itoa(o.status), string(o.reason)}] += o.count.Load()
		if o.refused != "" {
			refusals[o.refused] += o.count.Load()
		}
	}
	for labels, n := range requests {
		counter(requestsDesc, n, pool, labels[0], labels[1])
	}
	for code, n := range refusals {
		counter(errorsDesc, n, pool, code)
	}
	counter(receivedDesc, uint64(m.received.Load()), pool)
	counter(sentDesc, uint64(m.sent.Load()), pool)

	total, cumulative := uint64(0), map[float64]uint64{}
	for i := range m.durations {
		if total += m.durations[i].Load(); i < len(buckets) {
			cumulative[buckets[i].Seconds()] = total
		}
	}
	ch <- prometheus.MustNewConstHistogram(durationDesc, total, float64(m.microseconds.Load())/1e6, cumulative, pool)
}
