package cluster

import (
	"math"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
)

// WithBackoff returns a configuration whose failed requests are repeated ever more slowly,
// down to one in 15 to 30 s. It is for a process that runs on every node: thousands that
// retried as promptly as a gateway does would keep an API server from coming back.
func WithBackoff(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &backoff{next: next} })
	return config
}

// A backoff is below client-go, so that it paces the library's own retries too.
type backoff struct {
	next http.RoundTripper
	// failing has a *wait.Backoff for each path whose last request failed. One watch
	// has a path to itself, and makes one request at a time.
	failing sync.Map
}

func (b *backoff) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	pauses := &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: 15 * time.Second}
	if earlier, failed := b.failing.LoadAndDelete(request.URL.Path); failed {
		pauses = earlier.(*wait.Backoff)
		sleep(ctx, pauses.Step())
	}
	response, err := b.next.RoundTrip(request)
	if ctx.Err() == nil && (err != nil || turnedAway(response.StatusCode)) {
		b.failing.Store(request.URL.Path, pauses)
	}
	return response, err
}

func (b *backoff) WrappedRoundTripper() http.RoundTripper { return b.next }

func turnedAway(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests ||
		status == http.StatusUnauthorized || status == http.StatusForbidden
}
