package cluster

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"limpet.dev/limpet/internal/model/objects"
)

// A kind is one of the kinds in [objects], and where the API has it.
type kind struct {
	name string
	// resource has no version for a custom resource: discovery finds it.
	resource      schema.GroupVersionResource
	clusterScoped bool
	// workload marks the kinds that only doctor reads.
	workload bool
	// fetched marks those that are read one by one, when they are in use.
	fetched bool
	// fields, if set, selects the few objects that matter. Limpet can do without such a kind.
	fields string
	// cached lets a list come from the API server's cache, however old: the watch catches up.
	// Before Kubernetes 1.31, any other list reads the whole kind from etcd to select a few.
	cached bool
}

func (k kind) custom() bool { return k.resource.Version == "" }

var (
	gatewayAPI  = schema.GroupVersion{Group: "gateway.networking.k8s.io"}
	gatewayAPIX = schema.GroupVersion{Group: "gateway.networking.x-k8s.io"}
	gke         = schema.GroupVersion{Group: "cloud.google.com"}

	serviceKind  = kind{name: string(objects.Service), resource: corev1.SchemeGroupVersion.WithResource("services")}
	fetchedKinds = []kind{
		{name: string(objects.Secret), resource: corev1.SchemeGroupVersion.WithResource("secrets"), fetched: true},
		{name: string(objects.ConfigMap), resource: corev1.SchemeGroupVersion.WithResource("configmaps"), fetched: true},
	}
)

// kinds are those that are listed.
var kinds = []kind{
	serviceKind,
	{name: string(objects.EndpointSlice), resource: discoveryv1.SchemeGroupVersion.WithResource("endpointslices")},
	{name: string(objects.Pod), resource: corev1.SchemeGroupVersion.WithResource("pods")},
	{name: string(objects.Namespace), resource: corev1.SchemeGroupVersion.WithResource("namespaces"), clusterScoped: true},
	{name: string(objects.Node), resource: corev1.SchemeGroupVersion.WithResource("nodes"), clusterScoped: true, fields: "spec.unschedulable=true", cached: true},
	{name: string(objects.Ingress), resource: networkingv1.SchemeGroupVersion.WithResource("ingresses")},
	{name: string(objects.IngressClass), resource: networkingv1.SchemeGroupVersion.WithResource("ingressclasses"), clusterScoped: true},
	{name: string(objects.Deployment), resource: appsv1.SchemeGroupVersion.WithResource("deployments"), workload: true},
	{name: string(objects.StatefulSet), resource: appsv1.SchemeGroupVersion.WithResource("statefulsets"), workload: true},
	{name: string(objects.BackendConfig), resource: gke.WithResource("backendconfigs")},
	{name: string(objects.GatewayClass), resource: gatewayAPI.WithResource("gatewayclasses"), clusterScoped: true},
	{name: string(objects.Gateway), resource: gatewayAPI.WithResource("gateways")},
	{name: string(objects.HTTPRoute), resource: gatewayAPI.WithResource("httproutes")},
	{name: string(objects.GRPCRoute), resource: gatewayAPI.WithResource("grpcroutes")},
	{name: string(objects.ListenerSet), resource: gatewayAPI.WithResource("listenersets")},
	{name: string(objects.TLSRoute), resource: gatewayAPI.WithResource("tlsroutes")},
	{name: string(objects.TCPRoute), resource: gatewayAPI.WithResource("tcproutes")},
	{name: string(objects.UDPRoute), resource: gatewayAPI.WithResource("udproutes")},
	{name: string(objects.ReferenceGrant), resource: gatewayAPI.WithResource("referencegrants")},
	{name: string(objects.BackendLBPolicy), resource: gatewayAPI.WithResource("backendlbpolicies")},
	{name: string(objects.BackendTLSPolicy), resource: gatewayAPI.WithResource("backendtlspolicies")},
	{name: string(objects.BackendTrafficPolicy), resource: gatewayAPIX.WithResource("xbackendtrafficpolicies")},
}

// AllKinds returns, for [Options.Kinds], those that serve needs and the workloads.
func AllKinds() []string {
	names := make([]string, len(kinds))
	for i, k := range kinds {
		names[i] = k.name
	}
	return names
}

func kindNamed(name string) (kind, bool) {
	for _, k := range slices.Concat(kinds, fetchedKinds) {
		if k.name == name {
			return k, true
		}
	}
	return kind{}, false
}

// A scope is a kind in one namespace, or in all.
type scope struct {
	kind
	namespace string
	labels    string // selects among the objects of one of Kubernetes' own kinds
	// unasked is set for what lies outside the one namespace that Limpet was given:
	// it is read if the rights happen to be there.
	unasked bool
}

// required says whether Limpet refuses to start without the right to read it.
func (s scope) required() bool { return !s.custom() && !s.workload && !s.unasked && s.fields == "" }

func (o Options) scopes() ([]scope, error) {
	for _, name := range o.Kinds {
		if _, ok := kindNamed(name); !ok {
			return nil, fmt.Errorf("no such kind: %q", name)
		}
	}
	var scopes []scope
	for _, k := range kinds {
		switch {
		case o.Kinds == nil && k.workload, o.Kinds != nil && !slices.Contains(o.Kinds, k.name):
		case k.clusterScoped:
			scopes = append(scopes, scope{kind: k, unasked: o.Namespace != ""})
		default:
			scopes = append(scopes, scope{kind: k, namespace: o.Namespace})
		}
	}
	return scopes, nil
}
