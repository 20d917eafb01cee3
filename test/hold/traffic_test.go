//go:build lab

package hold

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/test/apps"
	"limpet.dev/limpet/test/process"
)

var kinds = []apps.App{apps.YWebsocket, apps.MCP}

// traffic keeps sessions in use, and records each that moves, fails or loses its socket.
type traffic struct {
	test         *testing.T
	stock        *apps.Clients
	prefix, addr string

	mu       sync.Mutex
	sessions map[apps.App]map[string]string // each one's pod, by its name
	begun    int
	harms    []harm
}

// A harm ends a session's part in the test.
type harm struct {
	apps.Answer
	kind apps.App
	was  string
	seen time.Time
}

func startTraffic(t *testing.T, clients *apps.Clients, prefix, addr string) *traffic {
	r := &traffic{test: t, stock: clients, prefix: prefix, addr: addr, sessions: map[apps.App]map[string]string{apps.YWebsocket: {}, apps.MCP: {}}}
	var using sync.WaitGroup
	using.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(time.Second) {
			r.use()
		}
		r.end("")
	})
	t.Cleanup(using.Wait)
	return r
}

// beginOn begins sessions until each of the pods has both kinds.
func (r *traffic) beginOn(pods []string) {
	r.test.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, kind := range kinds {
		process.Eventually(r.test, "sessions on each pod", func() bool {
			r.begun++
			answer := r.stock.Open(kind, r.addr, fmt.Sprint("rooms/", r.prefix, "-", r.begun))[0]
			if !slices.Contains(pods, answer.Pod) {
				r.test.Fatalf("a new session of %s should be on one of %v: %+v", kind, pods, answer)
			}
			r.sessions[kind][answer.Name] = answer.Pod
			have := slices.Collect(maps.Values(r.sessions[kind]))
			return !slices.ContainsFunc(pods, func(pod string) bool { return !slices.Contains(have, pod) })
		})
	}
}

// use makes one round trip in each session, and returns all harm so far.
func (r *traffic) use() []harm {
	r.mu.Lock()
	defer r.mu.Unlock()
	for kind, sessions := range r.sessions {
		for _, answer := range r.stock.Ask(kind, slices.Collect(maps.Keys(sessions))...) {
			if was := sessions[answer.Name]; answer.Pod != was || answer.Drops > 0 {
				seen := time.Now()
				// A room that moves between the questions of its two editors must be whole afterwards.
				if strings.HasPrefix(answer.Error, "split") {
					answer = r.stock.Ask(kind, answer.Name)[0]
				}
				r.harms = append(r.harms, harm{answer, kind, was, seen})
				r.stock.Close(kind, answer.Name)
				delete(sessions, answer.Name)
			}
		}
	}
	return slices.Clone(r.harms)
}

func (r *traffic) check() {
	r.test.Helper()
	for _, h := range r.use() {
		r.test.Errorf("a session of %s was on %s, and then: %+v", h.kind, h.was, h.Answer)
	}
}

// end closes the sessions of a pod, or all.
func (r *traffic) end(pod string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for kind, sessions := range r.sessions {
		for name, on := range sessions {
			if pod == "" || pod == on {
				r.stock.Close(kind, name)
				delete(sessions, name)
			}
		}
	}
}
