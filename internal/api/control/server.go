package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"limpet.dev/limpet/internal/api/drain"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/session/pools"
)

const maxBody = 16 << 10

// An answer is the body of a response.
type answer interface {
	Status | Store | drain.Load | Pins | Locations | Changed | Problem
}

// A Server answers for one replica.
type Server struct {
	Pools    *pools.Registry
	Cookies  *cookie.Keys
	Store    func() Store
	Findings func() []finding.Finding
}

// Handler returns the API and the status page.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/status", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, s.status()) })
	mux.HandleFunc("GET /api/v1/store", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, s.Store()) })
	mux.HandleFunc("GET /api/v1/pods/{namespace}/{name}", func(w http.ResponseWriter, r *http.Request) {
		reply(w, http.StatusOK, drain.Of(s.Pools.All(), r.PathValue("namespace")+"/"+r.PathValue("name")))
	})
	// Queries are posted, because keys are often secrets and URLs end up in logs.
	mux.Handle("POST /api/v1/where", query(s.where))
	mux.Handle("POST /api/v1/pins/list", query(s.list))
	mux.Handle("POST /api/v1/pins/drop", query(s.drop))
	mux.Handle("POST /api/v1/pins/move", query(s.move))
	addPage(mux)
	return localOnly(mux)
}

func (s *Server) status() Status {
	status := Status{Store: s.Store(), Pools: []Pool{}, Moves: []Move{}, Findings: append([]finding.Finding{}, s.Findings()...)}
	for _, pool := range s.Pools.InUse() {
		stats := pool.Stats()
		p := Pool{Name: pool.Name(), Pins: stats.Pins, Waiting: stats.Waiting, Pods: []drain.Load{}}
		for _, m := range pool.Members() {
			p.Pods = append(p.Pods, drain.OfMember(m))
		}
		status.Pools = append(status.Pools, p)
	}
	for _, m := range s.Pools.RecentMoves() {
		status.Moves = append(status.Moves, Move{m.Time.UTC(), m.Pool, m.Key.String(), m.From, m.To, string(m.Cause)})
	}
	return status
}

// A refusal is an error with its status.
type refusal struct {
	status int
	error
}

func refuse(status int, message string) error { return refusal{status, errors.New(message)} }

func query[T answer](handle func(context.Context, Query) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		q, err := readQuery(w, r)
		var result T
		if err == nil {
			result, err = handle(r.Context(), q)
		}
		if err == nil {
			reply(w, http.StatusOK, result)
			return
		}
		failure := refusal{status: http.StatusServiceUnavailable}
		errors.As(err, &failure)
		reply(w, failure.status, Problem{err.Error()})
	})
}

func readQuery(w http.ResponseWriter, r *http.Request) (q Query, err error) {
	// A form on another site cannot send this type.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return q, refuse(http.StatusUnsupportedMediaType, "send the query with Content-Type: application/json")
	}
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&q); err != nil {
		return q, refuse(http.StatusBadRequest, fmt.Sprintf("the query is not valid JSON of at most %d bytes: %v", maxBody, err))
	}
	return q, nil
}

func reply[T answer](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}

// localOnly keeps out web pages in the operator's browser, which can reach
// loopback directly or through a name that they rebind to it.
func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Cache-Control", "no-store")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		switch origin := r.Header.Get("Origin"); {
		case !isOwnHost(r):
			reply(w, http.StatusForbidden, Problem{"the Host header is not this address; use localhost or the address itself"})
		case origin != "" && origin != "http://"+r.Host:
			reply(w, http.StatusForbidden, Problem{"requests from other origins are refused"})
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOwnHost ignores the port, which a port-forward changes.
func isOwnHost(r *http.Request) bool {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	addr, err := netip.ParseAddr(host)
	if err != nil {
		return strings.EqualFold(host, "localhost")
	}
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return addr.IsLoopback() || addr == clientaddr.AddrOf(local).Addr()
}
