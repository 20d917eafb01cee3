package cluster

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/source/podcause"
)

// trim drops, in place, what nothing reads. That saves memory, and makes a change
// to such a field no change at all. The resource version stays: the watch needs it.
func trim(object objects.Object) {
	object.SetManagedFields(nil)
	if _, isPod := object.(*corev1.Pod); !isPod {
		object.SetOwnerReferences(nil)
	}
	object.SetFinalizers(nil)
	object.SetAnnotations(keep(object.GetAnnotations(), func(key string) bool { return key != corev1.LastAppliedConfigAnnotation }))

	switch o := object.(type) {
	case *corev1.Service:
		o.TypeMeta, o.Status.Conditions = metav1.TypeMeta{}, nil
		o.Labels = keep(o.Labels, func(key string) bool { return key == objects.LabelServiceProxyName })
	case *networkingv1.Ingress:
		o.TypeMeta, o.Labels = metav1.TypeMeta{}, nil
	case *networkingv1.IngressClass:
		o.TypeMeta, o.Labels = metav1.TypeMeta{}, nil
	case *discoveryv1.EndpointSlice:
		trimSlice(o)
	case *corev1.Pod:
		trimPod(o)
	case *corev1.Secret:
		*o = corev1.Secret{ObjectMeta: identity(o), Type: o.Type, Data: o.Data}
	case *corev1.ConfigMap:
		*o = corev1.ConfigMap{ObjectMeta: identity(o), Data: o.Data}
	case *corev1.Node:
		*o = corev1.Node{ObjectMeta: identity(o), Spec: corev1.NodeSpec{Unschedulable: o.Spec.Unschedulable}}
	case *corev1.Namespace:
		labels := o.Labels
		*o = corev1.Namespace{ObjectMeta: identity(o)}
		o.Labels = labels
	case *appsv1.Deployment:
		o.Status = appsv1.DeploymentStatus{}
	case *appsv1.StatefulSet:
		o.Status = appsv1.StatefulSetStatus{}
	case *metav1.PartialObjectMetadata:
		o.ObjectMeta = identity(o)
	case *unstructured.Unstructured:
		if o.GetKind() != string(objects.Gateway) { // whose status holds its address
			delete(o.Object, "status")
		}
	}
}

func identity(o objects.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(),
		CreationTimestamp: o.GetCreationTimestamp(), DeletionTimestamp: o.GetDeletionTimestamp(),
	}
}

// keep returns the entries with a wanted key, or nil. A map never shrinks, so it makes a new one.
func keep(m map[string]string, wanted func(key string) bool) map[string]string {
	if maps.DeleteFunc(m, func(key, _ string) bool { return !wanted(key) }); len(m) == 0 {
		return nil
	}
	return maps.Collect(maps.All(m))
}

func trimSlice(s *discoveryv1.EndpointSlice) {
	labels := keep(s.Labels, func(key string) bool {
		return key == discoveryv1.LabelServiceName || key == discoveryv1.LabelManagedBy
	})
	s.TypeMeta, s.ObjectMeta = metav1.TypeMeta{}, identity(s)
	s.Labels, s.Endpoints = labels, slices.Clone(s.Endpoints) // decoding leaves room for up to as many again
	for i := range s.Endpoints {
		e := &s.Endpoints[i]
		e.DeprecatedTopology, e.Zone, e.Hints = nil, nil, nil
		if ref := e.TargetRef; ref != nil {
			*ref = corev1.ObjectReference{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
		}
	}
}

// trimPod keeps what the drain annotation and Pod backends need, and what tells why a pod stopped.
func trimPod(p *corev1.Pod) {
	trimmed := corev1.Pod{
		ObjectMeta: identity(p),
		Spec:       corev1.PodSpec{Containers: withPorts(p.Spec.Containers), InitContainers: withPorts(p.Spec.InitContainers)},
		Status:     corev1.PodStatus{Phase: p.Status.Phase, PodIP: p.Status.PodIP, PodIPs: p.Status.PodIPs},
	}
	trimmed.Annotations = keep(p.Annotations, func(key string) bool { return strings.HasPrefix(key, "limpet.dev/") })
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady {
			trimmed.Status.Conditions = []corev1.PodCondition{{Type: c.Type, Status: c.Status}}
		}
	}
	podcause.Keep(&trimmed, p)
	*p = trimmed
}

func withPorts(containers []corev1.Container) (kept []corev1.Container) {
	for _, c := range containers {
		if len(c.Ports) > 0 {
			kept = append(kept, corev1.Container{Ports: c.Ports, RestartPolicy: c.RestartPolicy})
		}
	}
	return kept
}
