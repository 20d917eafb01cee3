//go:build lab && linux

package agent

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/app/daemon"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/model/objects"
	source "limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// A nodeMeter counts the bytes of the answers about Nodes.
type nodeMeter struct {
	next  http.RoundTripper
	bytes *atomic.Int64
}

func (m nodeMeter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := m.next.RoundTrip(request)
	if err == nil && strings.HasSuffix(request.URL.Path, "/nodes") {
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(response.Body, m), response.Body}
	}
	return response, err
}

func (m nodeMeter) Write(p []byte) (int, error) {
	m.bytes.Add(int64(len(p)))
	return len(p), nil
}

func TestOnlyCordonedNodesReachAnAgent(t *testing.T) {
	const nodes, size = 200, 10 << 10
	c := cluster.Start(t, cluster.Controllers())
	config := rest.CopyConfig(c.Config)
	config.QPS = -1
	api := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes()
	all := make([]*corev1.Node, nodes)
	for i := range all {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("busy-", i)}}
		node.Spec.Unschedulable = i == 0
		node.Status.Images = []corev1.ContainerImage{{Names: []string{strings.Repeat("x", size)}}}
		var err error
		all[i], err = api.Create(t.Context(), node, metav1.CreateOptions{})
		process.Check(t, err)
	}

	var received, changes atomic.Int64
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return nodeMeter{next, &received} })
	s, err := source.New(source.WithBackoff(config), source.Options{Kinds: daemon.Kinds, PodsOf: nodeagent.Takes})
	process.Check(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	var last atomic.Value
	running.Go(func() {
		_ = objects.Follow(t.Context(), s, func(batch objects.Batch) { // a failure shows as a Node that never comes
			for _, change := range batch.Changes {
				if change.Ref.Kind == string(objects.Node) {
					changes.Add(1)
					last.Store(change.Ref.Name)
				}
			}
		})
	})
	process.Eventually(t, "the Node that was cordoned before", func() bool { return last.Load() == "busy-0" })

	for _, node := range all { // as their kubelets do
		node.Status.NodeInfo.BootID = "next"
		_, err := api.UpdateStatus(t.Context(), node, metav1.UpdateOptions{})
		process.Check(t, err)
	}
	c.Kubectl("cordon", "busy-1")
	process.Eventually(t, "the next cordon", func() bool { return last.Load() == "busy-1" })

	// The first Node has come twice and the second once, of more than 400 versions.
	t.Logf("%d Nodes of %d bytes, each changed once, cost the agent %d bytes", nodes, size, received.Load())
	if n := received.Load(); n < 3*size || n > 10*size {
		t.Errorf("the agent read %d bytes about Nodes, want those of about three", n)
	}
	if n := changes.Load(); n != 2 {
		t.Errorf("the agent had %d changes of Nodes to compile, want the two cordons", n)
	}
}
