package nodeagent

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/files"
)

func TestAPanicInPodsCostsOneService(t *testing.T) {
	var text []byte
	for i, name := range []string{"broken", "sound"} {
		text = fmt.Appendf(text, `---
{apiVersion: v1, kind: Service, metadata: {namespace: a, name: %[1]s, annotations: {limpet.dev/affinity: client-ip}},
  spec: {clusterIP: 10.96.0.%[2]d, ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: a, name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}},
  ports: [{port: 80}], endpoints: [{addresses: [10.0.0.1], targetRef: {name: %[1]s}}]}
`, name, i+1)
	}
	changes, findings := files.Decode("test.yaml", text)
	if len(findings) > 0 {
		t.Fatal(findings)
	}
	var c Compiler
	c.set.Apply(objects.Change{Ref: objects.Pod.Ref("a", "broken"), Object: (*corev1.Pod)(nil)})
	updates := c.Apply(changes)
	if len(updates) != 2 || updates[0].Service != nil || updates[1].Service == nil {
		t.Fatalf("the agent has %+v", updates)
	}
	if f := updates[0].Findings; len(f) != 1 || f[0].Code != panics.Code || f[0].Object != objects.Service.Ref("a", "broken") {
		t.Errorf("got %v", f)
	}
}
