package hold

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/replicas"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/hold"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/model/held"
	"limpet.dev/limpet/internal/model/objects"
)

// The indexes. Pods are also indexed by namespace.
const (
	// bySelector has each Service that asks for a hold under one label of its selector.
	bySelector = "selector"
	// annotated has, under that same word, the Services that ask and the pods on which Limpet has written.
	annotated = "annotated"
)

// A view is the cluster's objects in memory, without the fields that nothing here reads.
type view struct {
	pods        store[*corev1.Pod]
	services    store[*corev1.Service]
	replicaSets store[*appsv1.ReplicaSet]
	deployments store[*appsv1.Deployment]
	// Only the gateways' slices and the component's own configuration are watched.
	slices        store[*discoveryv1.EndpointSlice]
	configuration store[*admissionregistrationv1.ValidatingWebhookConfiguration]

	informers []cache.SharedIndexInformer
}

// A store has the objects of one kind.
type store[T runtime.Object] struct{ cache.Indexer }

func (s store[T]) get(namespace, name string) (object T, ok bool) {
	item, _, _ := s.GetByKey(cache.NewObjectName(namespace, name).String()) // memory does not fail
	object, ok = item.(T)
	return object, ok
}

func (s store[T]) under(index, key string) []T {
	items, _ := s.ByIndex(index, key) // the index exists
	found := make([]T, len(items))
	for i, item := range items {
		found[i] = item.(T)
	}
	return found
}

// A scope says which objects are watched.
type scope struct {
	api                          cache.Getter
	resource, namespace          string
	fieldSelector, labelSelector string
}

func watch[T runtime.Object](v *view, in scope, example T, trim func(T), indexes map[string]func(T) []string) store[T] {
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	for name, keys := range indexes {
		indexers[name] = func(item any) ([]string, error) { return keys(item.(T)), nil }
	}
	informer := cache.NewSharedIndexInformer(cache.NewFilteredListWatchFromClient(in.api, in.resource, in.namespace, func(o *metav1.ListOptions) {
		o.FieldSelector, o.LabelSelector = in.fieldSelector, in.labelSelector
	}), example, 0, indexers)
	_ = informer.SetTransform(func(item any) (any, error) { // it has not started
		if object, ok := item.(T); ok && trim != nil {
			trim(object)
		}
		return item, nil
	})
	v.informers = append(v.informers, informer)
	return store[T]{informer.GetIndexer()}
}

func newView(client *kubeapi.Client, opts Options) *view {
	v, core, apps := new(view), client.Core, client.Apps
	v.pods = watch(v, scope{api: core, resource: "pods"}, new(corev1.Pod), trimPod, map[string]func(*corev1.Pod) []string{
		annotated: func(p *corev1.Pod) []string {
			return only(metav1.HasAnnotation(p.ObjectMeta, held.AnnotationFor) || metav1.HasAnnotation(p.ObjectMeta, held.AnnotationCost), annotated)
		},
	})
	v.services = watch(v, scope{api: core, resource: "services"}, new(corev1.Service), trimService, map[string]func(*corev1.Service) []string{
		annotated: func(s *corev1.Service) []string { return only(len(s.Spec.Selector) > 0, annotated) },
		bySelector: func(s *corev1.Service) []string {
			if len(s.Spec.Selector) == 0 {
				return nil
			}
			key := slices.Max(slices.Collect(maps.Keys(s.Spec.Selector)))
			return []string{labelKey(s.Namespace, key, s.Spec.Selector[key])}
		},
	})
	v.replicaSets = watch(v, scope{api: apps, resource: "replicasets"}, new(appsv1.ReplicaSet), func(r *appsv1.ReplicaSet) {
		*r = appsv1.ReplicaSet{ObjectMeta: identity(r.ObjectMeta)}
	}, nil)
	v.deployments = watch(v, scope{api: apps, resource: "deployments"}, new(appsv1.Deployment), func(d *appsv1.Deployment) {
		*d = appsv1.Deployment{ObjectMeta: identity(d.ObjectMeta), Spec: appsv1.DeploymentSpec{Strategy: d.Spec.Strategy}}
	}, nil)
	v.slices = watch(v, scope{
		api: client.Discovery, resource: "endpointslices",
		namespace: opts.Peers.Namespace, labelSelector: discoveryv1.LabelServiceName + "=" + opts.Peers.Name,
	}, new(discoveryv1.EndpointSlice), nil, nil)
	v.configuration = watch(v, scope{
		api: client.Admission, resource: "validatingwebhookconfigurations", fieldSelector: "metadata.name=" + opts.Configuration,
	}, new(admissionregistrationv1.ValidatingWebhookConfiguration), nil, nil)
	return v
}

// start returns once everything has been listed. The watches end with ctx, and are part of running.
func (v *view) start(ctx context.Context, running *sync.WaitGroup) error {
	var listed []cache.InformerSynced
	for _, informer := range v.informers {
		running.Go(func() { informer.RunWithContext(ctx) })
		listed = append(listed, informer.HasSynced)
	}
	cache.WaitForCacheSync(ctx.Done(), listed...)
	return ctx.Err()
}

func only(condition bool, key string) []string {
	if condition {
		return []string{key}
	}
	return nil
}

func labelKey(namespace, key, value string) string { return namespace + "/" + key + "=" + value }

func identity(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp, OwnerReferences: m.OwnerReferences,
	}
}

func ownAnnotations(all map[string]string) (own map[string]string) {
	for key, value := range all {
		if strings.HasPrefix(key, native.AnnotationPrefix) || key == corev1.PodDeletionCost {
			if own == nil {
				own = map[string]string{}
			}
			own[key] = value
		}
	}
	return own
}

func trimPod(p *corev1.Pod) {
	trimmed := corev1.Pod{
		ObjectMeta: identity(p.ObjectMeta),
		Spec:       corev1.PodSpec{ActiveDeadlineSeconds: p.Spec.ActiveDeadlineSeconds},
		Status:     corev1.PodStatus{Phase: p.Status.Phase, StartTime: p.Status.StartTime},
	}
	trimmed.Labels, trimmed.Annotations = p.Labels, ownAnnotations(p.Annotations)
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady {
			trimmed.Status.Conditions = []corev1.PodCondition{{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}}
		}
	}
	*p = trimmed
}

// trimService leaves a selector only to a Service that asks for a hold.
func trimService(s *corev1.Service) {
	trimmed := corev1.Service{ObjectMeta: identity(s.ObjectMeta)}
	if _, asks := native.HoldOf(s); asks && s.Namespace != metav1.NamespaceSystem {
		trimmed.Annotations, trimmed.Spec.Selector = ownAnnotations(s.Annotations), s.Spec.Selector
	}
	*s = trimmed
}

// asking returns the namespaces in which a Service asks for a hold.
func (v *view) asking() map[string]bool {
	namespaces := map[string]bool{}
	for _, s := range v.services.under(annotated, annotated) {
		namespaces[s.Namespace] = true
	}
	return namespaces
}

// serviceOf returns, of the Services that select the pod and ask for a hold, the one
// that asks for the longest. Its cost does not grow with the cluster.
func (v *view) serviceOf(pod *corev1.Pod) (best *corev1.Service, policy held.Policy) {
	for key, value := range pod.Labels {
		for _, s := range v.services.under(bySelector, labelKey(pod.Namespace, key, value)) {
			if !labels.ValidatedSetSelector(s.Spec.Selector).Matches(labels.Set(pod.Labels)) {
				continue
			}
			if p, _ := native.HoldOf(s); best == nil || cmp.Or(cmp.Compare(p.Cap, policy.Cap), cmp.Compare(best.Name, s.Name)) > 0 {
				best, policy = s, p
			}
		}
	}
	return best, policy
}

// deploymentOf returns the Deployment of the pod's ReplicaSet, or nil.
func (v *view) deploymentOf(pod *corev1.Pod) *appsv1.Deployment {
	if owner := hold.OwnerOf(pod, "ReplicaSet"); owner != nil {
		if set, ok := v.replicaSets.get(pod.Namespace, owner.Name); ok && set.UID == owner.UID {
			if owner := hold.OwnerOf(set, "Deployment"); owner != nil {
				if d, ok := v.deployments.get(pod.Namespace, owner.Name); ok && d.UID == owner.UID {
					return d
				}
			}
		}
	}
	return nil
}

// gateways returns the replicas of limpet serve, with those that start and stop.
func (v *view) gateways(service cache.ObjectName) (peers []replicas.Peer) {
	var set objects.Set
	for _, slice := range v.slices.under(cache.NamespaceIndex, service.Namespace) {
		set.Apply(objects.Change{Ref: objects.EndpointSlice.RefOf(slice), Object: slice})
	}
	pods, _ := endpoints.Pods(&set, service.Namespace, service.Name) // the gateways report the findings
	for _, pod := range pods {
		if addr, ok := pod.Addr(replicas.AdminPort); ok {
			peers = append(peers, replicas.Peer{Name: pod.Name, Addr: addr, Ready: pod.State == affinity.Ready})
		}
	}
	return peers
}
