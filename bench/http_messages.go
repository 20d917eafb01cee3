//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/coder/websocket"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/app/demo/echo"
)

// podMessage is a message of 128 bytes that names its pod.
func podMessage(pod string) string { return pod + strings.Repeat(".", streamMessage-len(pod)) }

// startGoPods starts backends in this process. They answer /first, and leave the rest to handle.
func startGoPods(b *rig.B, pods httpPods, handle func(w http.ResponseWriter, r *http.Request, pod string)) {
	for i, ip := range pods {
		name := fmt.Sprint("pod-", i)
		mux := http.NewServeMux()
		mux.Handle("/first", echo.Handler(name))
		mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { handle(w, r, name) })
		l, err := net.Listen("tcp", ip.String()+":8080")
		b.Check(err)
		server := &http.Server{Handler: mux, ReadHeaderTimeout: loadGrace}
		b.Cleanup(func() { _ = server.Close() })
		go func() { _ = server.Serve(l) }()
	}
}

func (s httpSession) header() http.Header {
	name, value, _ := strings.Cut(s.field, ": ")
	return http.Header{name: {value}}
}

func webSocketMessagesRow() rig.Row {
	pods := httpPods(newPodIPs(podCount))
	return rig.Row{
		Name: "websocket-messages", Unit: "round trips per CPU-second", Brief: true, Targets: timesThePeers(1.1),
		Setup:      func(b *rig.B) { startGoPods(b, pods, answerMessages) },
		Contenders: contenders(&pods, httpSite{upgrades: true}, loadWorkers, webSocketMessages, limpetHTTP, haproxyHTTP, nginxHTTP),
	}
}

func answerMessages(w http.ResponseWriter, r *http.Request, pod string) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	// A context that can end would cost more than the message does. The proxy's end ends this loop.
	ctx := context.WithoutCancel(r.Context())
	for answer := []byte(podMessage(pod)); err == nil; {
		if _, _, err = conn.Read(ctx); err == nil {
			err = conn.Write(ctx, websocket.MessageText, answer)
		}
	}
}

func webSocketMessages(b *rig.B, f *httpFront) rig.Trial {
	ctx, client := context.Background(), &http.Client{Transport: &http.Transport{ResponseHeaderTimeout: loadGrace}}
	return closedLoop(b, f.Proxy, loadWorkers, func(i int) step {
		conn, _, err := websocket.Dial(ctx, f.url("/"), &websocket.DialOptions{HTTPClient: client, Host: siteHost, HTTPHeader: f.sessions[i].header()})
		b.Check(err)
		b.Cleanup(func() { _ = conn.CloseNow() })
		message := []byte(podMessage(f.sessions[i].pod))
		return func() error {
			if err := conn.Write(ctx, websocket.MessageText, message); err != nil {
				return err
			}
			_, answer, err := conn.Read(ctx)
			if err == nil && string(answer) != string(message) {
				err = fmt.Errorf("got %q, want %q", answer, message)
			}
			return err
		}
	})
}

// eventStreams lets a client ask its pod, which is in the same process, for the next event.
// So each event crosses the proxy alone, as a chat's tokens do. A flood would measure bytes.
type eventStreams struct {
	next sync.Map // the query of a stream's URL → chan struct{}
}

func eventsRow() rig.Row {
	pods, streams := httpPods(newPodIPs(podCount)), new(eventStreams)
	return rig.Row{
		Name: "sse", Unit: "events per CPU-second", Brief: true, Targets: timesThePeers(1.1),
		Setup:      func(b *rig.B) { startGoPods(b, pods, streams.serve) },
		Contenders: contenders(&pods, httpSite{events: true}, loadWorkers, streams.load, limpetHTTP, haproxyHTTP, nginxHTTP),
	}
}

func podEvent(pod string) string { return "data: " + podMessage(pod) + "\n\n" }

func (e *eventStreams) serve(w http.ResponseWriter, r *http.Request, pod string) {
	next, ok := e.next.Load(r.URL.RawQuery)
	if !ok {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for event, control := podEvent(pod), http.NewResponseController(w); control.Flush() == nil; {
		select {
		case <-next.(chan struct{}):
			_, _ = io.WriteString(w, event) // the flush reports a failure
		case <-r.Context().Done():
			return
		}
	}
}

func (e *eventStreams) load(b *rig.B, f *httpFront) rig.Trial {
	client := &http.Client{Transport: &http.Transport{DisableCompression: true, ResponseHeaderTimeout: loadGrace}}
	return closedLoop(b, f.Proxy, loadWorkers, func(i int) step {
		stream, next := fmt.Sprint("stream=", f.Pid(), "-", i), make(chan struct{}, 1)
		e.next.Store(stream, next)
		request, err := http.NewRequest(http.MethodGet, f.url("/?"+stream), nil)
		b.Check(err)
		request.Host, request.Header = siteHost, f.sessions[i].header()
		response, err := client.Do(request)
		b.Check(err)
		b.Cleanup(func() { _ = response.Body.Close() })
		if response.StatusCode != http.StatusOK {
			b.Fatalf("an event stream got %s", response.Status)
		}
		want := podEvent(f.sessions[i].pod)
		body, got := bufio.NewReader(response.Body), make([]byte, len(want))
		return func() error {
			next <- struct{}{}
			_, err := io.ReadFull(body, got)
			if err == nil && string(got) != want {
				err = fmt.Errorf("got %q, want %q", got, want)
			}
			return err
		}
	})
}
