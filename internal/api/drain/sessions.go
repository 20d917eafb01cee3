package drain

import (
	"encoding/json"
	"net/http"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/pools"
)

// maxListings bounds the listings of all pods that are in memory at once.
const maxListings = 8

// registerSessions adds the routes that a [Survey] calls. Each answers with a line of JSON for each pod.
func registerSessions(mux *http.ServeMux, registry *pools.Registry) {
	mux.HandleFunc("GET "+sessionsPath+"/{namespace}/{name}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(Of(registry.All(), podOf(r))) // the peer has gone
	})
	listings := make(chan struct{}, maxListings)
	mux.HandleFunc("GET "+sessionsPath, func(w http.ResponseWriter, _ *http.Request) {
		select {
		case listings <- struct{}{}:
			defer func() { <-listings }()
		default:
			http.Error(w, "too many listings are being read; ask again", http.StatusServiceUnavailable)
			return
		}
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(peerTimeout))
		w.Header().Set("Content-Type", "application/jsonl")
		encoder := json.NewEncoder(w)
		for _, l := range ofAll(registry) {
			if encoder.Encode(l) != nil {
				return
			}
		}
	})
}

// ofAll is [Of] for every pod that a door serves, or has served before its route was removed.
func ofAll(registry *pools.Registry) map[string]Load {
	inUse := map[*affinity.Pool]bool{}
	for _, pool := range registry.InUse() {
		inUse[pool] = true
	}
	loads := map[string]Load{}
	for _, pool := range registry.All() {
		for _, m := range pool.Members() {
			if !inUse[pool] && m.Connections() == 0 && m.LastUsed().IsZero() {
				continue
			}
			l := OfMember(m)
			if other, ok := loads[l.Pod]; ok {
				l = l.plus(other)
			}
			loads[l.Pod] = l
		}
	}
	return loads
}
