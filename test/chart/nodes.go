package chart

import (
	"context"
	"encoding/json"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// An Image starts a pod's process, if it has one, and returns once the pod is ready or never will be.
type Image func(pod *corev1.Pod, ip netip.Addr) (p *process.Process, ready bool)

// Nodes stand in for the scheduler and the kubelets of a cluster with [cluster.Workloads]. They
// bind each pod, start a process for it at its own address, report its status, and kill the
// process as soon as the pod is deleted. They do not probe a pod once it is ready.
type Nodes struct {
	t       process.T
	c       *cluster.Cluster
	images  map[string]Image
	stop    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	started   map[types.UID]context.CancelFunc // tells the pod of its deletion
	processes map[cache.ObjectName]*process.Process
}

// StartNodes runs every pod by the name of its image. Those of the chart need none:
// see [Helm]. Call [Nodes.Stop] before the test ends.
func StartNodes(t process.T, c *cluster.Cluster, images map[string]Image) *Nodes {
	ctx, stop := context.WithCancel(context.Background())
	n := &Nodes{t: t, c: c, images: images, stop: stop, started: map[types.UID]context.CancelFunc{}, processes: map[cache.ObjectName]*process.Process{}}
	notice := func(object any, gone bool) {
		if last, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = last.Obj
		}
		pod := object.(*corev1.Pod)
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.started[pod.UID] == nil {
			alive, deleted := context.WithCancel(ctx)
			n.started[pod.UID] = deleted
			n.running.Go(func() { n.run(ctx, alive, pod) })
		}
		if gone || pod.DeletionTimestamp != nil {
			n.started[pod.UID]()
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(c.Client.CoreV1().RESTClient(), "pods", "", fields.Everything()),
		ObjectType:    new(corev1.Pod),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { notice(object, false) },
			UpdateFunc: func(_, object any) { notice(object, false) },
			DeleteFunc: func(object any) { notice(object, true) },
		},
	})
	n.running.Go(func() { informer.RunWithContext(ctx) })
	return n
}

// Stop leaves the processes to the test's cleanup.
func (n *Nodes) Stop() {
	n.stop()
	n.running.Wait()
}

// Process returns the process of the latest pod with that name.
func (n *Nodes) Process(namespace, name string) *process.Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.processes[cache.NewObjectName(namespace, name)]
}

func (n *Nodes) run(ctx, alive context.Context, pod *corev1.Pod) {
	// await reports false if the pod is deleted first.
	await := func(condition func() bool) bool {
		for ; alive.Err() == nil; time.Sleep(200 * time.Millisecond) {
			if condition() {
				return true
			}
		}
		return false
	}
	var p *process.Process
	if await(func() bool { return n.bind(ctx, pod) }) {
		ip, _ := cluster.NextPodIPs()
		p = n.start(ctx, pod, ip)
		for pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure && await(p.Exited) {
			if p.Wait() == 0 {
				n.report(ctx, pod, corev1.PodStatus{Phase: corev1.PodSucceeded})
				break
			}
			p = n.start(ctx, pod, ip)
		}
		<-alive.Done()
	}
	if ctx.Err() == nil {
		if p != nil {
			p.Kill()
		}
		n.check(ctx, n.c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name,
			metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}))
	}
}

// bind takes the first node that has the pod's nodeSelector and is not cordoned. A pod without one gets [cluster.NodeName].
func (n *Nodes) bind(ctx context.Context, pod *corev1.Pod) bool {
	node := cluster.NodeName
	if len(pod.Spec.NodeSelector) > 0 {
		nodes, err := n.c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{
			LabelSelector: labels.FormatLabels(pod.Spec.NodeSelector), FieldSelector: "spec.unschedulable=false",
		})
		if n.check(ctx, err); err != nil || len(nodes.Items) == 0 {
			return false
		}
		node = nodes.Items[0].Name
	}
	err := n.c.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Kind: "Node", Name: node},
	}, metav1.CreateOptions{})
	n.check(ctx, err)
	return err == nil
}

func (n *Nodes) start(ctx context.Context, pod *corev1.Pod, ip netip.Addr) *process.Process {
	image, started := n.images[pod.Spec.Containers[0].Image], metav1.Now()
	if image == nil {
		image = n.startChartPod
	}
	p, ready := image(pod, ip)
	n.mu.Lock()
	n.processes[cache.MetaObjectToName(pod)] = p
	n.mu.Unlock()
	condition := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if ready {
		condition.Status = corev1.ConditionTrue
	}
	n.report(ctx, pod, corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: &started, Conditions: []corev1.PodCondition{condition},
		PodIP: ip.String(), PodIPs: []corev1.PodIP{{IP: ip.String()}},
	})
	return p
}

func (n *Nodes) report(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) {
	patch, err := json.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: pod.UID}, Status: status})
	process.Check(n.t, err)
	_, err = n.c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	n.check(ctx, err)
}

// check excuses what follows from a pod's having gone.
func (n *Nodes) check(ctx context.Context, err error) {
	if ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		process.Check(n.t, err)
	}
}
