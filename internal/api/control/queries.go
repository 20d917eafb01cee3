package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
)

const maxBody = 64 << 10

type queryAnswer interface {
	Pins | Locations | Story | Moves | Changed
}

func (s *Server) addQueries(mux *http.ServeMux) {
	// Queries are posted, because keys are often secrets and URLs end up in logs.
	mux.Handle("POST /api/v1/where", query(s.where))
	mux.Handle("POST /api/v1/why", query(s.why))
	mux.Handle("POST /api/v1/moves", query(s.moves))
	mux.Handle("POST /api/v1/pins/list", query(s.list))
	mux.Handle("POST /api/v1/pins/drop", query(s.drop))
	mux.Handle("POST /api/v1/pins/move", query(s.move))
}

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
