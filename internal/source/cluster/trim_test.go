package cluster

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/podcause"
)

// Each value says whether something reads it.
func TestTrimKeepsWhatIsReadAndNothingElse(t *testing.T) {
	meta := func(labels, annotations string) string {
		return `"metadata": {"name": "kept", "namespace": "kept", "uid": "kept", "finalizers": ["unused"],
			"ownerReferences": [{"name": "unused"}], "managedFields": [{"manager": "unused"}], "labels": {` + labels + `},
			"annotations": {` + annotations + `, "kubectl.kubernetes.io/last-applied-configuration": "unused"}}`
	}
	const label, foreign = `"helm.sh/chart": "unused"`, `"example.com/note": "unused"`
	for object, text := range map[objects.Object]string{
		new(corev1.Service): meta(label+`, "service.kubernetes.io/service-proxy-name": "kept"`, `"cloud.google.com/backend-config": "kept"`) + `,
			"spec": {"clusterIP": "kept", "selector": {"app": "kept"}, "ports": [{"name": "kept"}]},
			"status": {"loadBalancer": {"ingress": [{"ip": "kept"}]}, "conditions": [{"type": "unused"}]}`,
		new(networkingv1.Ingress): meta(label, `"nginx.ingress.kubernetes.io/affinity": "kept"`) + `,
			"spec": {"rules": [{"host": "kept"}]}, "status": {"loadBalancer": {"ingress": [{"ip": "kept"}]}}`,
		new(networkingv1.IngressClass): meta(label, `"ingressclass.kubernetes.io/is-default-class": "kept"`) + `, "spec": {"controller": "kept"}`,
		new(discoveryv1.EndpointSlice): meta(label+`, "kubernetes.io/service-name": "kept", "endpointslice.kubernetes.io/managed-by": "kept"`, foreign) + `,
			"ports": [{"name": "kept"}], "endpoints": [{"addresses": ["kept"], "hostname": "kept", "nodeName": "kept", "zone": "unused",
				"hints": {"forZones": [{"name": "unused"}]}, "targetRef": {"name": "kept", "uid": "kept", "resourceVersion": "unused"}}]`,
		new(corev1.Pod): meta(label, foreign+`, "limpet.dev/drain": "kept"`) + `,
			"spec": {"nodeName": "unused", "volumes": [{"name": "unused"}], "initContainers": [{"name": "unused"}],
				"containers": [{"name": "unused", "image": "unused", "env": [{"name": "unused"}], "ports": [{"name": "kept"}]}]},
			"status": {"podIP": "kept", "podIPs": [{"ip": "kept"}], "hostIP": "unused", "containerStatuses": [{"name": "unused"}],
				"conditions": [{"type": "unused"}, {"type": "Ready", "status": "kept", "message": "unused"}]}`,
		new(corev1.Secret):                meta(label, foreign) + `, "type": "kept", "data": {"kept": ""}`,
		new(metav1.PartialObjectMetadata): meta(label, foreign),
		new(corev1.Namespace):             meta(`"team": "kept"`, foreign) + `, "status": {"phase": "unused"}`,
		new(unstructured.Unstructured):    meta("", `"limpet.dev/affinity": "kept"`) + `, "kind": "HTTPRoute", "spec": {"a": "kept"}, "status": {"a": "unused"}`,
	} {
		if err := json.Unmarshal([]byte("{"+text+"}"), object); err != nil {
			t.Fatalf("%T: %v", object, err)
		}
		trim(object)
		if pod, ok := object.(*corev1.Pod); ok {
			podcause.Drop(pod) // as the sink of Pods does
		}
		left, err := json.Marshal(object)
		if err != nil || strings.Contains(string(left), "unused") || strings.Count(string(left), "kept") != strings.Count(text, "kept") {
			t.Errorf("%T was trimmed to %s: %v", object, left, err)
		}
	}
}
