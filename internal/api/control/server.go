package control

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"limpet.dev/limpet/internal/api/status"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/session/pools"
)

// An answer is the body of a response.
type answer interface {
	statusAnswer | queryAnswer | Problem
}

// A Server answers for one replica.
type Server struct {
	Pools    *pools.Registry
	Cookies  *cookie.Keys
	Store    func() Store
	Recorder *status.Recorder
	Doors    []lookup.Door
	Findings func() []finding.Finding
}

// Handler returns the API and the status page.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	s.addStatus(mux)
	s.addQueries(mux)
	addPage(mux)
	return localOnly(mux)
}

// A refusal is an error with its status.
type refusal struct {
	status int
	error
}

func refuse(status int, message string) error { return refusal{status, errors.New(message)} }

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
