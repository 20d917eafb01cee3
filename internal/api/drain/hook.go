package drain

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"limpet.dev/limpet/internal/api/admin"
	"limpet.dev/limpet/internal/api/replicas"
	"limpet.dev/limpet/internal/session/pools"
)

const (
	defaultQuiet   = 30 * time.Second
	defaultTimeout = 5 * time.Minute
	maxTimeout     = 24 * time.Hour
	checkEvery     = 250 * time.Millisecond
)

// A Hook answers the preStop hooks of application pods. It only reads, so it
// may be on the admin address, which the cluster can reach.
type Hook struct {
	Pools *pools.Registry
	// Peers, if set, is the pool of Limpet's own replicas, whose sessions count too.
	Peers string
	// Ready says why this replica cannot answer for its sessions.
	Ready func() error
	// Lookup is nil without a cluster.
	Lookup Lookup

	client *replicas.Client
}

// Register adds the hook's routes.
func (h *Hook) Register(mux *http.ServeMux) {
	h.client = replicas.NewClient()
	registerSessions(mux, h.Pools)
	mux.HandleFunc("GET /drain/{namespace}/{name}", h.hold)
}

func podOf(r *http.Request) string { return r.PathValue("namespace") + "/" + r.PathValue("name") }

func (h *Hook) hold(w http.ResponseWriter, r *http.Request) {
	quiet, quietErr := duration(r, "quiet", defaultQuiet)
	timeout, timeoutErr := duration(r, "timeout", defaultTimeout)
	if err := errors.Join(quietErr, timeoutErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	release, ok := admin.Hold(r.Context())
	if !ok {
		http.Error(w, "too many pods are being held already; ask again", http.StatusServiceUnavailable)
		return
	}
	defer release()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	started, checked, pod := time.Now(), false, podOf(r)
	survey := &Survey{client: h.client, pod: pod}
	for {
		if err := h.Ready(); err != nil { // the hook's retry reaches another replica
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		report := h.report(r.Context(), survey)
		load := report.Load(pod)
		if !checked && h.dismiss(w, r, load) {
			return
		}
		checked = true
		switch {
		case report.Quiet(pod, quiet):
			fmt.Fprintf(w, "quiet: %d idle sessions\n", load.Sessions)
			return
		case time.Since(started) >= timeout:
			fmt.Fprintf(w, "deadline: %d sessions and %d connections remain\n", load.Sessions, load.Connections)
			return
		}
		select {
		case <-r.Context().Done():
			return
		case <-time.After(checkEvery):
		}
	}
}

// dismiss answers at once for a pod that is not to be held. When the cluster cannot say, a
// pod that is in a pool is held: a late restart costs less than moved sessions.
func (h *Hook) dismiss(w http.ResponseWriter, r *http.Request, load Load) bool {
	deleted, err := true, error(nil)
	if h.Lookup != nil {
		deleted, err = h.Lookup(r.Context(), r.PathValue("namespace"), r.PathValue("name"))
	} else if load.State == Gone {
		err = errNoPod
	}
	switch {
	case err == nil && !deleted: // the kubelet runs the hook for a failed liveness probe too
		fmt.Fprintln(w, "restart: the pod is not being deleted, so it is not held")
	case err == nil || load.State != Gone:
		return false
	case errors.Is(err, errNoPod):
		http.Error(w, fmt.Sprintf("Limpet serves no pod %.320q; the path is /drain/NAMESPACE/NAME", podOf(r)), http.StatusNotFound)
	default:
		http.Error(w, "no Service lists the pod, and the API server does not say whether it exists; ask again", http.StatusServiceUnavailable)
	}
	return true
}

func duration(r *http.Request, name string, otherwise time.Duration) (time.Duration, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > maxTimeout {
		return 0, fmt.Errorf("%s must be a duration such as 30s, up to %s", name, maxTimeout)
	}
	return d, nil
}

// report asks the replicas, of which this is one. Without any it answers by itself.
func (h *Hook) report(ctx context.Context, s *Survey) Report {
	if peers := replicas.In(h.Pools.Find(h.Peers)); len(peers) > 0 {
		return s.Ask(ctx, peers)
	}
	return s.report([]replicas.Answer[[]Load]{{Value: []Load{Of(h.Pools.All(), s.pod)}}}, time.Now())
}
