// Package writeback writes to a cluster the status of Ingresses and of Gateway API
// objects, and as Events the findings and the losses of pods.
//
// Every replica writes, with no leader. They do not fight, because each computes the
// same, and writes only what differs from the stored object.
package writeback

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/model/finding"
)

const (
	// poll is how often the published addresses are read, and failed writes considered.
	poll = time.Second
	// requestTimeout bounds the calls for one object.
	requestTimeout = 15 * time.Second
	// fieldManager is who the API server says wrote our fields.
	fieldManager = "limpet"
)

// A Cluster is the API server that is written to.
type Cluster interface {
	Typed() *kubeapi.Client
	Dynamic() dynamic.Interface
	// Locate returns nil for an object that does not exist, or cannot.
	Locate(context.Context, finding.Ref) (*corev1.ObjectReference, error)
	// Explain adds the rule that is missing to an error that says Forbidden.
	Explain(err error, verb string, resource schema.GroupResource, namespace string) error
	// Addresses returns where --http and --https are reached, sorted, and whether that is known yet.
	Addresses() (addresses []string, known bool)
	// Internal reports whether Limpet has no outside address, and waits for none.
	Internal() bool
}

// Options configure a [Writer].
type Options struct {
	// Controller, if set, replaces [gatewayapi.DefaultController].
	Controller string
	// Namespace, if set, is the only one that Limpet may list.
	Namespace string
	Log       *slog.Logger
}

// A Report is everything that holds now. It replaces the one before.
type Report struct {
	// Ingresses are those that Limpet serves.
	Ingresses []*networkingv1.Ingress
	// Classes are all the IngressClasses.
	Classes  []*networkingv1.IngressClass
	Gateway  []gatewayapi.Status
	Findings []finding.Finding
}

// A Writer keeps a cluster in step with the latest report.
type Writer struct {
	report atomic.Pointer[Report]
	parts  []part
	losses *lossWriter
}

// A part writes one kind of thing. Each has a goroutine, so that a flood of one holds up no other.
type part struct {
	// write makes the writes that are due. It gets each report, and the latest again every poll.
	write func(context.Context, *Report, time.Time)
	wake  chan struct{}
}

// New returns a writer that does nothing until it runs.
func New(cluster Cluster, options Options) *Writer {
	options.Controller = cmp.Or(options.Controller, gatewayapi.DefaultController)
	losses := newLossWriter(cluster, options.Log)
	return &Writer{losses: losses, parts: []part{
		{losses.write, make(chan struct{}, 1)},
		{newIngressWriter(cluster, options.Log).write, make(chan struct{}, 1)},
		{newGatewayWriter(cluster.Dynamic(), cluster.Addresses, options).write, make(chan struct{}, 1)},
		{newEventWriter(cluster, options.Log).write, make(chan struct{}, 1)},
	}}
}

// Report never blocks. The caller must not change the report afterwards.
func (w *Writer) Report(report Report) {
	w.report.Store(&report)
	for _, p := range w.parts {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}

// Run writes until ctx ends. It leaves the status in place: other replicas go on.
func (w *Writer) Run(ctx context.Context) {
	var parts sync.WaitGroup
	for _, p := range w.parts {
		parts.Go(func() { w.run(ctx, p) })
	}
	parts.Wait()
}

func (w *Writer) run(ctx context.Context, p part) {
	for tick := time.Tick(poll); ; {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-tick:
		}
		if report := w.report.Load(); report != nil {
			p.write(ctx, report, time.Now())
			select { // a pass walks the whole report, so not one for each
			case <-ctx.Done():
			case <-time.After(100 * time.Millisecond):
			}
		}
	}
}

// A rareLog logs a failure that keeps coming back once a minute.
type rareLog struct {
	log  *slog.Logger
	last time.Time
}

func (l *rareLog) warn(ctx context.Context, message string, args ...any) {
	if ctx.Err() == nil && time.Since(l.last) > time.Minute {
		l.last = time.Now()
		l.log.Warn(message, args...)
	}
}

// doubling is first after no tries, and twice as long after each, up to ten minutes.
func doubling(first time.Duration, tries int) time.Duration {
	return min(first<<min(tries, 12), 10*time.Minute)
}

// answered says whether err came from the API server, and not from the way to it.
func answered(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status)
}
