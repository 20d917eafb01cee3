package podcause

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/internal/hold"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/session/journal"
)

const (
	readTimeout = 3 * time.Second
	// An owner that was changed this long after a deletion no longer shows what it wanted then.
	stale              = 5 * time.Second
	revisionAnnotation = "deployment.kubernetes.io/revision"
)

// A deletion is one that only the pod's owners can explain. Kubernetes does not record who deleted
// a pod, so the question is whether its controller then had a reason to.
type deletion struct {
	namespace, name string
	owner           metav1.OwnerReference
	revision        string
	siblings        int
	byOwner         bool      // hold's webhook saw the controller ask
	asked           time.Time // by the API server's clock
	seen            time.Time

	verdict atomic.Pointer[journal.Evidence]
}

// owners reads workloads. The pods that one of them deletes together share a read.
type owners struct {
	api  *kubeapi.Client
	mu   sync.Mutex
	read map[types.UID]*reading
}

type reading struct {
	began  time.Time
	object func() (metav1.Object, error)
}

var (
	errOwnerGone = errors.New("the owner has been deleted")
	errBehind    = errors.New("the controller has yet to write its status")
)

// get returns an owner as it was at some time after since.
func get[T metav1.Object](ctx context.Context, o *owners, ref metav1.OwnerReference, since time.Time, from func(context.Context, string, metav1.GetOptions) (T, error)) (none T, _ error) {
	o.mu.Lock()
	r := o.read[ref.UID]
	if r == nil || r.began.Before(since) {
		r = &reading{time.Now(), sync.OnceValues(func() (metav1.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, readTimeout)
			defer cancel()
			return from(ctx, ref.Name, metav1.GetOptions{})
		})}
		if o.read == nil {
			o.read = map[types.UID]*reading{}
		}
		o.read[ref.UID] = r
	}
	o.mu.Unlock()
	object, err := r.object()
	if err != nil && !apierrors.IsNotFound(err) {
		return none, err
	}
	// Whoever makes a pod can give it any owner, so one UID may come with two kinds.
	if typed, ok := object.(T); ok && err == nil && object.GetUID() == ref.UID && object.GetDeletionTimestamp() == nil {
		return typed, nil
	}
	return none, errOwnerGone
}

func (o *owners) forget(before time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.read, func(_ types.UID, r *reading) bool { return r.began.Before(before) })
}

// judge keeps its first verdict. Without one, the cause is only that the pod was deleted.
func (o *owners) judge(ctx context.Context, d *deletion) journal.Evidence {
	if verdict := d.verdict.Load(); verdict != nil {
		return *verdict
	}
	since := d.seen
	if recently := time.Now().Add(-time.Second); since.Before(recently) {
		since = recently // this is another try
	}
	e, err := evidence(journal.Deleted, "it belonged to %s %s, whose intent Limpet cannot read", d.owner.Kind, d.owner.Name), error(nil)
	switch d.owner.APIVersion + " " + d.owner.Kind {
	case "apps/v1 ReplicaSet":
		e, err = o.ofReplicaSet(ctx, d, since)
	case "apps/v1 StatefulSet":
		e, err = o.ofStatefulSet(ctx, d, since)
	case "apps/v1 Deployment": // a hold had taken the pod from its ReplicaSet, and was not over
		_, err = get(ctx, o, d.owner, since, o.api.Deployments(d.namespace).Get)
		e = evidence(journal.Operator, "the pod was deleted directly, during its hold")
	}
	switch {
	case errors.Is(err, errOwnerGone):
		e = evidence(journal.Deleted, "the workload of its %s %s was deleted", d.owner.Kind, d.owner.Name)
	case apierrors.IsForbidden(err):
		e = evidence(journal.Deleted, "to tell why, Limpet needs the right to get replicasets, deployments and statefulsets")
	case err != nil:
		return journal.Evidence{Cause: journal.Deleted}
	}
	d.verdict.CompareAndSwap(nil, &e)
	return *d.verdict.Load()
}

// changed returns when anything but the object's status was last written.
func changed(object metav1.Object) (last time.Time) {
	for _, fields := range object.GetManagedFields() {
		if fields.Subresource != "status" && fields.Time != nil && fields.Time.After(last) {
			last = fields.Time.Time
		}
	}
	return last
}

func (d *deletion) unclear() journal.Evidence {
	return evidence(journal.Deleted, "Limpet could not tell whether its %s %s asked for that", d.owner.Kind, d.owner.Name)
}

// direct is for a controller that has no reason to delete the pod. If it was changed in the same second, it may have had one.
func (d *deletion) direct(owner metav1.Object) journal.Evidence {
	if !changed(owner).Before(d.asked) {
		return d.unclear()
	}
	return evidence(journal.Operator, "a person or a tool deleted the pod directly; its %s %s did not", d.owner.Kind, d.owner.Name)
}

// ofReplicaSet goes by the rule that a ReplicaSet deletes pods only while it has more than it wants.
func (o *owners) ofReplicaSet(ctx context.Context, d *deletion, since time.Time) (none journal.Evidence, _ error) {
	set, err := get(ctx, o, d.owner, since, o.api.ReplicaSets(d.namespace).Get)
	if err != nil {
		return none, err
	}
	wanted, controller := replicas(set.Spec.Replicas), metav1.GetControllerOfNoCopy(set)
	switch {
	case !d.byOwner && d.siblings == 0, changed(set).Sub(d.asked) > stale:
		return d.unclear(), nil
	case !d.byOwner && d.siblings <= wanted:
		return d.direct(set), nil
	case controller == nil:
		return evidence(journal.ScaleDown, "ReplicaSet %s was scaled to %d", set.Name, wanted), nil
	case hold.OwnerOf(set, "Deployment") == nil:
		return evidence(journal.Deleted, "%s %s scaled its ReplicaSet to %d, in a rollout or a scale-down", controller.Kind, controller.Name, wanted), nil
	}
	deployment, err := get(ctx, o, *controller, since, o.api.Deployments(d.namespace).Get)
	if err != nil {
		return none, err
	}
	template := set.Spec.Template.DeepCopy()
	delete(template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	total := replicas(deployment.Spec.Replicas)
	switch current := equality.Semantic.DeepEqual(template, &deployment.Spec.Template); {
	case !current && total > 0 && !deployment.Spec.Paused:
		return evidence(journal.Rollout, "Deployment %s replaced its revision %s", deployment.Name, set.Annotations[revisionAnnotation]), nil
	case current && wanted < total, changed(deployment).Sub(d.asked) > stale:
		return d.unclear(), nil // as when a rollout is undone at once
	default:
		return evidence(journal.ScaleDown, "Deployment %s was scaled to %d", deployment.Name, total), nil
	}
}

func (o *owners) ofStatefulSet(ctx context.Context, d *deletion, since time.Time) (none journal.Evidence, _ error) {
	set, err := get(ctx, o, d.owner, since, o.api.StatefulSets(d.namespace).Get)
	if err != nil {
		return none, err
	}
	ordinal, err := strconv.Atoi(d.name[strings.LastIndexByte(d.name, '-')+1:])
	first, partition, strategy := 0, 0, set.Spec.UpdateStrategy
	if set.Spec.Ordinals != nil {
		first = int(set.Spec.Ordinals.Start)
	}
	if strategy.RollingUpdate != nil && strategy.RollingUpdate.Partition != nil {
		partition = int(*strategy.RollingUpdate.Partition)
	}
	switch wanted := replicas(set.Spec.Replicas); {
	case err != nil, changed(set).Sub(d.asked) > stale:
		return d.unclear(), nil
	case ordinal < first || ordinal >= first+wanted:
		return evidence(journal.ScaleDown, "StatefulSet %s was scaled to %d", set.Name, wanted), nil
	case set.Status.ObservedGeneration < set.Generation:
		return none, errBehind
	case d.revision == "":
		return d.unclear(), nil
	case d.revision != set.Status.UpdateRevision && strategy.Type != appsv1.OnDeleteStatefulSetStrategyType && ordinal-first >= partition:
		return evidence(journal.Rollout, "StatefulSet %s replaced its revision %s", set.Name, d.revision), nil
	default:
		return d.direct(set), nil
	}
}

func replicas(field *int32) int {
	if field == nil {
		return 1
	}
	return int(*field)
}
