package cluster

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/finding"
)

const (
	// reporterQPS keeps thousands of new Ingresses from crowding out other clients.
	reporterQPS = 50
	// fieldManager is who the API server says wrote our fields.
	fieldManager = "limpet"
)

// ReporterOptions say which addresses Ingresses get. With none, their status is left alone.
type ReporterOptions struct {
	// PublishAddresses are IP addresses or host names.
	PublishAddresses []string
	// PublishService, as namespace/name, is a Service whose addresses are published.
	PublishService string
	Log            *slog.Logger
}

// A Report is everything that holds now. It replaces the one before.
type Report struct {
	// Ingresses are those that Limpet serves.
	Ingresses []*networkingv1.Ingress
	// Classes are all the IngressClasses.
	Classes  []*networkingv1.IngressClass
	Findings []finding.Finding
}

// A Reporter writes Ingress status, and findings as Events. Every replica may run
// one: their writes are the same, and each is made once.
type Reporter struct {
	client    *client
	log       *slog.Logger
	published *published
	report    atomic.Pointer[Report]

	wakeStatus, wakeEvents chan struct{}
}

// NewReporter returns a reporter, which does nothing until it is run.
func NewReporter(config *rest.Config, options ReporterOptions) (*Reporter, error) {
	if len(options.PublishAddresses) > 0 && options.PublishService != "" {
		return nil, errors.New("give --publish-address or --publish-service, not both")
	}
	client, err := newClient(config, reporterQPS)
	if err != nil {
		return nil, err
	}
	r := &Reporter{client: client, log: orDiscard(options.Log), wakeStatus: make(chan struct{}, 1), wakeEvents: make(chan struct{}, 1)}
	if r.published, err = newPublished(options, r.log, r.wakeStatus); err != nil {
		return nil, err
	}
	return r, nil
}

// Report never blocks. The caller must not change the report afterwards.
func (r *Reporter) Report(report Report) {
	r.report.Store(&report)
	signal(r.wakeStatus)
	signal(r.wakeEvents)
}

// Addresses returns the IP addresses and host names that are published, sorted.
// ok is false until the Service that has them has been read.
func (r *Reporter) Addresses() (addresses []string, ok bool) { return r.published.get() }

// Run writes until ctx ends. It leaves the status in place: other replicas go on.
func (r *Reporter) Run(ctx context.Context) {
	var writers sync.WaitGroup
	defer writers.Wait()
	if r.published.service.Name != "" {
		writers.Go(func() { r.published.follow(ctx, r.client) })
	}
	status, events := newStatusWriter(r.client, r.log), newEventWriter(r.client, r.log)
	writers.Go(func() {
		r.each(ctx, r.wakeEvents, func(report *Report) { events.write(ctx, report.Findings, time.Now()) })
	})
	r.each(ctx, r.wakeStatus, func(report *Report) {
		if addresses, _ := r.Addresses(); len(addresses) > 0 || r.published.inner.Load() {
			status.write(ctx, report, addresses, time.Now())
		}
	})
}

// each calls write with every new report, and each second for what is left to retry.
func (r *Reporter) each(ctx context.Context, wake <-chan struct{}, write func(*Report)) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-ticker.C:
		}
		if report := r.report.Load(); report != nil {
			write(report)
			sleep(ctx, 100*time.Millisecond) // a pass walks the whole report, so not one for each
		}
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// A complaint logs a failure that keeps coming back once a minute.
type complaint struct {
	log  *slog.Logger
	last time.Time
}

func (c *complaint) warn(ctx context.Context, message string, args ...any) {
	if ctx.Err() == nil && time.Since(c.last) > time.Minute {
		c.last = time.Now()
		c.log.Warn(message, args...)
	}
}

// doubling is first after no tries, and twice as long after each, up to ten minutes.
func doubling(first time.Duration, tries int) time.Duration {
	return min(first<<min(tries, 12), 10*time.Minute)
}
