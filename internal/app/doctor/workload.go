package doctor

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A workload is a Deployment or a StatefulSet.
type workload struct {
	ref         finding.Ref
	annotations map[string]string
	replicas    int32
	template    *corev1.PodTemplateSpec
}

// A label is one that pods have. A StatefulSet's name stands for those of all its pods.
type label struct{ namespace, key, value string }

func (e *exam) findWorkloads() {
	add := func(ref finding.Ref, o objects.Object, replicas *int32, template *corev1.PodTemplateSpec) {
		w := &workload{ref, o.GetAnnotations(), *replicas, template} // sources have defaulted replicas
		e.workloads = append(e.workloads, w)
		for key, value := range template.Labels {
			e.labelled[label{ref.Namespace, key, value}] = append(e.labelled[label{ref.Namespace, key, value}], w)
		}
		if ref.Kind == string(objects.StatefulSet) {
			own := label{ref.Namespace, appsv1.StatefulSetPodNameLabel, ref.Name}
			e.labelled[own] = append(e.labelled[own], w)
		}
	}
	for _, d := range objects.Deployment.All(&e.set) {
		add(objects.Deployment.RefOf(d), d, d.Spec.Replicas, &d.Spec.Template)
	}
	for _, s := range objects.StatefulSet.All(&e.set) {
		add(objects.StatefulSet.RefOf(s), s, s.Spec.Replicas, &s.Spec.Template)
	}
}

func (w *workload) selectedBy(s *corev1.Service) bool {
	for key, value := range s.Spec.Selector {
		switch stateful := w.ref.Kind == string(objects.StatefulSet); {
		case w.template.Labels[key] == value:
		case stateful && key == appsv1.PodIndexLabel:
		case stateful && key == appsv1.StatefulSetPodNameLabel && statefulSetOf(value) == w.ref.Name:
		default:
			return false
		}
	}
	return len(s.Spec.Selector) > 0
}

func statefulSetOf(pod string) string {
	return strings.TrimSuffix(strings.TrimRight(pod, "0123456789"), "-")
}

// workloadsOf looks only at those with the selector's rarest label.
func (e *exam) workloadsOf(s *corev1.Service) []*workload {
	var candidates []*workload
	for key, value := range s.Spec.Selector {
		if key == appsv1.StatefulSetPodNameLabel {
			value = statefulSetOf(value)
		}
		if have := e.labelled[label{s.Namespace, key, value}]; len(have) > 0 && (candidates == nil || len(have) < len(candidates)) {
			candidates = have
		}
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(w *workload) bool { return !w.selectedBy(s) })
}

// readyPods returns nil if nothing says how many there are.
func (e *exam) readyPods(s *corev1.Service) *int {
	if s.Spec.Type == corev1.ServiceTypeExternalName || e.fromFiles && len(e.set.Slices(s.Namespace, s.Name)) == 0 {
		return nil
	}
	pods, _ := compile.IsolatedPods(&e.set, objects.Service.RefOf(s))
	return new(len(slices.DeleteFunc(pods, func(p affinity.Pod) bool { return p.State == affinity.NotReady })))
}

// checkPods follows the last step of each path.
func (e *exam) checkPods() {
	for _, p := range e.paths {
		if p.port == nil {
			continue
		}
		workloads, name := e.workloadsOf(p.service), p.port.TargetPort.StrVal
		ready := e.readyPods(p.service)
		if name != "" && len(workloads) > 0 && !slices.ContainsFunc(workloads, func(w *workload) bool { return w.hasPort(name) }) &&
			!e.slicesHavePort(p) { // a sidecar that is injected may have it
			e.add(finding.Warning, dialect.CodePortMissing, p.serviceRef(), "spec.ports",
				fmt.Sprintf("no container of %s has a port named %q, so the Service's port %d leads nowhere", workloads[0].ref, name, p.port.Port),
				fmt.Sprintf("give the container's port name: %s, or write its number as targetPort", name))
		} else if ready != nil && *ready == 0 && (len(workloads) == 0 || slices.ContainsFunc(workloads, func(w *workload) bool { return w.replicas > 0 })) {
			e.add(finding.Warning, CodeNoPods, p.serviceRef(), "spec.selector", fmt.Sprintf("%s leads here, and no pod is ready", p.ingress.ref),
				fmt.Sprintf("compare the selector with kubectl -n %s get pods --show-labels, and check the pods' readiness probes", p.service.Namespace))
		}
	}
}

func (w *workload) hasPort(name string) bool {
	return slices.ContainsFunc(slices.Concat(w.template.Spec.Containers, w.template.Spec.InitContainers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == name })
	})
}

func (e *exam) slicesHavePort(p *path) bool {
	for _, slice := range e.set.Slices(p.service.Namespace, p.service.Name) {
		for _, port := range slice.Ports {
			if port.Name != nil && *port.Name == p.port.Name {
				return true
			}
		}
	}
	return false
}
