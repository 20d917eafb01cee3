package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"limpet.dev/limpet/test/process"
)

// A site is Limpet with app.yaml, and three of this example's pods.
type site struct {
	t            *testing.T
	dir          string
	web, control string
	listeners    []net.Listener
	// serving is the pod that a member has last joined.
	serving atomic.Int32
}

func startSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir()}
	process.Check(t, os.Symlink(filepath.Join(process.Root(t), "examples", "rooms", "app.yaml"), filepath.Join(s.dir, "app.yaml")))
	for range 3 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		process.Check(t, err)
		s.listeners = append(s.listeners, l)
	}
	s.setTerminating(-1)
	limpet := process.Start(t, process.Limpet(t), "serve", "-f", s.dir, "--state-dir", t.TempDir(), "--grace-period=0s",
		"--http=127.0.0.1:0", "--control=127.0.0.1:0", "--https=off", "--admin=off")
	s.web, s.control = limpet.Listening("http"), limpet.Listening("control")
	for i, l := range s.listeners {
		pod := newPod("http://" + s.web)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Pod", fmt.Sprint(i))
			pod.ServeHTTP(w, r)
		})}
		go func() { _ = server.Serve(l) }()
		t.Cleanup(func() { _ = server.Close() })
	}
	return s
}

func (s *site) setTerminating(pod int) {
	var text strings.Builder
	for i, l := range s.listeners {
		fmt.Fprintf(&text, `---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: rooms-%d, labels: {kubernetes.io/service-name: rooms}},
 addressType: IPv4, ports: [{name: http, port: %d}],
 endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: rooms-%[1]d}, conditions: {ready: %[3]t, serving: true, terminating: %t}}]}
`, i, l.Addr().(*net.TCPAddr).Port, i != pod, i == pod)
	}
	draft := filepath.Join(s.t.TempDir(), "pods.yaml")
	process.Check(s.t, os.WriteFile(draft, []byte(text.String()), 0o600))
	process.Check(s.t, os.Rename(draft, filepath.Join(s.dir, "pods.yaml")))
}

func (s *site) join(ctx context.Context, since int) (*websocket.Conn, int32, error) {
	conn, response, err := websocket.Dial(ctx, fmt.Sprintf("ws://%s/rooms/7?since=%d", s.web, since), nil)
	if err != nil {
		return nil, 0, err
	}
	return conn, int32(response.Header.Get("Pod")[0] - '0'), nil
}

// A talker sends numbered messages until it is told to stop, and never sends one twice.
type talker struct {
	name        string
	sent, moves atomic.Int32

	mu    sync.Mutex
	heard []string
}

func (m *talker) log() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.heard)
}

func (m *talker) run(ctx context.Context, s *site, quiet *atomic.Bool) error {
	var echoed int32 // up to ten more of its messages are on their way
	for {
		conn, pod, err := s.join(ctx, len(m.log()))
		if err != nil {
			return err
		}
		s.serving.Store(pod)
		// One goroutine reads and writes, so no message follows the answer to a close frame.
		for err == nil {
			if own := m.sent.Load(); !quiet.Load() && own < echoed+10 {
				if err = conn.Write(ctx, websocket.MessageText, fmt.Append(nil, m.name, " ", own)); err != nil {
					return err
				}
				m.sent.Add(1)
				continue
			}
			var message []byte
			if _, message, err = conn.Read(ctx); err == nil {
				m.mu.Lock()
				m.heard = append(m.heard, string(message))
				m.mu.Unlock()
				if strings.HasPrefix(string(message), m.name) {
					echoed++
				}
			}
		}
		if _ = conn.CloseNow(); websocket.CloseStatus(err) != websocket.StatusServiceRestart {
			return err
		}
		m.moves.Add(1)
	}
}

func TestARoomMovesWithoutLosingAMessage(t *testing.T) {
	s := startSite(t)
	ctx, cancel := context.WithCancel(t.Context())
	var quiet atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	talkers := []*talker{{name: "ada"}, {name: "bo"}, {name: "cy"}}
	for _, m := range talkers {
		running.Go(func() {
			if err := m.run(ctx, s, &quiet); ctx.Err() == nil {
				t.Errorf("%s: %v", m.name, err)
			}
		})
	}
	talkOn := func(moves int32) {
		t.Helper()
		for _, m := range talkers {
			process.Eventually(t, m.name+" has moved", func() bool { return m.moves.Load() == moves })
			heard := len(m.log())
			process.Eventually(t, m.name+" hears more", func() bool { return len(m.log()) > heard+100 })
		}
	}
	talkOn(0)
	first := s.serving.Load()

	// An operator moves the room away and back, so the first pod has an old log of it.
	for i, to := range []int32{(first + 1) % 3, first} {
		process.Run(t, process.Limpet(t), "pins", "move", "rooms", "--key", "7", "--to", fmt.Sprint("rooms-", to), "--control", s.control)
		if talkOn(int32(i + 1)); s.serving.Load() != to {
			t.Fatalf("the room is on pod %d, want %d", s.serving.Load(), to)
		}
	}

	// A terminating pod gives the room away at its next visitor, who notices nothing.
	s.setTerminating(int(first))
	process.Eventually(t, "a visitor reaches another pod", func() bool {
		conn, pod, err := s.join(ctx, 1<<30)
		process.Check(t, err)
		process.Check(t, conn.Close(websocket.StatusNormalClosure, ""))
		return pod != first
	})
	talkOn(3)

	quiet.Store(true)
	sent := func() (n int) {
		for _, m := range talkers {
			n += int(m.sent.Load())
		}
		return n
	}
	process.Eventually(t, "each has heard all that was sent", func() bool {
		return !slices.ContainsFunc(talkers, func(m *talker) bool { return len(m.log()) != sent() })
	})
	cancel()
	running.Wait()
	log, next := talkers[0].log(), map[string]int{}
	for _, message := range log {
		name, _, _ := strings.Cut(message, " ")
		if want := fmt.Sprint(name, " ", next[name]); message != want {
			t.Fatalf("the log has %q where %q belongs", message, want)
		}
		next[name]++
	}
	for _, m := range talkers[1:] {
		if other := m.log(); !slices.Equal(other[:min(len(log), len(other))], log[:min(len(log), len(other))]) {
			t.Errorf("%s has heard another log than %s", m.name, talkers[0].name)
		}
	}
	t.Logf("%d messages through three moves", len(log))
}
