package endpoints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// PodPool returns the pool of a Pod backend: that pod with one unnamed port, or
// nothing if the pod is unknown. A backend cannot name a port, so it is the one
// called http, else the first, of a Service that has the pod, else of the Pod itself.
func PodPool(set *objects.Set, ref finding.Ref) ([]affinity.Pod, []finding.Finding) {
	// Problems of slices are reported with their own Service's pool.
	quiet, r := &dialect.Reporter{Set: set}, &dialect.Reporter{Set: set}
	var entries []affinity.Pod
	for _, slice := range set.SlicesListing(ref) {
		entries = appendPods(quiet, entries, slice)
	}
	name := ref.Namespace + "/" + ref.Name
	pods := merge(slices.DeleteFunc(entries, func(p affinity.Pod) bool { return p.Name != name }))
	if object, ok := objects.Pod.Get(set, ref.Namespace, ref.Name); ok && (len(pods) == 0 || !keepHTTPPort(&pods[0])) {
		pods = []affinity.Pod{podOf(object)}
	}
	if len(pods) == 1 && len(pods[0].Endpoints) > 0 && !keepHTTPPort(&pods[0]) {
		pods[0].State = affinity.NotReady
		r.Fail(dialect.CodePortMissing, dialect.At(ref, "spec.containers[0].ports"), "an Ingress has this Pod as its backend, but no TCP port of it is known",
			"declare a containerPort, or put the Pod behind a Service")
	}
	return pods, r.Findings
}

func keepHTTPPort(pod *affinity.Pod) (found bool) {
	for i, e := range pod.Endpoints {
		at := slices.IndexFunc(e.Ports, func(p affinity.Port) bool { return p.Protocol == affinity.TCP && p.Name == "http" })
		if at < 0 {
			at = slices.IndexFunc(e.Ports, func(p affinity.Port) bool { return p.Protocol == affinity.TCP })
		}
		if at >= 0 {
			pod.Endpoints[i].Ports, found = []affinity.Port{{Number: e.Ports[at].Number}}, true
		}
	}
	return found
}

func podOf(object *corev1.Pod) affinity.Pod {
	pod := affinity.Pod{Name: object.Namespace + "/" + object.Name, UID: string(object.UID), Terminating: object.DeletionTimestamp != nil}
	var ports []affinity.Port
	for _, c := range object.Spec.Containers {
		for _, p := range c.Ports {
			if dialect.IsPort(p.ContainerPort) {
				ports = append(ports, affinity.Port{Name: p.Name, Number: uint16(p.ContainerPort), Protocol: dialect.ProtocolOf(p.Protocol)})
			}
		}
	}
	addrs := object.Status.PodIPs
	if len(addrs) == 0 {
		addrs = []corev1.PodIP{{IP: object.Status.PodIP}}
	}
	for _, a := range addrs {
		if addr, p := parseBackendAddr(a.IP); p == nil {
			pod.Endpoints = append(pod.Endpoints, affinity.Endpoint{Addr: addr, Ports: ports})
		}
	}
	if len(pod.Endpoints) > 0 && PodReady(object) {
		if pod.State = affinity.Ready; pod.Terminating {
			pod.State = affinity.Draining
		}
	}
	return pod
}

// PodReady reports whether a Pod has the condition Ready.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
