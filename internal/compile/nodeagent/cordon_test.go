package nodeagent_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/model/objects"
)

func TestAgentFollowsCordons(t *testing.T) {
	var a nodeagent.Compiler
	slice := agentSliceChange("a", 2)
	slice.Object.(*discoveryv1.EndpointSlice).Endpoints[0].NodeName = new("old")
	a.Apply([]objects.Change{agentServiceChange(t, "a", agentAsk, "spec: {clusterIP: 10.96.0.1, ports: [{port: 80}]}"), slice})
	cordon := func(name string) []nodeagent.Update {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Unschedulable: true}}
		return a.Apply([]objects.Change{{Ref: objects.Node.RefOf(node), Object: node}})
	}
	if updates := cordon("other"); len(updates) != 0 {
		t.Errorf("a node without pods changed %v", updates)
	}
	if pods := cordon("old")[0].Service.Pods; pods[0].State != affinity.Draining || pods[1].State != affinity.Ready {
		t.Errorf("cordoned: %+v", pods)
	}
	if pods := a.Apply([]objects.Change{{Ref: objects.Node.Ref("", "old")}})[0].Service.Pods; pods[0].State != affinity.Ready {
		t.Errorf("opened again: %+v", pods)
	}
}
