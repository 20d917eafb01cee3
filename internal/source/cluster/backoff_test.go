package cluster

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/model/objects"
)

// A downServer answers every request with its status, or refuses the connection.
type downServer struct {
	status   int
	requests atomic.Int32
}

func (d *downServer) RoundTrip(*http.Request) (*http.Response, error) {
	if d.requests.Add(1); d.status == 0 {
		return nil, syscall.ECONNREFUSED
	}
	return &http.Response{StatusCode: d.status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(""))}, nil
}

func TestBackoffSparesAServerThatIsDown(t *testing.T) {
	for _, status := range []int{0, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			server := &downServer{status: status}
			source, err := New(WithBackoff(&rest.Config{Host: "http://api.invalid", Transport: server}), Options{Kinds: []string{string(objects.Service)}})
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			err = source.Run(ctx)
			if n := server.requests.Load(); n < 15 || n > 50 || err != nil && !errors.Is(err, ctx.Err()) {
				t.Errorf("status %d: %d requests in ten minutes, want one in 15 to 30 s; %v", status, n, err)
			}
		})
	}
}
