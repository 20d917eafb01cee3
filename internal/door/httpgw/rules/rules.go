// Package rules decides what the HTTP door does with a request, by taking it through
// the stages that stages.go lists. It does no I/O on the common path and knows no wire
// format, so every HTTP version shares it.
package rules

import (
	"cmp"
	"crypto/tls"
	"io"
	"log/slog"
	"maps"
	"runtime"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"

	"limpet.dev/limpet/internal/door/httpgw/observe"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/limits/ratelimit"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/session/cookie"
)

// Options are what stays the same from one snapshot to the next. Only Pools is required.
type Options struct {
	Pools   snapshot.Pools
	Trusted clientaddr.Trusted
	Direct  clientaddr.Direct
	Cookies *cookie.Keys
	// AccessLog, if set, gets a line of JSON for each request. It must not block.
	AccessLog io.Writer
	// Tracer, if set, makes a span of each request.
	Tracer  trace.Tracer
	Log     *slog.Logger
	Metrics prometheus.Registerer
	// DecoderMemory is the bytes for decompressing bodies to find keys. Zero follows the process's budget.
	DecoderMemory int64
}

// Rules compile sites into routers, which share its log and metrics.
type Rules struct {
	opts       Options
	meters     *observe.Meters
	auth       *authClient
	mirrorer   *mirrorer
	retries    prometheus.Counter
	passwords  passwords
	decoders   decoders
	zones      *ratelimit.Zones
	clients    request.Clients
	selfSigned func() (*tls.Certificate, error)
	// appCookies has the id of each issuer whose cookie a pod has set itself.
	appCookies sync.Map
}

// New returns rules with the given options.
func New(opts Options) *Rules {
	if opts.Cookies == nil {
		opts.Cookies = cookie.Random()
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	r := &Rules{opts: opts, meters: observe.NewMeters(), selfSigned: sync.OnceValues(selfSigned)}
	r.auth, r.passwords.hashing = newAuthClient(), make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))
	r.decoders = newDecoders(cmp.Or(opts.DecoderMemory, int64(budget.Process().HTTPBuffers/2)))
	r.mirrorer = newMirrorer()
	r.retries = prometheus.NewCounter(prometheus.CounterOpts{Name: "limpet_http_retries_total", Help: "Requests that a rule's retry has sent again."})
	r.zones = ratelimit.New(budget.Process().RateClients)
	r.clients.Trusted, r.clients.Direct = opts.Trusted, opts.Direct
	r.clients.Doubts = clientaddr.NewReporter("http", opts.Log, opts.Metrics)
	if opts.Metrics != nil {
		opts.Metrics.MustRegister(r.meters, r.retries, r.mirrorer.results)
	}
	return r
}

// Close ends the copies for mirrors, and closes idle connections to auth services. Call it after the last request.
func (r *Rules) Close() {
	r.mirrorer.stop()
	r.auth.closeIdle()
}

// Retain ends the series of the pools that none of these routers has a route to, and the counts of other limits.
func (r *Rules) Retain(routers ...*Router) {
	pools := 1
	for _, router := range routers {
		pools += len(router.meters)
	}
	kept, zones := make(map[string]*observe.Meter, pools), map[finding.Ref]*ratelimit.Zone{}
	for _, router := range routers {
		maps.Copy(kept, router.meters)
		maps.Copy(zones, router.zones)
	}
	r.meters.Retain(kept)
	r.zones.Retain(zones)
}
