// Package panics lets a bug cost the one connection or object that met it, and not
// the process. Every panic that it stops is counted, and logged with its stack.
//
// Like the runtime's own metrics, the counts are the process's. The log is slog's default.
package panics

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

// A Place is the part of Limpet in which a panic was stopped.
type Place uint8

// The places.
const (
	HTTP Place = iota
	Stream
	DNS
	Compile
	Apply
	Pins
)

// logEvery is the least time between two stacks from one place.
const logEvery = 10 * time.Second

var places = [...]struct {
	name  string
	count atomic.Uint64
	log   rate.Sometimes
}{
	HTTP:    {name: "http", log: rate.Sometimes{Interval: logEvery}},
	Stream:  {name: "stream", log: rate.Sometimes{Interval: logEvery}},
	DNS:     {name: "dns", log: rate.Sometimes{Interval: logEvery}},
	Compile: {name: "compile", log: rate.Sometimes{Interval: logEvery}},
	Pins:    {name: "pins", log: rate.Sometimes{Interval: logEvery}},
	Apply:   {name: "apply", log: rate.Sometimes{Interval: logEvery}},
}

// Recover, when it is deferred, stops a panic and then calls cleanUp, which may be
// nil. A panic in cleanUp is stopped too. Without a panic it allocates nothing.
func (p Place) Recover(cleanUp func()) {
	if value := recover(); value != nil {
		if p.record(value); cleanUp != nil {
			p.Catch(cleanUp)
		}
	}
}

// Catch calls f, and reports whether it panicked.
func (p Place) Catch(f func()) (panicked bool) {
	defer func() {
		if value := recover(); value != nil {
			p.record(value)
			panicked = true
		}
	}()
	f()
	return false
}

// Raises is [Place.Catch] for repeating a panic that has been counted, to find its cause.
func Raises(f func()) (panicked bool) {
	defer func() { panicked = recover() != nil }()
	f()
	return false
}

func (p Place) record(value any) {
	place := &places[p]
	count := place.count.Add(1)
	place.log.Do(func() {
		slog.Error("recovered from a panic, which is a bug in Limpet; please report it",
			"place", place.name, "count", count, "panic", fmt.Sprintf("%.1000s", fmt.Sprint(value)), "stack", string(debug.Stack()))
	})
}

// Count returns how many panics have been stopped in the place.
func (p Place) Count() uint64 { return places[p].count.Load() }

// Register adds the counts to a registry.
func Register(metrics prometheus.Registerer) {
	for i := range places {
		metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name:        "limpet_panics_total",
			Help:        "Bugs that cost one connection, query or object, by place. The log has their stacks.",
			ConstLabels: prometheus.Labels{"place": places[i].name},
		}, func() float64 { return float64(Place(i).Count()) }))
	}
}

// MustReturn calls f, which takes locks that a stopped panic may have left locked. If there
// has been one and f outlasts the limit, the process ends: only a restart frees the lock.
func MustReturn(limit time.Duration, f func()) {
	returned := make(chan struct{})
	defer close(returned)
	defer time.AfterFunc(limit/2, func() {
		select { // a second wait, since a pause of the whole process ends the first
		case <-returned:
		case <-time.After(limit / 2):
			for i := range places {
				if Place(i).Count() > 0 {
					panic("an earlier panic has left a lock held")
				}
			}
		}
	}).Stop()
	f()
}
