package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/pools"
)

func TestWhichPodsAreHeld(t *testing.T) {
	registry := pools.New(pools.Options{Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()})
	registry.Pool("a/web").Update([]affinity.Pod{{Name: "a/listed", State: affinity.Ready}})
	says := func(deleted bool, err error) Lookup {
		return func(context.Context, string, string) (bool, error) { return deleted, err }
	}
	for name, c := range map[string]struct {
		lookup           Lookup
		listed, unlisted string
	}{
		"being deleted":       {says(true, nil), "200 deadline", "200 quiet"},
		"failed its liveness": {says(false, nil), "200 restart", "200 restart"},
		"not in the cluster":  {says(false, errNoPod), "200 deadline", "404"},
		"no API server":       {says(false, errors.New("refused")), "200 deadline", "503"},
		"files":               {nil, "200 deadline", "404"},
	} {
		mux := http.NewServeMux()
		(&Hook{Pools: registry, Ready: func() error { return nil }, Lookup: c.lookup}).Register(mux)
		for pod, want := range map[string]string{"listed": c.listed, "unlisted": c.unlisted} {
			w := httptest.NewRecorder()
			mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/drain/a/"+pod+"?quiet=0s&timeout=0s", nil))
			if got := fmt.Sprint(w.Code, " ", w.Body); !strings.HasPrefix(got, want) {
				t.Errorf("%s, %s: %q, want %q", name, pod, got, want)
			}
		}
	}
}
