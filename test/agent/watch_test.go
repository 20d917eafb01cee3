//go:build lab && linux

package agent

import (
	"slices"
	"sync"
	"testing"

	"limpet.dev/limpet/internal/app/daemon"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/model/objects"
	source "limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestWatchesOnlyThePodsOfItsServices(t *testing.T) {
	c := cluster.Start(t, cluster.Controllers())
	c.AddNamespace("other")
	for _, app := range []string{"game", "chat", "batch"} {
		c.Apply(`{apiVersion: v1, kind: Service, metadata: {name: ` + app + `}, spec: {selector: {app: ` + app + `}, ports: [{port: 80}]}}`)
		for _, namespace := range []string{"default", "other"} {
			c.AddPod(cluster.PodSpec{Name: app, Namespace: namespace, Labels: map[string]string{"app": app}, NoEcho: true})
		}
	}
	c.Kubectl("annotate", "service", "game", "limpet.dev/affinity=client-ip")

	s, err := source.New(source.WithBackoff(c.Config), source.Options{Kinds: daemon.Kinds, PodsOf: nodeagent.Takes})
	process.Check(t, err)
	var (
		mu      sync.Mutex
		set     objects.Set
		history [][]string // the pods held after each batch
		running sync.WaitGroup
	)
	t.Cleanup(running.Wait)
	running.Go(func() {
		_ = objects.Follow(t.Context(), s, func(batch objects.Batch) { // a failure shows as pods that never come
			mu.Lock()
			defer mu.Unlock()
			for _, change := range batch.Changes {
				set.Apply(change)
			}
			var pods []string
			for _, pod := range objects.Pod.All(&set) {
				pods = append(pods, pod.Namespace+"/"+pod.Name)
			}
			slices.Sort(pods)
			history = append(history, pods)
		})
	})
	await := func(what string, want ...string) {
		t.Helper()
		process.Eventually(t, what, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(history) > 0 && slices.Equal(history[len(history)-1], want)
		})
	}

	await("the one Service's pod", "default/game")
	c.Kubectl("annotate", "service", "chat", "limpet.dev/affinity=client-ip")
	await("a second Service's pod", "default/chat", "default/game")
	c.Kubectl("delete", "service", "game")
	await("a deleted Service's pod to go", "default/chat")
	c.Kubectl("annotate", "service", "chat", "limpet.dev/affinity-")
	await("the last pod to go")
	mu.Lock()
	defer mu.Unlock()
	if len(history[0]) == 0 {
		t.Error("the first batch came without the pods, and so without their drain marks")
	}
}
