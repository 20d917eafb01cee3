package httpgw_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

// Clients give up, pods crash, timeouts pass and pods are replaced, at any point of
// an exchange. Whatever a client takes for a whole response must be its own.
func TestChaosNeverMixesOrCutsResponsesSilently(t *testing.T) {
	data := noise(100_000)
	var whole atomic.Int64
	everyRoute(t, func(t *testing.T, open opener) {
		r := open(func(w http.ResponseWriter, r *http.Request) {
			var from, size, crash int
			_, _ = fmt.Sscanf(r.URL.Path, "/%d/%d/%d", &from, &size, &crash)
			if w.Header().Set("X-Session", r.URL.Path); size%2 == 0 {
				w.Header().Set("Content-Length", strconv.Itoa(size))
			}
			for step, do := range []func(){
				func() { _, _ = io.CopyN(io.Discard, r.Body, int64(from)*200) },
				func() { _, _ = w.Write(data[from : from+size/2]) },
				w.(http.Flusher).Flush,
				func() { _, _ = w.Write(data[from+size/2 : from+size]) },
			} {
				if step == crash {
					panic(http.ErrAbortHandler)
				}
				do()
			}
		}, func(r *rig) {
			r.rule.Timeouts.Total, r.rule.Backends[0].DrainTimeout = 100*time.Millisecond, time.Millisecond
			r.rule.Backends[0].Policy.Sources = []snapshot.Source{{Kind: snapshot.LearnHeader, Name: "X-Session"}}
		})
		pool := r.pools["web"]
		first := pool.Members()[0]
		var clients sync.WaitGroup
		for seed := range uint64(4) {
			clients.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for i := range 10 {
					if seed == 0 && i%4 == 3 {
						reborn := *first.Pod()
						reborn.UID = strconv.Itoa(i)
						pool.Update([]affinity.Pod{reborn})
					}
					from, size := random.IntN(1000), 1+random.IntN(90_000)>>random.IntN(12)
					body := []io.Reader{nil, bytes.NewReader(data), iotest.HalfReader(bytes.NewReader(data))}[random.IntN(3)]
					ctx, cancel := context.WithTimeout(t.Context(), 200*time.Microsecond<<random.IntN(16))
					req := r.request(http.MethodPut, fmt.Sprintf("/%d/%d/%d", from, size, random.IntN(12)), body)
					if resp, err := r.client.Do(req.WithContext(ctx)); err == nil {
						got, err := io.ReadAll(resp.Body)
						if _ = resp.Body.Close(); err == nil && resp.StatusCode == http.StatusOK {
							if whole.Add(1); !bytes.Equal(got, data[from:from+size]) {
								t.Errorf("%s gave %d other bytes", req.URL.Path, len(got))
							}
						}
					}
					cancel()
				}
			})
		}
		clients.Wait()
		process.Eventually(t, "the holds to end", func() bool { return first.Connections()+pool.Members()[0].Connections() == 0 })
	})
	if whole.Load() == 0 {
		t.Error("no response was whole")
	}
}
