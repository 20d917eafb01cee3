package serve

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/internal/app/tracing"
	"limpet.dev/limpet/internal/door/accesslog"
	"limpet.dev/limpet/internal/door/dns"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/door/stream"
	"limpet.dev/limpet/internal/limits/grace"
	"limpet.dev/limpet/internal/limits/logqueue"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/model/snapshot"
)

// doors share one set of pools, so a client gets one pod at all of them.
type doors struct {
	rules  *rules.Rules
	http   *httpgw.Door
	stream *stream.Door
	dns    *dns.Door // nil unless asked for

	accessLog *logqueue.Queue
	traces    *sdktrace.TracerProvider // nil unless asked for

	// beforeFirst, if set, runs when the pools have their pods and no door has a snapshot.
	beforeFirst func()

	mu     sync.Mutex // keeps a late snapshot from opening sockets during shutdown
	closed bool
}

func newDoors(c Config, pools snapshot.Pools, metrics prometheus.Registerer) (d *doors, err error) {
	d = &doors{accessLog: accesslog.NewQueue(c.AccessLog, c.Log, metrics)}
	var accessLog io.Writer
	if c.AccessLog != nil {
		accessLog = d.accessLog
	}
	var tracer trace.Tracer
	if c.TraceEndpoint != "" {
		if d.traces, err = tracing.New(c.TraceEndpoint, c.Log); err != nil {
			return nil, fmt.Errorf("--trace-endpoint: %w", err)
		}
		tracer = d.traces.Tracer("limpet.dev/limpet")
	}
	clients := c.Compile.Clients
	if _, open := c.Listen[DNS]; open {
		d.dns, err = dns.New(dns.Options{
			Pools: pools, ClusterDomain: c.ClusterDomain, Upstreams: c.DNSUpstreams,
			Trusted: clients.DNS.Trusted, Direct: clients.DNS.Direct, Log: c.Log, Metrics: metrics,
		})
		if err != nil {
			return nil, err
		}
	}
	d.stream = stream.New(stream.Options{
		Pools: pools, Bind: c.StreamBind, Trusted: clients.HTTP.Trusted, Direct: clients.HTTP.Direct,
		ProxyProtocol: slices.Contains(c.ProxyProtocol, Stream), AccessLog: accessLog, Log: c.Log, Metrics: metrics,
		MaxConnections: c.Limits.StreamConnections, MaxFlows: c.Limits.Flows, FlowTimeout: c.Limits.FlowTimeout,
	})
	d.rules = rules.New(rules.Options{
		Pools: pools, Trusted: clients.HTTP.Trusted, Direct: clients.HTTP.Direct, Cookies: c.Cookies,
		AccessLog: accessLog, Tracer: tracer, Log: c.Log, Metrics: metrics,
	})
	d.http = httpgw.New(httpgw.Options{
		Rules: d.rules, Trusted: clients.HTTP.Trusted, Intercept: d.stream.Intercept, Log: c.Log, Metrics: metrics,
		ProxyHTTP: slices.Contains(c.ProxyProtocol, HTTP), ProxyHTTPS: slices.Contains(c.ProxyProtocol, HTTPS),
		MaxConnections: c.Limits.Connections, HeaderTimeout: c.Limits.HeaderTimeout, IdleTimeout: c.Limits.IdleTimeout, StallTimeout: c.Limits.StallTimeout,
		BodyDir: c.Limits.BodyDir, BodyLimit: min(int64(c.Limits.BodyMiB), 1<<36) << 20,
	})
	return d, nil
}

func (d *doors) apply(s *snapshot.Snapshot) []finding.Finding {
	if run := d.beforeFirst; run != nil {
		d.beforeFirst = nil
		run()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	if d.dns != nil {
		d.dns.Apply(s)
	}
	return append(d.http.Apply(s), d.stream.Apply(s)...)
}

func (d *doors) lookUps() []lookup.Door {
	if d.dns == nil {
		return []lookup.Door{d.http, d.stream}
	}
	return []lookup.Door{d.http, d.stream, d.dns}
}

func (d *doors) serve(tasks *errgroup.Group, listeners map[string]net.Listener) {
	for _, name := range []string{HTTP, HTTPS} {
		if l, open := listeners[name]; open {
			tasks.Go(func() error { return d.http.Serve(l, name == HTTPS) })
		}
	}
	if d.dns != nil {
		tasks.Go(d.dns.Serve)
	}
}

// shutdown lets connections go on until ctx ends, and ends the long ones within that window.
// Only its first call does anything.
func (d *doors) shutdown(ctx context.Context, long grace.Window) {
	d.mu.Lock()
	again := d.closed
	d.closed = true
	d.mu.Unlock()
	if again {
		return
	}
	d.http.EndLongConnections(long)
	d.stream.EndLongConnections(long)
	// A door's only error is that ctx ended, which the caller sees.
	var closing sync.WaitGroup
	closing.Go(func() { _ = d.http.Shutdown(ctx) })
	closing.Go(func() { _ = d.stream.Shutdown(ctx) })
	if d.dns != nil {
		closing.Go(func() { _ = d.dns.Shutdown(ctx) })
	}
	closing.Wait()
}

// flush sends what the doors have recorded, until ctx ends. Call it after the last request.
func (d *doors) flush(ctx context.Context) {
	d.rules.Close()
	if _ = d.accessLog.Flush(ctx); d.traces != nil {
		_ = d.traces.Shutdown(ctx)
	}
}
