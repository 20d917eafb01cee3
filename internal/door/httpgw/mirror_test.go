package httpgw_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

// mirrorTo adds a pool of three pods that gets so many of a hundred requests.
func mirrorTo(pool string, percent int32, h func(pod string, w http.ResponseWriter, req *http.Request)) func(*rig) {
	return func(r *rig) {
		var pods []affinity.Pod
		for i := range 3 {
			name := fmt.Sprint(pool, "-", i)
			pods = append(pods, podAt(name, servePod(r.t, snapshot.HTTP1, func(w http.ResponseWriter, req *http.Request) { h(name, w, req) })))
		}
		r.pools[pool] = affinity.NewPool(pool, affinity.Options{})
		r.pools[pool].Update(pods)
		r.rule.Filters.Mirrors = append(r.rule.Filters.Mirrors, snapshot.Mirror{Backend: ruleFor(pool).Backends[0], Numerator: percent, Denominator: 100})
		r.t.Cleanup(func() { r.opts.Rules.Close() })
	}
}

func mirrored(t *testing.T, metrics *prometheus.Registry, result string) (n int) {
	families, err := metrics.Gather()
	process.Check(t, err)
	for _, f := range families {
		for _, m := range f.GetMetric() {
			if f.GetName() == "limpet_http_mirrored_total" && m.GetLabel()[0].GetValue() == result {
				n = int(m.GetCounter().GetValue())
			}
		}
	}
	return n
}

func TestAMirrorGetsEachRequestAndLeavesNoTrace(t *testing.T) {
	eachProtocol(t, func(t *testing.T, open func(http.HandlerFunc, ...func(*rig)) route) {
		type received struct{ pod, request string }
		copies, metrics := make(chan received, 16), prometheus.NewRegistry()
		r := open(digest, withAffinity("query:room"), func(r *rig) {
			r.opts.Metrics, r.rule.Filters.RequestHeaders.Set = metrics, []snapshot.HeaderField{{Name: "Edited", Value: "yes"}}
		}, mirrorTo("shadow", 100, func(pod string, w http.ResponseWriter, req *http.Request) {
			body, _ := io.ReadAll(req.Body)
			copies <- received{pod, req.RequestURI + req.Header.Get("Edited") + digestOf(body)}
			w.Header().Set("Set-Cookie", "shadow=1")
			w.WriteHeader(http.StatusTeapot)
		}), mirrorTo("never", 0, func(string, http.ResponseWriter, *http.Request) { t.Error("a mirror of 0% got a request") }))
		pods := map[string]bool{}
		for _, body := range [][]byte{nil, []byte("short"), padded(0, 900_000)} {
			for _, from := range []io.Reader{bytes.NewReader(body), io.MultiReader(bytes.NewReader(body))} {
				resp := r.send(http.MethodPost, "/a%2Fb?room=7", from)
				want(t, resp, http.StatusOK, digestOf(body))
				select {
				case c := <-copies:
					if pods[c.pod] = true; c.request != "/a%2Fb?room=7yes"+digestOf(body) || len(resp.Cookies()) > 0 {
						t.Fatalf("the mirror got %q, and the client %v", c.request, resp.Cookies())
					}
				case <-time.After(patience):
					t.Fatalf("the mirror got no copy of %d bytes", len(body))
				}
			}
		}
		if _, pinned := r.pools["shadow"].Lookup(affinity.ValueKey([]byte("7"))); pinned || len(pods) != 1 {
			t.Errorf("the copies went to %v; pinned: %t", pods, pinned)
		}
		large := padded(1<<20, 0)
		want(t, r.send(http.MethodPost, "/", io.MultiReader(bytes.NewReader(large))), http.StatusOK, digestOf(large))
		process.Eventually(t, "the large copy to be dropped", func() bool { return mirrored(t, metrics, "dropped") == 1 })
	})
}

func TestAMirrorThatHangsCostsOnlyItsOwnCopies(t *testing.T) {
	var healthy atomic.Int32
	metrics := prometheus.NewRegistry()
	r := startPods(t, snapshot.HTTP1, digest, func(r *rig) { r.opts.Metrics = metrics },
		mirrorTo("hung", 100, func(_ string, _ http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			<-req.Context().Done()
		}),
		mirrorTo("healthy", 100, func(string, http.ResponseWriter, *http.Request) { healthy.Add(1) })).route("http1")
	body := padded(0, 200_000)
	for sent := int32(1); mirrored(t, metrics, "dropped") == 0; sent++ {
		if sent > 2000 {
			t.Fatal("the copies that wait are not bounded")
		}
		want(t, r.send(http.MethodPost, "/", bytes.NewReader(body)), http.StatusOK, digestOf(body))
	}
	before := healthy.Load()
	process.Eventually(t, "the other mirror to get more", func() bool {
		podOf(t, r.get("/"))
		return healthy.Load() > before+3
	})
}
