package hold

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"limpet.dev/limpet/internal/api/drain"
	"limpet.dev/limpet/internal/hold"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/model/held"
)

const (
	// surveyEvery is how often the gateways are asked while no pod is held. Otherwise it is each pass.
	surveyEvery = 3 * time.Second
	// withdrawAfter keeps a Service or a configuration that is deleted and made again from ending holds.
	withdrawAfter = 10 * time.Second
	// retryAfter is a pod's pause after a write that failed, and costEvery that after a write of its cost.
	retryAfter = 5 * time.Second
	costEvery  = 15 * time.Second
	// costsPerSecond bounds a replica's writes of costs in the whole cluster.
	costsPerSecond = 10
	parallelWrites = 8
	writeTimeout   = 10 * time.Second
)

// A controller takes each held pod its next step, and keeps the deletion costs of the others.
type controller struct {
	Options
	client     *kubeapi.Client
	view       *view
	census     census
	report     atomic.Pointer[drain.Report]
	metrics    *metrics
	recorder   record.EventRecorder
	stopEvents func()
	complaints rate.Sometimes

	// Only the passes use the rest.
	survey   *drain.Survey
	surveyed time.Time
	costs    *rate.Limiter
	// unasked has since when no Service has asked for a pod on which Limpet has written.
	unasked map[types.UID]time.Time

	mu     sync.Mutex
	paused map[pause]time.Time // until when
}

// A pause is of a pod's cost, or of its hold.
type pause struct {
	pod  types.UID
	cost bool
}

func newController(client *kubeapi.Client, opts Options, registry prometheus.Registerer) *controller {
	c := &controller{
		Options: opts, client: client, view: newView(client, opts), metrics: newMetrics(registry), survey: drain.NewSurvey(),
		costs: rate.NewLimiter(costsPerSecond, 2*costsPerSecond), complaints: rate.Sometimes{Interval: 10 * time.Second}, paused: map[pause]time.Time{},
	}
	c.report.Store(new(drain.Report))
	c.recorder, c.stopEvents = newRecorder(client)
	return c
}

func (c *controller) installed() bool {
	_, ok := c.view.configuration.get("", c.Configuration)
	return ok
}

// A pool has a Service's pods twice, in the same order: as objects, and as the decisions see them.
type pool struct {
	hold.Pool
	objects []*corev1.Pod
	pods    []hold.Pod
}

// pools returns those that ask for holds, and the pods on which Limpet has written that are in none.
func (c *controller) pools(now time.Time) (pools map[*corev1.Service]*pool, others []*corev1.Pod) {
	pools = map[*corev1.Service]*pool{}
	byUID, namespaces, pooled := map[types.UID]*pool{}, map[string]bool{}, map[types.UID]bool{}
	if c.installed() {
		namespaces = c.view.asking()
	}
	for namespace := range namespaces {
		for _, object := range c.view.pods.under(cache.NamespaceIndex, namespace) {
			service, policy := c.view.serviceOf(object)
			if service == nil {
				continue
			}
			p := byUID[service.UID]
			if p == nil {
				p = &pool{Pool: hold.Pool{Service: service.Name, Policy: policy}}
				byUID[service.UID], pools[service] = p, p
			}
			p.objects, p.pods, pooled[object.UID] = append(p.objects, object), append(p.pods, hold.PodOf(object, nil)), true
		}
	}
	counts := map[types.UID]hold.Census{}
	for uid, p := range byUID {
		p.Census = hold.Count(p.pods, now)
		counts[uid] = p.Census
	}
	c.census.replace(counts)
	for _, object := range c.view.pods.under(annotated, annotated) {
		if !pooled[object.UID] && object.DeletionTimestamp == nil {
			others = append(others, object)
		}
	}
	return pools, others
}

// pass looks at every pod that concerns Limpet, once. A pod for which no Service has asked
// for the time of grace loses its marks. It returns how many of those it found.
func (c *controller) pass(ctx context.Context, grace time.Duration) (unasked int) {
	// The pods are read before the gateways are asked, so their answers are newer than each mark.
	pools, others := c.pools(time.Now())
	holding := c.metrics.count(pools)
	fresh := len(pools) > 0 && (holding > 0 || time.Since(c.surveyed) >= surveyEvery)
	if fresh {
		c.ask(ctx)
	}
	now, report := time.Now(), c.report.Load()
	c.mu.Lock()
	maps.DeleteFunc(c.paused, func(_ pause, until time.Time) bool { return !now.Before(until) })
	paused := maps.Clone(c.paused)
	c.mu.Unlock()

	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	write := func(p pause, work func(context.Context) error) {
		if _, waits := paused[p]; !waits {
			writes.Go(func() error { c.write(ctx, p, work); return nil })
		}
	}
	for _, p := range pools {
		for i, object := range p.objects {
			p.pods[i].Load = LoadOf(report, object.Namespace+"/"+object.Name, p.Idle)
		}
		steps := hold.Advance(p.pods, &p.Pool, now)
		for i, object := range p.objects {
			pod, cost := p.pods[i], pause{object.UID, true}
			if step, isHeld := steps[pod.Name]; isHeld && (step.Mark != pod.Mark || step.Remove()) {
				write(pause{pod: object.UID}, func(ctx context.Context) error { return c.take(ctx, object, pod, step) })
			} else if patch := costPatch(object, pod, p.Policy); fresh && patch != nil && paused[cost].IsZero() && c.costs.Allow() {
				write(cost, func(ctx context.Context) error { return c.patch(ctx, object, patch, "cost") })
			}
		}
	}
	since := map[types.UID]time.Time{}
	for _, object := range others {
		if since[object.UID] = c.unasked[object.UID]; since[object.UID].IsZero() {
			since[object.UID] = now
		}
		if now.Sub(since[object.UID]) >= grace {
			write(pause{pod: object.UID}, func(ctx context.Context) error { return c.withdraw(ctx, object) })
		}
	}
	c.unasked = since
	_ = writes.Wait() // write deals with each error
	return len(others)
}

func (c *controller) ask(ctx context.Context) {
	peers := c.view.gateways(c.Peers)
	report := c.survey.Ask(ctx, peers)
	c.report.Store(&report)
	c.surveyed = time.Now()
	if !report.Whole() && ctx.Err() == nil {
		c.complaints.Do(func() {
			c.Log.Warn("not every gateway answers, so held pods stay until their cap; check --peers and NetworkPolicies",
				"service", c.Peers.String(), "gateways", len(peers), "silent", report.Missing)
		})
	}
}

// LoadOf returns what the gateways say of the pod with that namespace/name, given its Service's hold-idle.
func LoadOf(report *drain.Report, name string, idle time.Duration) hold.Load {
	l := report.Load(name)
	return hold.Load{
		Sessions: l.Sessions, Connections: l.Connections, Known: report.Whole(), Quiet: report.Quiet(name, idle),
		Idle: l.Connections == 0 && (l.Sessions == 0 || l.IdleSeconds >= idle.Seconds()),
	}
}

// costPatch returns nil if the pod's cost is right. Only ReplicaSets read it.
func costPatch(object *corev1.Pod, pod hold.Pod, policy held.Policy) *hold.Patch {
	if policy.Cap == 0 || !pod.Load.Known || pod.Terminating || pod.Mark.Held() || hold.OwnerOf(object, "ReplicaSet") == nil {
		return nil
	}
	have, _ := hold.CostOf(object)
	return hold.Recost(object, hold.Cost(pod.Load, have))
}

// write does one pod's work. After a conflict, the next pass decides again.
func (c *controller) write(ctx context.Context, p pause, work func(context.Context) error) {
	limited, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err, wait := work(limited), time.Duration(0)
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
		wait = retryAfter
		c.complaints.Do(func() { c.Log.Warn("cannot change a pod; trying again", "err", err) })
	}
	if p.cost {
		wait = costEvery
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused[p] = time.Now().Add(wait)
}

// take writes a step. The replica whose write succeeds is the one that tells of it.
func (c *controller) take(ctx context.Context, object *corev1.Pod, pod hold.Pod, step hold.Step) error {
	if step.Mark != pod.Mark {
		switch err := c.patch(ctx, object, hold.Remark(object, step.Mark), "mark"); {
		case err == nil:
			c.tell(object, pod, step)
		case apierrors.IsConflict(err) || !step.Remove(): // a pod that may not be changed must still go
			return err
		}
	}
	if !step.Remove() {
		return nil
	}
	return c.remove(ctx, object, step.Mark.By)
}

// withdraw takes everything of Limpet's off a pod. A detached pod goes, as was asked, or if
// its disruption budget forbids that, returns to its ReplicaSet.
func (c *controller) withdraw(ctx context.Context, object *corev1.Pod) error {
	pod := hold.PodOf(object, nil)
	if !pod.Mark.Held() {
		return c.patch(ctx, object, hold.Recost(object, 0), "cost")
	}
	err := c.take(ctx, object, pod, hold.Withdraw(pod))
	if pod.Mark.By == hold.Eviction && pod.Mark.Over != "" && (apierrors.IsTooManyRequests(err) || apierrors.IsInternalError(err)) {
		return c.take(ctx, object, pod, hold.Step{})
	}
	return err
}

// remove repeats the request that was refused, so a disruption budget applies if and only if it did then.
func (c *controller) remove(ctx context.Context, pod *corev1.Pod, by hold.Request) (err error) {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if by == hold.Deletion {
		err = c.client.Pods(pod.Namespace).Delete(ctx, pod.Name, options)
	} else {
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: &options}
		err = c.client.Core.Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			Body(eviction).MaxRetries(0).Do(ctx).Error() // a budget's Retry-After would stall the pass
	}
	c.metrics.wrote("remove", err)
	return err
}

func (c *controller) patch(ctx context.Context, pod *corev1.Pod, patch *hold.Patch, kind string) error {
	_, err := c.client.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch.JSON(), metav1.PatchOptions{FieldManager: fieldManager})
	c.metrics.wrote(kind, err)
	return err
}
