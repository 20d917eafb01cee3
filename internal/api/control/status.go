package control

import (
	"net/http"

	"limpet.dev/limpet/internal/api/drain"
	"limpet.dev/limpet/internal/api/status"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/session/journal"
)

const statusMoves = 200

type statusAnswer interface {
	Status | Store | drain.Load | status.Report | status.History | status.View
}

// Status is one replica's state.
type Status struct {
	Store    Store             `json:"store"`
	Pools    []Pool            `json:"pools"`
	Moves    []Move            `json:"moves"`
	Findings []finding.Finding `json:"findings"`
}

// Store describes where pins are kept.
type Store = status.Store

// A Pool is a Service's pods.
type Pool struct {
	Name    string       `json:"name"`
	Pins    int          `json:"pins"`
	Waiting int          `json:"waiting"`
	Pods    []drain.Load `json:"pods"`
}

func (s *Server) addStatus(mux *http.ServeMux) {
	mux.HandleFunc("GET /api/v1/status", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, s.status()) })
	mux.HandleFunc("GET /api/v1/store", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, s.Store()) })
	mux.HandleFunc("GET /api/v1/pods/{namespace}/{name}", func(w http.ResponseWriter, r *http.Request) {
		reply(w, http.StatusOK, drain.Of(s.Pools.All(), r.PathValue("namespace")+"/"+r.PathValue("name")))
	})
	s.addOwnView(mux)
}

func (s *Server) status() Status {
	all := Status{Store: s.Store(), Pools: []Pool{}, Moves: []Move{}, Findings: s.findings()}
	for _, pool := range s.Pools.InUse() {
		stats := pool.Stats()
		p := Pool{Name: pool.Name(), Pins: stats.Pins, Waiting: stats.Waiting, Pods: []drain.Load{}}
		for _, m := range pool.Members() {
			p.Pods = append(p.Pods, drain.OfMember(m))
		}
		all.Pools = append(all.Pools, p)
	}
	for _, m := range s.Pools.Journal().Query(journal.Filter{Limit: statusMoves}).Entries {
		all.Moves = append(all.Moves, Move{Time: m.Time.UTC(), Pool: m.Pool, Key: m.Key.String(), From: m.From, To: m.To, Cause: string(m.Trigger)})
	}
	return all
}
