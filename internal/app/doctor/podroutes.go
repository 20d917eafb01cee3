package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// checkPodRoutes looks at the two ways in which people try to reach single pods.
func (e *exam) checkPodRoutes() {
	for _, p := range e.paths {
		if r := p.backend.Resource; r != nil && r.Kind == string(objects.Pod) && p.ingress.controller != limpet {
			e.add(finding.Error, CodePodBackend, p.ingress.ref, p.field,
				fmt.Sprintf("Kubernetes accepts a Pod as a backend, but %s does not serve one: requests get 503 or 404", p.ingress.server()),
				either(fmt.Sprintf("for a StatefulSet's pod, route to a Service with selector: {%s: %s}", appsv1.StatefulSetPodNameLabel, r.Name),
					"set ingressClassName: limpet, which serves this backend as it is"))
		}
	}

	type set struct{ namespace, name string }
	groups := map[set][]*corev1.Service{}
	for _, s := range objects.Service.All(&e.set) {
		if name, _ := podOf(s); name != "" && e.speaksHTTP(s) && !native.SelectsHold(s) {
			groups[set{s.Namespace, name}] = append(groups[set{s.Namespace, name}], s)
		}
	}
	for _, services := range groups {
		slices.SortFunc(services, func(a, b *corev1.Service) int { return cmp.Compare(a.Name, b.Name) })
		_, first := podOf(services[0])
		if slices.ContainsFunc(services, func(s *corev1.Service) bool { _, ordinal := podOf(s); return ordinal != first }) {
			e.add(finding.Warning, CodeServicePerPod, objects.Service.RefOf(services[0]), "spec.selector",
				fmt.Sprintf("this is one of %d Services that each select one pod of a StatefulSet; a replica that is added has none, and cannot be reached", len(services)),
				either("inside the cluster, use POD.SERVICE of the StatefulSet's headless Service; an Ingress has no such thing", e.oneRule(services[0], first)))
		}
	}
}

// podOf returns what names the StatefulSet, and the ordinal, of a Service that selects one pod.
func podOf(s *corev1.Service) (set, ordinal string) {
	if pod, ok := s.Spec.Selector[appsv1.StatefulSetPodNameLabel]; ok {
		return statefulSetOf(pod), pod[strings.LastIndexByte(pod, '-')+1:]
	}
	if ordinal, ok := s.Spec.Selector[appsv1.PodIndexLabel]; ok {
		rest := maps.Clone(s.Spec.Selector)
		delete(rest, appsv1.PodIndexLabel)
		return "{" + labels.Set(rest).String() + "}", ordinal
	}
	return "", ""
}

// speaksHTTP spares the Services of Kafka and the like, which no Ingress rule can replace.
func (e *exam) speaksHTTP(s *corev1.Service) bool {
	return len(e.pathsTo[objects.Service.RefOf(s)]) > 0 || slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool {
		return slices.Contains([]int32{80, 443, 8080, 8443}, p.Port) || strings.HasPrefix(p.Name, "http") || strings.HasPrefix(p.Name, "web")
	})
}

// oneRule writes the annotation that keeps the addresses which the pod has now, if it can.
func (e *exam) oneRule(s *corev1.Service, ordinal string) string {
	const start = "use one Service for all the pods, and one rule of class limpet with "
	pattern := "{pod}.example.com"
	for _, p := range e.pathsTo[objects.Service.RefOf(s)] {
		label, domain, _ := strings.Cut(p.host, ".")
		if i := strings.LastIndex(label, ordinal); i >= 0 && domain != "" {
			pattern = label[:i] + "{ordinal}" + label[i+len(ordinal):] + "." + domain
		} else if i := strings.LastIndex(p.path, ordinal); i >= 0 && !isRegex(p.path) {
			return fmt.Sprintf("%spath: / and the annotation %s: %q", start, native.AnnotationPodPath, p.path[:i]+"{ordinal}"+p.path[i+len(ordinal):])
		}
	}
	_, domain, _ := strings.Cut(pattern, ".")
	return fmt.Sprintf("%shost: %q and the annotation %s: %q", start, "*."+domain, native.AnnotationPodHost, pattern)
}
