// Package probe tests whether sessions stick at a live HTTP endpoint, whatever serves it.
package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/sync/errgroup"
)

const (
	// Placeholder, in the URL or a header, becomes a different key for each session.
	Placeholder = "{key}"

	maxRequests = 100_000
	concurrency = 8
	maxBody     = 1 << 20
)

// Options describe a test.
type Options struct {
	URL string
	// Headers are lines such as "X-User: {key}". Host sets the TLS name too.
	Headers []string
	// PodHeader or PodPattern tells pods apart: by a response header, or by the first
	// group that matches in the body. With neither, the usual ones are tried.
	PodHeader, PodPattern string
	// Each of Sessions makes Requests, with Interval between them.
	Sessions, Requests int
	Interval, Timeout  time.Duration
	// Insecure accepts any certificate.
	Insecure bool
}

// A test is one run.
type test struct {
	Options
	header http.Header
	client *http.Client
	marker marker
	keyed  bool
}

// Run sends the sessions' GET requests, each on a new connection, and judges the
// answers. It fails if they do not allow a judgement.
func Run(ctx context.Context, options Options) (*Result, error) {
	t, err := newTest(options)
	if err != nil {
		return nil, err
	}
	if err := t.findMarker(ctx); err != nil {
		return nil, err
	}
	sessions := make([]*session, t.Sessions)
	for i := range sessions {
		sessions[i] = newSession()
	}
	for round := range t.Requests {
		if round > 0 {
			select {
			case <-ctx.Done():
			case <-time.After(t.Interval):
			}
		}
		// In a fixed order, a balancer that only takes turns could pass for sticky.
		rand.Shuffle(len(sessions), func(i, j int) { sessions[i], sessions[j] = sessions[j], sessions[i] })
		var requests errgroup.Group
		requests.SetLimit(concurrency)
		for _, s := range sessions {
			requests.Go(func() error {
				t.visit(ctx, s)
				return ctx.Err()
			})
		}
		if err := requests.Wait(); err != nil {
			return nil, err
		}
	}
	return t.judge(sessions)
}

func newTest(o Options) (*test, error) {
	t := &test{Options: o, header: http.Header{"User-Agent": {"limpet-doctor"}}, keyed: strings.Contains(o.URL, Placeholder)}
	u, err := url.Parse(strings.ReplaceAll(o.URL, Placeholder, "key"))
	switch {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("--url: write one that starts with http:// or https://")
	case o.Sessions < 2 || o.Requests < 2:
		return nil, errors.New("--sessions and --requests must each be at least 2")
	case o.Sessions > maxRequests/o.Requests:
		return nil, fmt.Errorf("--sessions times --requests may be at most %d", maxRequests)
	case o.Timeout <= 0:
		return nil, errors.New("--timeout must be more than zero")
	case o.PodHeader != "" && o.PodPattern != "":
		return nil, errors.New("give --pod-header or --pod-pattern, not both")
	}
	if t.marker.header = o.PodHeader; o.PodPattern != "" {
		if t.marker.pattern, err = regexp.Compile(o.PodPattern); err != nil {
			return nil, fmt.Errorf("--pod-pattern: %w", err)
		}
	}
	given := http.Header{}
	for _, line := range o.Headers {
		name, value, ok := strings.Cut(line, ":")
		if value = strings.TrimSpace(value); !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("--header %.40q: write NAME: VALUE", line)
		}
		given.Add(name, value)
		t.header[http.CanonicalHeaderKey(name)] = given.Values(name)
		t.keyed = t.keyed || strings.Contains(value, Placeholder)
	}
	// One TLS name serves all sessions: a key in the host stands under a wildcard certificate.
	site := url.URL{Host: strings.ReplaceAll(t.header.Get("Host"), Placeholder, "key")}
	t.client = &http.Client{
		Timeout: o.Timeout,
		// A connection that is kept alive stays on its pod with no affinity at all.
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, ForceAttemptHTTP2: true, MaxResponseHeaderBytes: maxBody,
			TLSClientConfig: &tls.Config{InsecureSkipVerify: o.Insecure, ServerName: site.Hostname()},
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return t, nil
}
