package httpgw_test

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

// flaky pods fail each request as often as its parameter fail says, and note who was asked.
type flaky struct {
	mu    sync.Mutex
	asked []string
}

func (f *flaky) serve(w http.ResponseWriter, req *http.Request) {
	f.mu.Lock()
	f.asked = append(f.asked, w.Header().Get("Pod"))
	attempt := len(f.asked)
	f.mu.Unlock()
	query := req.URL.Query()
	if failures, _ := strconv.Atoi(query.Get("fail")); attempt > failures {
		digest(w, req)
		return
	}
	if query.Get("by") != "early" {
		_, _ = io.Copy(io.Discard, req.Body)
	}
	switch query.Get("by") {
	case "reset":
		panic(http.ErrAbortHandler)
	case "silence":
		<-req.Context().Done()
	case "500":
		w.WriteHeader(http.StatusInternalServerError)
	default:
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// want checks the attempts since its last call, and how many pods they reached.
func (f *flaky) want(t *testing.T, attempts, pods int) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.asked) != attempts || len(slices.Compact(slices.Sorted(slices.Values(f.asked)))) != pods {
		t.Fatalf("%v were asked, want %d attempts at %d pods", f.asked, attempts, pods)
	}
	f.asked = nil
}

func retrying(r *rig) {
	r.rule.Retry = &snapshot.Retry{Attempts: 2, Backoff: time.Millisecond, Codes: []int{503}, Errors: true, Timeouts: true, AnyMethodOnCodes: true}
}

func TestASessionIsRetriedOnItsOwnPodAndOtherRequestsElsewhere(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		var f flaky
		r := open(f.serve, withAffinity("query:room"), retrying)
		pod := podOf(t, r.get("/?room=7&fail=2"))
		f.want(t, 3, 1)
		podOf(t, r.get("/?room=7&fail=2&by=reset"))
		f.want(t, 3, 1)
		want(t, r.get("/?room=7&fail=9"), http.StatusServiceUnavailable, "")
		f.want(t, 3, 1)
		r.wantPin("7", pod)

		podOf(t, r.get("/?fail=2"))
		f.want(t, 3, 3)
		want(t, r.get("/?fail=1&by=500"), http.StatusInternalServerError, "")
		f.want(t, 1, 1)
	})
}

func TestACookieNamesThePodThatAnsweredARetry(t *testing.T) {
	var f flaky
	var moves atomic.Int32
	r := startPods(t, snapshot.HTTP1, f.serve, withAffinity("cookie"), retrying, func(r *rig) {
		r.rule.Backends[0].Policy.Cookie.Name = "s"
		r.pools["web"] = affinity.NewPool("web", affinity.Options{OnMove: func(affinity.Move) { moves.Add(1) }})
	}).route("http1")
	first := r.get("/?fail=2")
	f.want(t, 3, 3)
	second := r.send(http.MethodGet, "/?fail=2", nil, "Cookie: s="+first.Cookies()[0].Value)
	if f.want(t, 3, 1); podOf(t, first) != podOf(t, second) {
		t.Fatalf("the session went from %s to %s", first.Header.Get("Pod"), second.Header.Get("Pod"))
	}
	r.awaitSessions(1)
	if moves.Load() != 0 {
		t.Fatalf("%d moves were recorded", moves.Load())
	}
}

func TestARetryBringsTheWholeBodyOrIsNotMade(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		var f flaky
		r := open(f.serve, withAffinity("query:room"), retrying)
		for by, body := range map[string][]byte{"": padded(0, 900_000), "early": []byte("short")} {
			for _, from := range []io.Reader{bytes.NewReader(body), io.MultiReader(bytes.NewReader(body))} {
				want(t, r.send(http.MethodPost, "/?room=7&fail=2&by="+by, from), http.StatusOK, digestOf(body))
				f.want(t, 3, 1)
			}
		}
		large := padded(1<<20, 0)
		for _, from := range []io.Reader{bytes.NewReader(large), io.MultiReader(bytes.NewReader(large))} {
			want(t, r.send(http.MethodPost, "/?fail=1", from), http.StatusServiceUnavailable, "")
			f.want(t, 1, 1)
		}
		wantRefusal(t, r.send(http.MethodPost, "/?fail=1&by=reset", bytes.NewReader([]byte("pay"))), http.StatusBadGateway, "pod-failed")
		f.want(t, 1, 1)
	})
}

func TestARetryFollowsASessionThatWasMovedMeanwhile(t *testing.T) {
	var f flaky
	var pool atomic.Pointer[affinity.Pool]
	var move sync.Once
	r := startPods(t, snapshot.HTTP1, func(w http.ResponseWriter, req *http.Request) {
		move.Do(func() {
			session := affinity.Request{Key: affinity.ValueKey([]byte("7"))}
			if _, err := pool.Load().Replay(req.Context(), session, pool.Load().ByLabel(w.Header().Get("Pod")), nil); err != nil {
				t.Error(err)
			}
		})
		f.serve(w, req)
	}, withAffinity("query:room"), retrying, func(r *rig) { pool.Store(r.pools["web"]) }).route("http1")
	resp := r.get("/?room=7&fail=1")
	if resp.Header.Get("Limpet-Error") == "pod-failed" {
		return // the attempt took so long that the move closed it
	}
	r.wantPin("7", podOf(t, resp))
	f.want(t, 2, 2)
}

func TestEachAttemptHasItsOwnTimeout(t *testing.T) {
	l := listen(t)
	r := start(t, l.Addr(), retrying, func(r *rig) { r.rule.Timeouts.Attempt = 20 * time.Millisecond })
	client := dial(t, r.http).send("GET / HTTP/1.1|Host: a||")
	for range 3 {
		accept(t, l)
	}
	wantRefusal(t, client.response(), http.StatusGatewayTimeout, "pod-timeout")
}

func TestARequestsTimeoutEndsItsBackoff(t *testing.T) {
	var f flaky
	r := startPods(t, snapshot.HTTP1, f.serve, retrying, func(r *rig) { r.rule.Retry.Backoff, r.rule.Timeouts.Total = time.Hour, 100*time.Millisecond })
	wantRefusal(t, r.route("http1").get("/?fail=1"), http.StatusGatewayTimeout, "pod-timeout")
}
