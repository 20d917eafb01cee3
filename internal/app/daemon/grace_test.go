package daemon

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

func TestAPodKeepsItsClientsThroughAFailedProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refuses atomic.Bool
		var served []affinity.State
		g := &grace{
			services: map[string]*gracedService{},
			accepts:  func(context.Context, *affinity.Pod) bool { return !refuses.Load() },
			apply: func(changes map[string]*snapshot.NodeService) {
				served = nil
				for _, pod := range changes["web"].Pods {
					served = append(served, pod.State)
				}
			},
		}
		set := func(states ...affinity.State) {
			var s snapshot.NodeService
			for i, state := range states {
				s.Pods = append(s.Pods, affinity.Pod{Name: fmt.Sprint(i), State: state})
			}
			g.update(t.Context(), map[string]*snapshot.NodeService{"web": &s})
		}
		after := func(d time.Duration, want string) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			g.mu.Lock()
			defer g.mu.Unlock()
			if got := fmt.Sprintf("%v", served); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
		const ready, notReady = affinity.Ready, affinity.NotReady

		set(ready, ready, notReady)
		set(notReady, notReady, notReady)
		after(14*time.Second, "[draining draining not-ready]") // the last never served
		set(notReady, notReady, notReady)
		after(time.Second, "[not-ready not-ready not-ready]")
		set(ready, notReady, notReady)
		after(5*time.Second, "[ready draining not-ready]")
		refuses.Store(true)
		after(time.Second, "[ready not-ready not-ready]")
		g.probes.Wait()
	})
}
