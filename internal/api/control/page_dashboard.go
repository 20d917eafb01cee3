package control

import (
	"context"
	"errors"
	"net/http"

	"limpet.dev/limpet/internal/api/status"
)

// FindReplicas returns the replicas of the moment.
type FindReplicas func(context.Context) ([]status.Replica[Replica], error)

// Fixed finds the replicas at these --control addresses.
func Fixed(replicas Replicas) FindReplicas {
	var all []status.Replica[Replica]
	for _, r := range replicas {
		all = append(all, status.Replica[Replica]{Identity: status.Identity{Name: r.name}, Source: r})
	}
	return func(context.Context) ([]status.Replica[Replica], error) { return all, nil }
}

// Dashboard serves the status page for several replicas, which are a whole installation
// if a cluster lists them. It passes on no request that changes anything.
func Dashboard(find FindReplicas, whole bool) http.Handler {
	board := &status.Board[Replica]{Find: find, Whole: whole}
	mux := http.NewServeMux()
	addPage(mux)
	addView(mux, board.View)
	mux.Handle("POST /api/v1/why", passOn(board, Replicas.Why))
	mux.Handle("POST /api/v1/moves", passOn(board, Replicas.Moves))
	return localOnly(mux)
}

// passOn leaves out the replicas that are away, which the page names already.
func passOn[T answer](board *status.Board[Replica], ask func(Replicas, context.Context, Query) (T, error)) http.Handler {
	return query(func(ctx context.Context, q Query) (none T, err error) {
		replicas := board.Answering(ctx)
		if len(replicas) == 0 {
			return none, errors.New("no replica answers")
		}
		ctx, cancel := context.WithTimeout(ctx, status.AskTimeout)
		defer cancel()
		return ask(replicas, ctx, q)
	})
}

// Report makes a replica a [status.Source].
func (r Replica) Report(ctx context.Context) (status.Report, error) {
	return call[status.Report](ctx, r, "page/report", nil)
}

// History makes a replica a [status.Source].
func (r Replica) History(ctx context.Context, span status.Span) (status.History, error) {
	return call[status.History](ctx, r, "page/history?"+span.Values().Encode(), nil)
}
