package kube

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/endpoints"
	"limpet.dev/limpet/internal/door/forward"
)

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func ready(pod *corev1.Pod) bool { return !finished(pod) && endpoints.PodReady(pod) }

func (s *source) convert(pod *corev1.Pod) forward.Pod {
	have := containerPorts(&pod.Spec)
	var endpoint affinity.Endpoint
	endpoint.Addr, _ = netip.ParseAddr(pod.Status.PodIP) // a tunnel needs none
	for _, spec := range s.ports {
		if number := s.object.portOn(have, spec); number != 0 {
			endpoint.Ports = append(endpoint.Ports, affinity.Port{Name: spec.remote, Number: number})
		}
	}
	return forward.Pod{
		Pod: affinity.Pod{
			Name: pod.Namespace + "/" + pod.Name, UID: string(pod.UID), Hostname: pod.Spec.Hostname, Node: pod.Spec.NodeName,
			State: s.stateOf(pod), Terminating: pod.DeletionTimestamp != nil, Endpoints: []affinity.Endpoint{endpoint},
		},
		Status: statusOf(pod), Declared: describe(have), Hosts: hostsOf(pod, s.cluster.opts.ClusterDomain),
	}
}

// stateOf gives a Service's pod the state that the other doors read from its
// EndpointSlice, so that a key is placed alike.
func (s *source) stateOf(pod *corev1.Pod) affinity.State {
	running := pod.Status.Phase == corev1.PodRunning
	named := s.request.kind == podKind || s.cluster.opts.AnyRunning
	published := s.object.service != nil && s.object.service.PublishNotReadyAddresses
	switch serving := ready(pod) || named && running; {
	case serving && (pod.DeletionTimestamp != nil || endpoints.Drains(pod) || s.cordons.nodes[pod.Spec.NodeName]):
		return affinity.Draining
	case serving:
		return affinity.Ready
	case published && running && pod.DeletionTimestamp == nil:
		return affinity.Draining
	default:
		return affinity.NotReady
	}
}

func statusOf(pod *corev1.Pod) string {
	switch {
	case pod.DeletionTimestamp != nil:
		return "terminating"
	case ready(pod) && endpoints.Drains(pod):
		return "draining"
	case ready(pod):
		return "ready"
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil && w.Reason != "" {
			return "not ready (" + w.Reason + ")"
		}
	}
	if pod.Status.Phase == corev1.PodRunning {
		return "not ready"
	}
	return "not ready (" + string(cmp.Or(pod.Status.Phase, corev1.PodPending)) + ")"
}

// hostsOf returns a pod's name in the cluster's DNS, and the short forms that
// its neighbours' search paths allow.
func hostsOf(pod *corev1.Pod, domain string) []string {
	if pod.Spec.Hostname != "" && pod.Spec.Subdomain != "" {
		short := pod.Spec.Hostname + "." + pod.Spec.Subdomain
		name := short + "." + pod.Namespace
		return []string{name + ".svc." + domain, name + ".svc", name, short, pod.Spec.Hostname}
	}
	ip, err := netip.ParseAddr(pod.Status.PodIP)
	if err != nil {
		return []string{pod.Name}
	}
	return []string{strings.NewReplacer(".", "-", ":", "-").Replace(ip.String()) + "." + pod.Namespace + ".pod." + domain, pod.Name}
}
