//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const (
	podsPerService, podsPerSlice = 10, 100
	// The large pool has this many more slices, each of one pod that holds no session.
	spareSlices = 5
)

// An estate is a namespace full of Services, each with an Ingress. One of them,
// app, has a large pool.
type estate struct {
	cluster       *cluster.Cluster
	namespace     string
	pods          []affinity.Pod // of the large pool
	services      int            // the small ones
	spares, edits atomic.Int64
}

func newEstate(b *rig.B, c *cluster.Cluster, times int) *estate {
	e := &estate{cluster: c, namespace: fmt.Sprint("size-", times), services: times * b.Size(500, 20)}
	c.AddNamespace(e.namespace)
	var writes errgroup.Group
	writes.SetLimit(16)
	for i := range e.services {
		name := fmt.Sprint("service-", i)
		writes.Go(func() error { return e.addService(name, name+".example.com") })
		writes.Go(func() error { return e.create(e.slice(name, name, podsPerService)) })
	}
	writes.Go(func() error { return e.addService("app", siteHost) })
	for i := range times {
		s := e.slice("app", fmt.Sprint("app-", i), podsPerSlice)
		for _, pod := range s.Endpoints {
			e.pods = append(e.pods, affinity.Pod{
				Name: e.namespace + "/" + pod.TargetRef.Name, State: affinity.Ready,
				Endpoints: []affinity.Endpoint{{Addr: netip.MustParseAddr(pod.Addresses[0])}},
			})
		}
		writes.Go(func() error { return e.create(s) })
	}
	for i := range spareSlices {
		writes.Go(func() error { return e.create(e.slice("app", fmt.Sprint("spare-", i), 0)) })
	}
	b.Check(writes.Wait())
	return e
}

func (e *estate) addService(name, host string) error {
	meta := metav1.ObjectMeta{Name: name}
	_, err := e.cluster.Client.CoreV1().Services(e.namespace).Create(context.Background(), &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone, Ports: []corev1.ServicePort{{Name: "http", Port: 80}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	meta.Annotations = map[string]string{"limpet.dev/affinity": "header:X-Key", "limpet.dev/pod-path": "/pods/{pod}"}
	path := networkingv1.HTTPIngressPath{Path: "/", PathType: new(networkingv1.PathTypePrefix), Backend: networkingv1.IngressBackend{
		Service: &networkingv1.IngressServiceBackend{Name: name, Port: networkingv1.ServiceBackendPort{Number: 80}},
	}}
	rule := networkingv1.IngressRule{Host: host}
	rule.HTTP = &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{path}}
	_, err = e.cluster.Client.NetworkingV1().Ingresses(e.namespace).Create(context.Background(), &networkingv1.Ingress{
		ObjectMeta: meta, Spec: networkingv1.IngressSpec{IngressClassName: new("limpet"), Rules: []networkingv1.IngressRule{rule}},
	}, metav1.CreateOptions{})
	return err
}

func (e *estate) slice(service, name string, pods int) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
	}
	for i := range pods {
		// Only the large pool's pods are told apart, so only they need addresses of their own.
		ip := cluster.Nth(cluster.PodRange, 1+i)
		if service == "app" {
			ip, _ = cluster.NextPodIPs()
		}
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{ip.String()}, TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: fmt.Sprint(name, "-", i)},
		})
	}
	return s
}

func (e *estate) create(s *discoveryv1.EndpointSlice) error {
	_, err := e.cluster.Client.DiscoveryV1().EndpointSlices(e.namespace).Create(context.Background(), s, metav1.CreateOptions{})
	return err
}

// replaceSpare puts a new pod in a spare slice, and returns its name. The pod is
// terminating, so it is reached by name but takes no session that it would lose.
func (e *estate) replaceSpare(b *rig.B, slice int) string {
	s := e.slice("app", fmt.Sprint("spare-", slice), 1)
	pod := &s.Endpoints[0]
	pod.TargetRef.Name = fmt.Sprint("spare-pod-", e.spares.Add(1))
	pod.Conditions = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)}
	_, err := e.cluster.Client.DiscoveryV1().EndpointSlices(e.namespace).Update(context.Background(), s, metav1.UpdateOptions{})
	b.Check(err)
	return pod.TargetRef.Name
}

// editRoute changes one Ingress.
func (e *estate) editRoute(edit int) error {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"limpet.dev/affinity-timeout": "%d"}}}`, 3600+edit)
	_, err := e.cluster.Client.NetworkingV1().Ingresses(e.namespace).Patch(context.Background(), "service-0", types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// serve starts Limpet, and returns how long it took to be ready.
func (e *estate) serve(b *rig.B, flags ...string) (*httpFront, time.Duration) {
	site, started := httpSite{keyed: &byHeader, addr: freeAddr()}, time.Now()
	p := b.StartProxy(process.Limpet(b), append([]string{
		"serve", "--kubeconfig", e.cluster.Kubeconfig, "-n", e.namespace, "--state-dir", b.TempDir(),
		"--http=" + site.addr, "--https=off", "--admin=127.0.0.1:0", "--control=127.0.0.1:0",
	}, flags...)...)
	ready, err := time.Parse(time.RFC3339, p.WaitFor(`time=(\S+) level=INFO msg=ready`)[1]) // WaitFor itself is up to 0.1 s late
	b.Check(err)
	return &httpFront{Proxy: p, httpSite: site}, ready.Sub(started)
}

func sessionName(i int) string { return fmt.Sprintf("session-%012d", i) }

func sessionKey(i int) affinity.Key { return affinity.ValueKey([]byte(sessionName(i))) }

// sessionOn is answered with 409 by any other pod.
func sessionOn(i int, pod *affinity.Pod) httpSession {
	return httpSession{field: "X-Key: " + sessionName(i), pod: pod.Endpoints[0].Addr.String()}
}

// placed returns a function that gives each session with the pod that the hash has for it.
func (e *estate) placed() func(i int) httpSession {
	pool := affinity.NewPool("", affinity.Options{})
	pool.Update(e.pods)
	return func(i int) httpSession { return sessionOn(i, pool.Place(sessionKey(i)).Pod()) }
}
