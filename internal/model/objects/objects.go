// Package objects holds the Kubernetes objects that a source has read, in the
// one form that compile and doctor take, whether from files or from a cluster.
package objects

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/model/finding"
)

// An Object is immutable once a source has handed it over.
type Object = metav1.Object

// A Kind ties a kind's name to the Go type that its objects have in a [Set].
type Kind[T Object] string

// The kinds in a Set. Sources convert older API versions to these, and legacy
// Endpoints to EndpointSlices. Custom resources stay unstructured, because their
// stored shapes differ between releases: compile decodes them.
const (
	Service       Kind[*corev1.Service]            = "Service"
	EndpointSlice Kind[*discoveryv1.EndpointSlice] = "EndpointSlice"
	Pod           Kind[*corev1.Pod]                = "Pod"
	Secret        Kind[*corev1.Secret]             = "Secret"
	ConfigMap     Kind[*corev1.ConfigMap]          = "ConfigMap"
	Namespace     Kind[*corev1.Namespace]          = "Namespace"
	Node          Kind[*corev1.Node]               = "Node" // a source may leave out those that are not cordoned
	Ingress       Kind[*networkingv1.Ingress]      = "Ingress"
	IngressClass  Kind[*networkingv1.IngressClass] = "IngressClass"
	Deployment    Kind[*appsv1.Deployment]         = "Deployment"
	StatefulSet   Kind[*appsv1.StatefulSet]        = "StatefulSet"

	BackendConfig        Kind[*unstructured.Unstructured] = "BackendConfig"
	GatewayClass         Kind[*unstructured.Unstructured] = "GatewayClass"
	Gateway              Kind[*unstructured.Unstructured] = "Gateway"
	HTTPRoute            Kind[*unstructured.Unstructured] = "HTTPRoute"
	GRPCRoute            Kind[*unstructured.Unstructured] = "GRPCRoute"
	ListenerSet          Kind[*unstructured.Unstructured] = "ListenerSet"
	TLSRoute             Kind[*unstructured.Unstructured] = "TLSRoute"
	TCPRoute             Kind[*unstructured.Unstructured] = "TCPRoute"
	UDPRoute             Kind[*unstructured.Unstructured] = "UDPRoute"
	ReferenceGrant       Kind[*unstructured.Unstructured] = "ReferenceGrant"
	BackendTrafficPolicy Kind[*unstructured.Unstructured] = "XBackendTrafficPolicy"
	BackendLBPolicy      Kind[*unstructured.Unstructured] = "BackendLBPolicy"
	BackendTLSPolicy     Kind[*unstructured.Unstructured] = "BackendTLSPolicy"
)

// LabelServiceProxyName gives a Service to another proxy than kube-proxy. It is the
// only label of a Service that a cluster source keeps.
const LabelServiceProxyName = "service.kubernetes.io/service-proxy-name"

// CAKey is where a Secret or ConfigMap has the certificates of CAs.
const CAKey = "ca.crt"

// Ref names an object of this kind.
func (k Kind[T]) Ref(namespace, name string) finding.Ref {
	return finding.Ref{Kind: string(k), Namespace: namespace, Name: name}
}

// RefOf names o.
func (k Kind[T]) RefOf(o T) finding.Ref { return k.Ref(o.GetNamespace(), o.GetName()) }

// Get returns the object of this kind with that name.
func (k Kind[T]) Get(s *Set, namespace, name string) (T, bool) {
	o, ok := s.read(k.Ref(namespace, name)).unpack().(T)
	return o, ok
}

// All returns the objects of this kind, oldest first and then by name: the order
// in which every replica settles their claims.
func (k Kind[T]) All(s *Set) []T {
	if s.reads != nil {
		s.reads.kinds[string(k)] = true
	}
	listed, narrowed := s.only[string(k)]
	if !narrowed {
		listed = s.byKind[string(k)]
	}
	all := make([]T, 0, len(listed))
	for _, e := range listed {
		if o, ok := e.unpack().(T); ok {
			all = append(all, o)
		}
	}
	slices.SortFunc(all, func(a, b T) int { return ByAge(a, b) })
	return all
}

// ByAge orders objects oldest first, and then by name. One without a creation
// time, as in a manifest file, is newer than any with one.
func ByAge(a, b Object) int {
	ta, tb := a.GetCreationTimestamp().Time, b.GetCreationTimestamp().Time
	age := ta.Compare(tb)
	if ta.IsZero() != tb.IsZero() {
		age = -age
	}
	return cmp.Or(age, cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

// SameAnnotations takes a nil object for one that has none.
func SameAnnotations(a, b Object) bool {
	of := func(o Object) map[string]string {
		if o == nil {
			return nil
		}
		return o.GetAnnotations()
	}
	return maps.Equal(of(a), of(b))
}

// An Origin says how an object was written.
type Origin struct {
	// File and Line, where the object starts, are empty in a cluster.
	File string
	Line int
	// Fields has the lines of its annotations.
	Fields FieldLines
	// APIVersion is the one in the file, before conversion.
	APIVersion string
}

// A Change puts an object in a [Set] or, if Object is nil, takes it out.
type Change struct {
	Ref    finding.Ref
	Object Object
	Origin Origin
}

// ClassAnnotation came before spec.ingressClassName, and outranks it.
const ClassAnnotation = "kubernetes.io/ingress.class"

// ClassOf returns the class that an Ingress names, or "".
func ClassOf(object *networkingv1.Ingress) string {
	return cmp.Or(object.Annotations[ClassAnnotation], *cmp.Or(object.Spec.IngressClassName, new("")))
}
