package stream

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/fairshare"
)

// A reason says why a connection or a datagram was not carried.
type reason uint8

const (
	overloaded reason = iota
	badProxyHeader
	noKey
	noPod
	unreachable
	closedHost
	dropped
	reasons
)

var reasonNames = [reasons]string{"overloaded", "proxy-header", "no-key", "no-pod", "unreachable", "closed", "dropped"}

// logEvery spaces out the log lines for one pool and reason.
const logEvery = 10 * time.Second

// meters has a meter for each pool that the door serves.
type meters struct {
	log                   *slog.Logger
	limits                map[affinity.Protocol]*fairshare.Limit
	opened, bytes, errors *prometheus.CounterVec
	open                  *prometheus.GaugeVec
	known, inUse          map[meterKey]*meter
}

type meterKey struct {
	pool     string
	protocol affinity.Protocol
}

// A meter is one pool's share of a protocol's limit, and its figures.
type meter struct {
	share                  *fairshare.Share
	opened, received, sent prometheus.Counter
	open                   prometheus.Gauge
	errors                 [reasons]prometheus.Counter
	log                    *slog.Logger
	logged                 [reasons]rate.Sometimes
}

func newMeters(opts Options) *meters {
	metrics := promauto.With(opts.Metrics)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return metrics.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"pool", "protocol"}, labels...))
	}
	return &meters{
		log:    opts.Log,
		limits: map[affinity.Protocol]*fairshare.Limit{affinity.TCP: fairshare.New(opts.MaxConnections), affinity.UDP: fairshare.New(opts.MaxFlows)},
		opened: counter("limpet_stream_connections_total", "TCP connections and UDP flows that the stream door has admitted."),
		bytes:  counter("limpet_stream_bytes_total", "Bytes that the stream door has received from clients and sent to them.", "direction"),
		errors: counter("limpet_stream_errors_total", "TCP connections and UDP datagrams that the stream door did not carry, by reason: "+
			"overloaded, proxy-header, no-key, no-pod, unreachable, closed (a guarded host) or dropped (a full socket or queue).", "reason"),
		open: metrics.NewGaugeVec(prometheus.GaugeOpts{
			Name: "limpet_stream_open_connections", Help: "TCP connections and UDP flows that the stream door has open.",
		}, []string{"pool", "protocol"}),
		inUse: map[meterKey]*meter{},
	}
}

func (l *meters) of(pool string, protocol affinity.Protocol) *meter {
	key := meterKey{pool, protocol}
	if l.inUse[key] == nil {
		l.inUse[key] = l.known[key]
	}
	if a := l.inUse[key]; a != nil {
		return a
	}
	name := protocol.String()
	a := &meter{
		share: l.limits[protocol].Share(), log: l.log.With("door", "stream", "pool", pool, "protocol", name),
		opened: l.opened.WithLabelValues(pool, name), open: l.open.WithLabelValues(pool, name),
		received: l.bytes.WithLabelValues(pool, name, "received"), sent: l.bytes.WithLabelValues(pool, name, "sent"),
	}
	for why := range reasons {
		a.errors[why], a.logged[why].Interval = l.errors.WithLabelValues(pool, name, reasonNames[why]), logEvery
	}
	l.inUse[key] = a
	return a
}

// dropUnused forgets the meters that were not asked for since its last call.
func (l *meters) dropUnused() {
	for key := range l.known {
		if l.inUse[key] == nil {
			labels := prometheus.Labels{"pool": key.pool, "protocol": key.protocol.String()}
			for _, vec := range []*prometheus.MetricVec{l.opened.MetricVec, l.bytes.MetricVec, l.errors.MetricVec, l.open.MetricVec} {
				vec.DeletePartialMatch(labels)
			}
		}
	}
	l.known, l.inUse = l.inUse, map[meterKey]*meter{}
}

// enter takes a place for a connection or a flow, or counts its refusal.
func (a *meter) enter() bool {
	ok := a.reserve()
	if ok {
		a.opened.Inc()
	}
	return ok
}

func (a *meter) reserve() bool {
	if !a.share.Take() {
		a.fail(overloaded, errFull)
		return false
	}
	a.open.Inc()
	return true
}

func (a *meter) leave() {
	a.share.Return()
	a.open.Dec()
}

var errFull = errors.New("the pool has its share of the door's connections or flows")

func (a *meter) fail(why reason, err error) {
	a.errors[why].Inc()
	a.logged[why].Do(func() { a.log.Warn("not carried", "reason", reasonNames[why], "error", err) })
}

// reasonOf sorts the error of a pick, or of the dials that followed it. One that Limpet gave up does not count.
func reasonOf(err error) (why reason, counts bool) {
	var dial *net.OpError
	switch {
	case errors.Is(err, affinity.ErrBusy):
		why = overloaded
	case errors.As(err, &dial):
		why = unreachable
	default:
		why = noPod
	}
	return why, !errors.Is(err, context.Canceled)
}
