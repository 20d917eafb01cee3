//go:build linux

package main

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/process"
)

// timeChange adds a pod to the large pool, and asks for it by name until it answers.
func timeChange(b *rig.B, e *estate, f *httpFront) time.Duration {
	started := time.Now()
	awaitStatus(b, f, siteHost, "/pods/"+e.replaceSpare(b, 0)+"/first", http.StatusOK)
	return time.Since(started)
}

// awaitStatus repeats a request until it gets that answer.
func awaitStatus(b *rig.B, f *httpFront, host, path string, status int) {
	started := time.Now()
	request, err := http.NewRequest(http.MethodGet, f.url(path), nil)
	b.Check(err)
	for request.Host = host; ; time.Sleep(100 * time.Microsecond) {
		response, err := http.DefaultClient.Do(request)
		b.Check(err)
		_, err = io.Copy(io.Discard, response.Body) // so that the connection is used again
		b.Check(errors.Join(err, response.Body.Close()))
		if response.StatusCode == status {
			return
		}
		if time.Since(started) > process.Patience {
			b.Fatalf("%s%s still answers %s", host, path, response.Status)
		}
	}
}

// timeChanges makes 100 changes, evenly spread over d.
func timeChanges(b *rig.B, e *estate, f *httpFront, d time.Duration) rig.Sample {
	took := make([]time.Duration, 100)
	pace := time.NewTicker(d / time.Duration(len(took)))
	defer pace.Stop()
	for i := range took {
		<-pace.C
		took[i] = timeChange(b, e, f)
	}
	return rig.Sample{Value: rig.Percentile(took, 0.5).Seconds() * 1000, P99: rig.Percentile(took, 0.99)}
}

func changeToTraffic(b *rig.B, e *estate, f *httpFront) rig.Trial {
	return func(d time.Duration) rig.Sample { return timeChanges(b, e, f, d/2) }
}

// changeBesideRoutes is changeToTraffic while an Ingress changes ten times a second.
// Its value is the slowest change: few fall into a compile, so the median would not
// show it if they waited for all of it.
func changeBesideRoutes(b *rig.B, e *estate, f *httpFront) rig.Trial {
	edits := 0
	return func(d time.Duration) rig.Sample {
		var editor errgroup.Group
		done := make(chan struct{})
		editor.Go(func() (err error) {
			for pace := time.Tick(100 * time.Millisecond); err == nil; edits++ {
				select {
				case <-done:
					return nil
				case <-pace:
					err = e.editRoute(edits)
				}
			}
			return err
		})
		defer func() {
			close(done)
			b.Check(editor.Wait())
			time.Sleep(d / 4) // the last compile is not to fall into the other size's turn
		}()
		return rig.Sample{Value: timeChanges(b, e, f, d).P99.Seconds() * 1000}
	}
}

// changesUnderLoad offers 110 changes a second to the pool under load. wrk fails
// the trial if any request does.
func changesUnderLoad(b *rig.B, e *estate, f *httpFront) rig.Trial {
	load := wrk("/", 8)(b, f)
	return func(d time.Duration) rig.Sample {
		var writers sync.WaitGroup
		defer writers.Wait()
		started, each := time.Now(), int(110*d.Seconds()/spareSlices)
		var took [spareSlices]time.Duration
		for slice := range spareSlices {
			writers.Go(func() {
				for i := range each {
					time.Sleep(time.Until(started.Add(d * time.Duration(i*spareSlices+slice) / time.Duration(each*spareSlices))))
					e.replaceSpare(b, slice)
				}
				took[slice] = time.Since(started)
			})
		}
		s := load(d)
		writers.Wait()
		s.Value = float64(each*spareSlices) / rig.Percentile(took[:], 1).Seconds()
		return s
	}
}
