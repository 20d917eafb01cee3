package churn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/chart"
)

const requestTimeout = time.Minute

// A kind is one way to name a session. Each has a host of its own.
type kind struct {
	name, affinity string
	// room is set where several clients may use the key at once, from the start.
	room bool
}

var kinds = []kind{
	{name: "cookie", affinity: "cookie"},
	{name: "client-ip", affinity: "client-ip", room: true},
	{name: "app-cookie", affinity: "cookie:app", room: true},
	{name: "header", affinity: "header:X-Room", room: true},
	{name: "query", affinity: "query:room", room: true},
	{name: "path", affinity: "path:/rooms/{key}", room: true},
	{name: "learn-header", affinity: "learn-header:X-Session"},
	{name: "learn-cookie", affinity: "learn-cookie:sid"},
}

// A session is one client. Its visits do not overlap, but a visit's requests may.
type session struct {
	kind
	id   int
	host string

	visiting sync.Mutex
	socket   *websocket.Conn
	lastWord sight

	mu     sync.Mutex
	cookie string
	begun  bool
	sights []sight
}

func (s *session) String() string { return fmt.Sprintf("%s-%d", s.name, s.id) }

func (s *session) request() (path string, header http.Header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path, header = "/", http.Header{}
	switch key := s.String(); {
	case s.name == "client-ip":
		header.Set("X-Forwarded-For", fmt.Sprintf("2001:db8::%x:%x", s.id>>16, s.id&0xffff))
	case s.name == "app-cookie":
		header.Set("Cookie", "app="+key)
	case s.name == "header":
		header.Set("X-Room", key)
	case s.name == "query":
		path = "/?room=" + key
	case s.name == "path":
		path = "/rooms/" + key
	case s.name == "learn-header" && s.begun:
		header.Set("X-Session", key)
	case s.name == "learn-header":
		path = "/?set-header=" + key
	case s.name == "learn-cookie" && !s.begun:
		path = "/?set-cookie=" + key
	case s.cookie != "":
		header.Set("Cookie", s.cookie)
	}
	return path, header
}

func sightThrough(r *chart.Replica) sight {
	now := time.Now()
	return sight{since: now, start: now, replica: r.Name}
}

func (s *session) record(seen sight, response *http.Response, err error) sight {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen.end = time.Now(); err != nil {
		seen.pod, seen.problem = "", err.Error()
	} else if s.begun = true; response != nil {
		for _, c := range response.Cookies() {
			s.cookie = c.Name + "=" + c.Value
		}
	}
	s.sights = append(s.sights, seen)
	return seen
}

func (s *session) get(client *http.Client, via *chart.Replica) {
	path, header := s.request()
	request, err := http.NewRequest(http.MethodGet, "http://"+via.HTTP+path, nil)
	if err != nil {
		panic(err)
	}
	request.Host, request.Header = s.host, header
	seen := sightThrough(via)
	response, err := client.Do(request)
	if err == nil {
		var body []byte
		body, err = io.ReadAll(response.Body)
		_ = response.Body.Close()
		if seen.pod = response.Header.Get(echo.Header); response.StatusCode != http.StatusOK {
			err = errors.Join(err, fmt.Errorf("%s: %s", response.Status, body))
		}
	}
	s.record(seen, response, err)
}

// talk sends a message over the session's WebSocket, which it opens through via if there is none.
func (s *session) talk(client *http.Client, via *chart.Replica) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	seen := sightThrough(via)
	var response *http.Response
	var err error
	if s.socket == nil {
		path, header := s.request()
		s.socket, response, err = websocket.Dial(ctx, "ws://"+via.HTTP+path, &websocket.DialOptions{
			HTTPClient: client, HTTPHeader: header, Host: s.host,
		})
	} else {
		seen.since, seen.replica, seen.socketPod = s.lastWord.start, s.lastWord.replica, s.lastWord.pod
	}
	if err == nil {
		err = s.socket.Write(ctx, websocket.MessageText, []byte("who"))
	}
	if err == nil {
		var name []byte
		_, name, err = s.socket.Read(ctx)
		seen.pod = string(name)
	}
	if s.lastWord = s.record(seen, response, err); err != nil {
		s.hangUp()
	}
}

func (s *session) hangUp() {
	if s.socket != nil {
		_ = s.socket.CloseNow()
		s.socket = nil
	}
}
