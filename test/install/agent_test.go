//go:build lab

package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// testAgentRemoval stops the agent as a kubelet would, after each thing that ends its pod.
func testAgentRemoval(t *testing.T, c *cluster.Cluster) {
	c.AddNamespace("nodes")
	_, err := c.Client.CoreV1().Pods("nodes").Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "critical"},
		Spec:       corev1.PodSpec{PriorityClassName: "system-node-critical", Containers: []corev1.Container{{Name: "a", Image: "a"}}},
	}, metav1.CreateOptions{})
	if err == nil || !strings.Contains(err.Error(), "quota") {
		t.Fatalf("the cluster should refuse a system priority class as GKE does, but said %v", err)
	}
	c.Kubectl("label", "node", cluster.NodeName, "kubernetes.io/os=linux")
	values := "image=limpet,agent.enabled=true,hold.enabled=false,pins.store=memory,cookieSecret.name=own"
	release := func(more string) func() {
		return func() {
			helm(t, c, "nodes", "upgrade", "--install", "limpet", deployPath(t, "chart"), "--set", values+more)
		}
	}
	manifest := filepath.Join(t.TempDir(), "limpet.yaml")
	process.Check(t, os.WriteFile(manifest, []byte(helm(t, c, "nodes", "template", "limpet", deployPath(t, "chart"), "--set", values)), 0o600))
	kubectl := func(args ...string) func() { return func() { c.Kubectl(args...) } }

	for _, step := range []struct {
		what          string
		before, cause func()
		stays         bool
	}{
		{"a restart", release(""), func() {}, true},
		{"an upgrade", func() {}, release(",agent.masqueradeAll=true"), true},
		{"a node selector that leaves the node out", func() {}, release(",agent.nodeSelector.pool=other"), false},
		{"agent.enabled=false", release(""), release(",agent.enabled=false"), false},
		{"helm uninstall", release(""), func() { helm(t, c, "nodes", "uninstall", "limpet") }, false},
		{"kubectl delete -f", kubectl("apply", "-f", manifest), kubectl("delete", "-f", manifest), false},
		{"deleting the DaemonSet", kubectl("apply", "-f", manifest), kubectl("-n", "nodes", "delete", "daemonset", "limpet-agent"), false},
		{"deleting the namespace", kubectl("apply", "-f", manifest), kubectl("delete", "namespace", "nodes", "--wait=false"), false},
	} {
		step.before()
		agent := runDaemonSet(t, c, "nodes", "limpet-agent")
		step.cause()
		status := agent.Stop()
		if stays := strings.Contains(process.Run(t, "nft", "list", "tables"), "limpet"); stays != step.stays || status != 0 {
			t.Errorf("after %s the agent exited with %d, and its table is there: %v\n%s", step.what, status, stays, agent.Output())
		}
		agent.pod.Remove()
	}
	c.Kubectl("delete", "-f", manifest)
}
