package control

import (
	"compress/gzip"
	"context"
	"embed"
	"encoding/json"
	"io/fs"
	"net/http"
	"os"
	"strings"

	"limpet.dev/limpet/internal/api/status"
)

//go:embed page
var pageFiles embed.FS

func addPage(mux *http.ServeMux) {
	files, _ := fs.Sub(pageFiles, "page") // fails only for an invalid name
	server := http.FileServerFS(files)
	mux.Handle("GET /{$}", server)
	mux.Handle("GET /{file}", server)
}

// addView serves the page's rows. The request is posted, since its filter may be a key that was typed there.
func addView(mux *http.ServeMux, view func(context.Context, status.Request) status.View) {
	mux.HandleFunc("POST /api/v1/page/view", func(w http.ResponseWriter, r *http.Request) {
		var request status.Request
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&request); err != nil {
			reply(w, http.StatusBadRequest, Problem{"the page's request is not valid: " + err.Error()})
			return
		}
		reply(w, http.StatusOK, view(r.Context(), request))
	})
}

// addOwnView serves this replica's view, and what a [Dashboard] needs for that of all.
func (s *Server) addOwnView(mux *http.ServeMux) {
	name, _ := os.Hostname() // the page can do without
	only := []status.Replica[self]{{Identity: status.Identity{Name: name}, Source: self{s}}}
	board := &status.Board[self]{Find: func(context.Context) ([]status.Replica[self], error) { return only, nil }}
	addView(mux, board.View)
	mux.HandleFunc("GET /api/v1/page/report", func(w http.ResponseWriter, r *http.Request) { replyPacked(w, r, s.report()) })
	mux.HandleFunc("GET /api/v1/page/history", func(w http.ResponseWriter, r *http.Request) {
		span, err := status.ParseSpan(r.URL.Query())
		if err != nil {
			reply(w, http.StatusBadRequest, Problem{err.Error()})
			return
		}
		replyPacked(w, r, s.Recorder.History(span))
	})
}

func (s *Server) report() status.Report { return s.Recorder.Report(s.Store(), s.findings()) }

// self is the [status.Source] of this process.
type self struct{ server *Server }

func (s self) Report(context.Context) (status.Report, error) { return s.server.report(), nil }

func (s self) History(_ context.Context, span status.Span) (status.History, error) {
	return s.server.Recorder.History(span), nil
}

// replyPacked spares the API server, which passes these answers on every few seconds.
func replyPacked[T status.Report | status.History](w http.ResponseWriter, r *http.Request, body T) {
	if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		reply(w, http.StatusOK, body)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Encoding", "gzip")
	packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only for an invalid level
	_ = json.NewEncoder(packed).Encode(body)            // the client has gone
	_ = packed.Close()
}
