package kube

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"limpet.dev/limpet/internal/door/forward"
)

const (
	// pollPeriod is the time between reads when there is no watch, or no API
	// server. While a connection waits it is minPeriod.
	pollPeriod = 2 * time.Second
	minPeriod  = 250 * time.Millisecond
	// targetPeriod is how soon a change of a Service's selector or ports is seen.
	targetPeriod = 5 * time.Second
	// retryWatch is when a refused watch is asked for again: an API server that
	// has just started refuses what it will allow.
	retryWatch = time.Minute
)

// A source follows one target's pods. An informer would need the right to
// watch, and backs off for half a minute after an outage.
type source struct {
	cluster *Cluster
	request Request
	ports   []portSpec
	notes   []string // for the user, once the door is there to tell them
	refresh chan struct{}
	// selector is the one by which the published pods were chosen.
	selector atomic.Pointer[string]

	object     object
	objectRead time.Time
	pods       map[string]*corev1.Pod
	cordons    cordons
	version    string
	refused    time.Time // when a watch last was
	deleted    bool      // the target was there, and is no more

	update func([]forward.Pod)
	notice func(string)
}

// Resolve finds a target, or says in one line why it cannot be forwarded.
func (c *Cluster) Resolve(ctx context.Context, r Request) (forward.Target, error) {
	s := &source{cluster: c, request: r, refresh: make(chan struct{}, 1), objectRead: time.Now()}
	var err error
	// This request has no time limit: a credential plugin may be waiting for a person to log in.
	if s.object, err = c.get(ctx, r); err != nil {
		return forward.Target{}, c.explain(ctx, r, err)
	}
	if err := checkObject(r, s.object); err != nil {
		return forward.Target{}, err
	}
	if err := s.readPods(ctx); err != nil {
		return forward.Target{}, c.explain(ctx, r, err)
	}
	ports, err := s.choosePorts()
	return forward.Target{Name: r.String(), ID: fmt.Sprintf("%s/%s/%v", c.opts.Context, c.opts.Namespace, r), Ports: ports, Source: s}, err
}

func checkObject(r Request, o object) error {
	switch {
	case o.pod != nil && finished(o.pod):
		return fmt.Errorf("%v has ended (%s) and will not run again; name a running pod, or its service or deployment", r, o.pod.Status.Phase)
	case o.service != nil && o.service.Type == corev1.ServiceTypeExternalName:
		return fmt.Errorf("%v has no pods: it is another name for %s; connect to that", r, o.service.ExternalName)
	case o.pod == nil && o.selector == "":
		return fmt.Errorf("%v has no selector, so its pods are not known; name a pod or a deployment", r)
	}
	return nil
}

func (s *source) Refresh() {
	select {
	case s.refresh <- struct{}{}:
	default:
	}
}

func (s *source) WhyEmpty() string {
	if s.request.kind == podKind {
		return "it has been deleted"
	}
	return fmt.Sprintf("none in namespace %s has the labels %s", s.cluster.opts.Namespace, *s.selector.Load())
}

func (s *source) Watch(ctx context.Context, update func([]forward.Pod), notice func(string)) {
	s.update, s.notice = update, notice
	for _, note := range s.notes {
		notice(note)
	}
	s.publish()
	for failing := false; ; {
		began := time.Now()
		if failing || time.Since(s.refused) < retryWatch || !s.watch(ctx) {
			s.sleep(ctx, pollPeriod, s.refresh)
		}
		if s.sleep(ctx, minPeriod-time.Since(began), nil); ctx.Err() != nil {
			return
		}
		_, err := s.readObject(ctx)
		if err == nil {
			err = s.readPods(ctx)
		}
		switch s.cluster.renew(err); {
		case ctx.Err() != nil:
			return
		case err == nil:
			if s.publish(); failing {
				notice("the API server answers again")
			}
		case !failing:
			notice(s.cluster.describeError(err) + "; trying again, with the pods last seen")
		}
		failing = err != nil
	}
}

func (s *source) sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
}

// watch follows the pods until they should be read afresh. It reports whether it could start.
func (s *source) watch(ctx context.Context) bool {
	options := metav1.ListOptions{LabelSelector: s.object.selector, ResourceVersion: s.version}
	if s.request.kind == podKind {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", s.request.name).String()
	}
	w, err := s.cluster.client().Pods(s.cluster.opts.Namespace).Watch(ctx, options)
	if apierrors.IsForbidden(err) {
		if s.refused.IsZero() {
			s.notice(fmt.Sprintf("this user may not watch pods, so they are read every %v, and at once when one fails", pollPeriod))
		}
		s.refused = time.Now()
	}
	if err != nil {
		return false
	}
	defer w.Stop()

	// A watch can die in silence, so a failed dial is reason to start another, but not at once.
	var refresh <-chan struct{}
	settled, reread := time.After(pollPeriod), time.Tick(targetPeriod)
	for {
		select {
		case event, open := <-w.ResultChan():
			pod, isPod := event.Object.(*corev1.Pod)
			if !open || !isPod {
				return true
			}
			if s.pods[pod.Name] = pod; event.Type == watch.Deleted {
				delete(s.pods, pod.Name)
			}
			s.publish()
		case <-settled:
			refresh = s.refresh
		case <-refresh:
			return true
		case <-reread:
			s.objectRead = time.Time{}
			if changed, err := s.readObject(ctx); changed || err != nil {
				return true
			}
			if s.readCordons(ctx) {
				s.publish()
			}
		case <-ctx.Done():
			return true
		}
	}
}

// readObject reads the target again, if it is due, and reports whether its pods
// or ports may now be others.
func (s *source) readObject(ctx context.Context) (changed bool, err error) {
	isPod := s.request.kind == podKind
	if !isPod && time.Since(s.objectRead) < pollPeriod {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	o, err := s.cluster.get(ctx, s.request)
	switch missing := apierrors.IsNotFound(err); {
	case err != nil && !missing:
		return false, err
	case isPod:
		s.object.pod = o.pod
		return missing != (len(s.pods) == 0), nil
	case missing || o.selector == "":
		if !s.deleted {
			s.notice("it is gone or selects nothing; still using the pods with the labels " + s.object.selector)
		}
		s.deleted, s.objectRead = true, time.Now()
		return false, nil
	}
	if o.selector != s.object.selector {
		s.notice("it now selects the pods with the labels " + o.selector)
	}
	changed = !reflect.DeepEqual(o, s.object)
	s.object, s.objectRead, s.deleted = o, time.Now(), false
	return changed, nil
}

// readPods lists nothing for a pod that is named: kubectl needs only get for that.
func (s *source) readPods(ctx context.Context) error {
	pods := map[string]*corev1.Pod{}
	if s.request.kind != podKind {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		list, err := s.cluster.client().Pods(s.cluster.opts.Namespace).List(ctx, metav1.ListOptions{LabelSelector: s.object.selector})
		if err != nil {
			return err
		}
		for i := range list.Items {
			pods[list.Items[i].Name] = &list.Items[i]
		}
		s.version = list.ResourceVersion
		s.readCordons(ctx)
	} else if pod := s.object.pod; pod != nil {
		pods[pod.Name] = pod
	}
	s.pods = pods
	return nil
}

// sortedPods leaves out those that have ended, as an EndpointSlice does.
func (s *source) sortedPods() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, name := range slices.Sorted(maps.Keys(s.pods)) {
		if pod := s.pods[name]; !finished(pod) || s.request.kind == podKind {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (s *source) publish() {
	var pods []forward.Pod
	for _, pod := range s.sortedPods() {
		pods = append(pods, s.convert(pod))
	}
	s.selector.Store(new(s.object.selector))
	s.update(pods)
}
