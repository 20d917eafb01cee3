package httpgw_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

// withAffinity takes the value of limpet.dev/affinity.
func withAffinity(text string) func(*rig) {
	return func(r *rig) {
		sources, problem := native.ParseSources(text)
		if problem != nil {
			r.t.Fatal(problem)
		}
		r.rule.Backends[0].Policy, r.opts.BodyDir = snapshot.Policy{Sources: sources, Timeout: time.Hour}, r.t.TempDir()
	}
}

func limitedTo(sessions int) func(*rig) {
	return func(r *rig) { r.pools["web"].SetBalance(affinity.Balance{MaxSessions: sessions}) }
}

// startPods serves three pods, whose responses have their name in the header Pod.
func startPods(t *testing.T, protocol snapshot.BackendProtocol, h http.HandlerFunc, edits ...func(*rig)) *rig {
	return start(t, listen(t).Addr(), append(edits, speaking(protocol), func(r *rig) {
		var pods []affinity.Pod
		for i := range 3 {
			name := fmt.Sprint("web-", i)
			pods = append(pods, podAt(name, servePod(t, protocol, func(w http.ResponseWriter, req *http.Request) {
				w.Header().Set("Pod", name)
				h(w, req)
			})))
		}
		r.pools["web"].Update(pods)
	})...)
}

// eachProtocol is a lighter [everyRoute], with three pods.
func eachProtocol(t *testing.T, test func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route)) {
	for _, front := range []string{"http1", "h2c"} {
		for back, protocol := range map[string]snapshot.BackendProtocol{"http1": snapshot.HTTP1, "h2c": snapshot.H2C} {
			t.Run(front+"-"+back, func(t *testing.T) {
				test(t, func(h http.HandlerFunc, edits ...func(*rig)) route {
					return startPods(t, protocol, h, edits...).route(front)
				})
			})
		}
	}
}

// send makes a request whose header is given as lines.
func (r route) send(method, path string, body io.Reader, fields ...string) *http.Response {
	r.t.Helper()
	req := r.request(method, path, body)
	for _, f := range fields {
		name, value, _ := strings.Cut(f, ": ")
		req.Header[name] = append(req.Header[name], value)
	}
	return r.do(req)
}

// podOf reads a whole response that must be a pod's 200.
func podOf(t *testing.T, resp *http.Response) string {
	t.Helper()
	want(t, resp, http.StatusOK, "*")
	return resp.Header.Get("Pod")
}

func wantRefusal(t *testing.T, resp *http.Response, status int, code string) {
	t.Helper()
	if want(t, resp, status, "*"); resp.Header.Get("Limpet-Error") != code {
		t.Fatalf("got the error %q, want %q", resp.Header.Get("Limpet-Error"), code)
	}
}

// pinned returns the name of the pod that a value is pinned to, or nothing.
func (r *rig) pinned(value string) string {
	pin, _ := r.pools["web"].Lookup(affinity.ValueKey([]byte(value)))
	return strings.TrimPrefix(pin.Pod, "default/")
}

func (r *rig) wantPin(value, pod string) {
	r.t.Helper()
	if got := r.pinned(value); got != pod {
		r.t.Fatalf("%.50q is pinned to %q, want %q", value, got, pod)
	}
}

func (r *rig) awaitSessions(n int) {
	r.t.Helper()
	process.Eventually(r.t, fmt.Sprint("the pods have ", n, " sessions"), func() bool {
		sum := 0
		for _, m := range r.pools["web"].Members() {
			sum += m.Sessions()
		}
		return sum == n
	})
}

// A gatedStore is a stand-in for a pin store. Each write waits for the test.
type gatedStore struct {
	writing chan struct{}
	open    chan struct{}
	over    <-chan struct{}
}

func newGatedStore(r *rig) *gatedStore {
	s := &gatedStore{writing: make(chan struct{}, 16), open: make(chan struct{}), over: r.t.Context().Done()}
	pool := affinity.NewPool("web", affinity.Options{Store: s})
	pool.Update([]affinity.Pod{*r.pools["web"].Members()[0].Pod()})
	r.pools["web"] = pool
	return s
}

func (s *gatedStore) Get(context.Context, string, affinity.Key) (affinity.Pin, bool, error) {
	return affinity.Pin{}, false, nil
}

func (s *gatedStore) Put(_ context.Context, _ string, writes []affinity.Write) (pins []affinity.Pin, _ error) {
	s.writing <- struct{}{}
	select {
	case <-s.open:
	case <-s.over: // or a failed test would never end
	}
	for _, w := range writes {
		pins = append(pins, w.Pin)
	}
	return pins, nil
}

func (s *gatedStore) Delete(context.Context, string, []affinity.Pin) error { return nil }
