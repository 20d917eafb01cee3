package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"github.com/coder/websocket"
	"github.com/dunglas/httpsfv"
)

// A pod has the rooms that Limpet has sent it.
type pod struct {
	gateway string
	mu      sync.Mutex
	rooms   map[string]*room
}

func newPod(gateway string) http.Handler {
	p, mux := &pod{gateway: gateway, rooms: map[string]*room{}}, http.NewServeMux()
	mux.HandleFunc("GET /rooms/{name}", p.join)
	mux.HandleFunc("DELETE /rooms/{name}", p.remove)
	mux.HandleFunc("GET /logs/{name}", p.handOver)
	return mux
}

// A session is what Limpet-Affinity says.
type session struct {
	epoch    int64
	from     string
	draining bool
}

func sessionOf(r *http.Request) (s session, ok bool) {
	header, err := httpsfv.UnmarshalDictionary(r.Header.Values("Limpet-Affinity"))
	if err != nil {
		return s, false
	}
	s.epoch, ok = member[int64](header, "epoch")
	s.from, _ = member[string](header, "from")
	s.draining, _ = member[bool](header, "draining")
	return s, ok
}

func member[T any](d *httpsfv.Dictionary, name string) (value T, ok bool) {
	m, _ := d.Get(name)
	item, _ := m.(httpsfv.Item)
	value, ok = item.Value.(T)
	return value, ok
}

func (p *pod) join(w http.ResponseWriter, r *http.Request) {
	s, ok := sessionOf(r)
	since, err := strconv.ParseUint(r.FormValue("since"), 10, 31)
	if !ok || err != nil && r.FormValue("since") != "" {
		http.Error(w, "join through Limpet, at /rooms/NAME?since=N", http.StatusBadRequest)
		return
	}
	// This comes first even on a draining pod: the next pod will ask this one for the log.
	name := r.PathValue("name")
	room := p.room(name)
	if err := room.advance(s.epoch, func() ([]string, error) { return p.fetchLog(r, s.from, name) }); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	if s.draining { // Limpet closes the room's connections, and sends this request to another pod
		w.Header().Set("Limpet-Replay", "elsewhere")
		w.WriteHeader(http.StatusConflict)
		return
	}
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		for message := range room.follow(ctx, int(since)) {
			if conn.Write(ctx, websocket.MessageText, []byte(message)) != nil {
				return
			}
		}
	}()
	// Read answers a close frame, so by then all earlier messages are in the log. Limpet
	// waits for that answer before it lets the next pod hear of the room.
	for {
		_, message, err := conn.Read(ctx)
		if err != nil {
			return
		}
		room.add(string(message))
	}
}

func (p *pod) room(name string) *room {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rooms[name] == nil {
		p.rooms[name] = &room{grown: make(chan struct{})}
	}
	return p.rooms[name]
}

// fetchLog asks the room's last pod. A new room has an empty log, as has one whose pod has gone.
func (p *pod) fetchLog(r *http.Request, from, name string) (log []string, err error) {
	if from == "" {
		return nil, nil
	}
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, p.gateway+"/pods/"+url.PathEscape(from)+"/logs/"+url.PathEscape(name), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(response.Body).Decode(&log)
	case http.StatusNotFound:
	default:
		err = fmt.Errorf("the room's last pod answered %s", response.Status)
	}
	return log, err
}

func (p *pod) handOver(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	room := p.rooms[r.PathValue("name")]
	p.mu.Unlock()
	if room == nil {
		http.NotFound(w, r)
		return
	}
	log, _ := room.read()
	_ = json.NewEncoder(w).Encode(log)
}

func (p *pod) remove(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	delete(p.rooms, r.PathValue("name"))
	p.mu.Unlock()
	w.Header().Set("Limpet-Release", "?1")
	w.WriteHeader(http.StatusNoContent)
}
