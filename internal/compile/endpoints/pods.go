// Package endpoints reads a pool's pods from EndpointSlices and Pods.
package endpoints

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/upstream/connect"
)

// Pods returns the pods of a Service's pool, by name. It reads only that
// Service's slices and Pods, so an endpoint change costs no more than its pool.
func Pods(set *objects.Set, namespace, service string) ([]affinity.Pod, []finding.Finding) {
	r := &dialect.Reporter{Set: set}
	all, endpoints := set.Slices(namespace, service), 0
	for _, slice := range all {
		endpoints += len(slice.Endpoints)
	}
	entries := make([]affinity.Pod, 0, endpoints)
	for _, slice := range all {
		checkSlicePorts(r, slice, service)
		entries = appendPods(r, entries, slice)
	}
	return noteRemovals(set, merge(entries)), finding.Sort(r.Findings)
}

func appendPods(r *dialect.Reporter, pods []affinity.Pod, slice *discoveryv1.EndpointSlice) []affinity.Pod {
	var ports []affinity.Port
	for _, p := range slice.Ports {
		if p.Port != nil && dialect.IsPort(*p.Port) {
			ports = append(ports, affinity.Port{Name: dialect.OrZero(p.Name), Number: uint16(*p.Port), Protocol: dialect.ProtocolOf(dialect.OrZero(p.Protocol))})
		}
	}
	ports = slices.Clip(ports) // every pod shares them, and merge appends
	for i := range slice.Endpoints {
		e := &slice.Endpoints[i]
		if len(e.Addresses) == 0 {
			continue
		}
		addr, p := parseBackendAddr(e.Addresses[0]) // the API gives further ones no meaning
		if p != nil {
			r.Fail(dialect.CodeBadEndpoint, dialect.At(objects.EndpointSlice.RefOf(slice), fmt.Sprintf("endpoints[%d].addresses", i)), p.Cause, p.Fix)
			continue
		}
		id := objects.PodOf(slice, e)
		pod := affinity.Pod{
			Name: id.Namespace + "/" + id.Name, Hostname: dialect.OrZero(e.Hostname), Node: dialect.OrZero(e.NodeName),
			State: stateOf(e.Conditions), Terminating: dialect.OrZero(e.Conditions.Terminating),
			Endpoints: []affinity.Endpoint{{Addr: addr, Ports: ports}},
		}
		if pods = append(pods, pod); e.TargetRef != nil {
			added := &pods[len(pods)-1]
			added.UID = string(e.TargetRef.UID)
			if object, ok := objects.Pod.Get(r.Set, slice.Namespace, e.TargetRef.Name); ok {
				native.Pod(r, object, added)
			}
		}
	}
	return pods
}

// Drains reports whether a Pod is marked to take no new sessions.
func Drains(object *corev1.Pod) bool {
	pod := affinity.Pod{State: affinity.Ready}
	native.Pod(&dialect.Reporter{Set: new(objects.Set)}, object, &pod)
	return pod.State == affinity.Draining
}

// stateOf looks at terminating first, because publishNotReadyAddresses reports
// every pod as ready. A pod that is ready only by that setting is the last
// choice for new sessions.
func stateOf(c discoveryv1.EndpointConditions) affinity.State {
	ready := c.Ready == nil || *c.Ready
	serving := ready
	if c.Serving != nil {
		serving = *c.Serving
	}
	switch {
	case dialect.OrZero(c.Terminating) && serving:
		return affinity.Draining
	case dialect.OrZero(c.Terminating) || !ready:
		return affinity.NotReady
	case !serving:
		return affinity.Draining
	default:
		return affinity.Ready
	}
}

// merge makes one pod of the entries that share a name: one per address family
// and port set, and a second while the pod moves between slices or lives.
func merge(entries []affinity.Pod) []affinity.Pod {
	order := make([]int, len(entries)) // far cheaper to sort than the pods
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		a, b := &entries[i], &entries[j]
		if a.Name != b.Name {
			return strings.Compare(a.Name, b.Name)
		}
		return cmp.Or(cmp.Compare(b.State, a.State), cmp.Compare(a.Endpoints[0].Addr.BitLen(), b.Endpoints[0].Addr.BitLen()), cmp.Compare(i, j))
	})
	permute(entries, order)
	pods := entries[:0]
	for _, next := range entries {
		if len(pods) == 0 || pods[len(pods)-1].Name != next.Name {
			pods = append(pods, next)
			continue
		}
		pod, e := &pods[len(pods)-1], next.Endpoints[0]
		if next.UID != pod.UID {
			continue
		}
		switch i := slices.IndexFunc(pod.Endpoints, func(have affinity.Endpoint) bool { return have.Addr.Is4() == e.Addr.Is4() }); {
		case i < 0:
			pod.Endpoints = append(pod.Endpoints, e)
			slices.SortFunc(pod.Endpoints, func(a, b affinity.Endpoint) int { return a.Addr.Compare(b.Addr) })
		case pod.Endpoints[i].Addr == e.Addr:
			for _, port := range e.Ports {
				if _, ok := pod.Endpoints[i].AddrPort(port.Name); !ok {
					pod.Endpoints[i].Ports = append(pod.Endpoints[i].Ports, port)
				}
			}
		default:
			continue
		}
		if next.Terminating { // a pod never stops terminating, so this entry is the newer
			pod.Terminating, pod.State = true, min(pod.State, affinity.Draining)
		}
	}
	return pods
}

// permute puts the entry that was at order[i] at i, without a second list. It spoils order.
func permute(entries []affinity.Pod, order []int) {
	for first := range order {
		i := first
		for order[i] != first {
			from := order[i]
			entries[i], entries[from] = entries[from], entries[i]
			order[i], i = i, from
		}
		order[i] = i
	}
}

func parseBackendAddr(text string) (netip.Addr, *dialect.Problem) {
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil || addr.Zone() != "":
		return addr, dialect.Bad(fmt.Sprintf("%.60q is not an IP address", text), "write the pod's IPv4 or IPv6 address")
	case connect.Forbidden(addr):
		return addr, dialect.Bad(fmt.Sprintf("%s is a link-local, metadata, multicast or unspecified address, which Limpet never dials", addr), "write the pod's own address")
	}
	return addr.Unmap(), nil
}

// checkSlicePorts catches a mistake in hand-written slices: ports match by name alone.
func checkSlicePorts(r *dialect.Reporter, slice *discoveryv1.EndpointSlice, name string) {
	service, ok := objects.Service.Get(r.Set, slice.Namespace, name)
	if !ok || len(service.Spec.Ports) == 0 || len(slice.Ports) == 0 || slice.Labels[discoveryv1.LabelManagedBy] != "" {
		return
	}
	for _, want := range service.Spec.Ports {
		if slices.ContainsFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return dialect.OrZero(p.Name) == want.Name }) {
			return
		}
	}
	r.Fail(dialect.CodePortMissing, dialect.At(objects.EndpointSlice.RefOf(slice), "ports"), "no port has the name of a port of Service "+name,
		fmt.Sprintf("give the port the name %q", service.Spec.Ports[0].Name))
}
