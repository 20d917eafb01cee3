// Package rules decides what the HTTP door does with a request: its route, its
// pod, and the changes to its head and to that of the response. It does no I/O
// on the common path and knows no wire format, so every HTTP version shares it.
package rules

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"runtime"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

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
	// AccessLog, if set, gets a line of JSON for each request.
	AccessLog io.Writer
	Log       *slog.Logger
	Metrics   prometheus.Registerer
}

// Rules compile sites into routers, which share its log and metrics.
type Rules struct {
	opts      Options
	meters    *meters
	access    *accessLog // nil when off
	auth      *authClient
	passwords passwords
	doubts    *clientaddr.Reporter
	// hashing has a slot for each password that may be hashed at one time.
	hashing    chan struct{}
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
	r := &Rules{opts: opts, meters: newMeters(), selfSigned: sync.OnceValues(selfSigned)}
	r.auth, r.hashing = newAuthClient(), make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))
	r.doubts = clientaddr.NewReporter("http", opts.Log, opts.Metrics)
	if opts.AccessLog != nil {
		r.access = &accessLog{out: opts.AccessLog, log: opts.Log, dropped: r.meters.dropped}
	}
	if opts.Metrics != nil {
		opts.Metrics.MustRegister(r.meters, r.meters.dropped)
	}
	return r
}

// Flush closes idle connections to auth services, and waits until the access log
// is written or ctx ends. Call it after the last request.
func (r *Rules) Flush(ctx context.Context) error {
	r.auth.closeIdle()
	if r.access == nil {
		return nil
	}
	return r.access.flush(ctx)
}
