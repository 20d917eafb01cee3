package native

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// A reader applies one annotation of an object to what the object has compiled to.
type reader[T any] func(r *dialect.Reporter, n dialect.Annotations, name string, targets ...*T)

// sets returns a reader that hands a valid value to each target.
func sets[T, V any](parse func(string) (V, *dialect.Problem), set func(*T, V)) reader[T] {
	return func(r *dialect.Reporter, n dialect.Annotations, name string, targets ...*T) {
		if value, ok := dialect.Parse(r, n, name, parse); ok {
			for _, target := range targets {
				set(target, value)
			}
		}
	}
}

// apply does nothing for a row without this reader, or an object without the annotation.
func (read reader[T]) apply(r *dialect.Reporter, n dialect.Annotations, name string, targets ...*T) {
	if read != nil && n.Has(name) {
		read(r, n, name, targets...)
	}
}

// Gateways reads the annotations of every Gateway.
func Gateways(r *dialect.Reporter) map[finding.Ref]*ir.Gateway {
	all := map[finding.Ref]*ir.Gateway{}
	for _, object := range objects.Gateway.All(r.Set) {
		n, g := dialect.Annotated(objects.Gateway.RefOf(object), object.GetAnnotations()), new(ir.Gateway)
		for _, a := range table {
			a.onGateway.apply(r, n, a.name, g)
		}
		all[n.Object] = g
	}
	return all
}

// Pod edits a pod by the annotations of its object.
func Pod(r *dialect.Reporter, object *corev1.Pod, pod *affinity.Pod) {
	if len(object.Annotations) == 0 {
		return
	}
	n, targets := dialect.Annotated(objects.Pod.RefOf(object), object.Annotations), []*affinity.Pod{pod}
	for _, a := range table {
		a.onPod.apply(r, n, a.name, targets...)
	}
}

// Annotations maps each of Limpet's annotations to the kinds that take it.
func Annotations() map[string][]string {
	all := map[string][]string{}
	for _, a := range table {
		add := func(valid bool, kinds ...string) {
			if valid {
				all[a.name] = append(all[a.name], kinds...)
			}
		}
		add(a.policy != nil || a.onService != nil, string(objects.Service))
		add(a.policy != nil || a.onPath != nil || a.onIngress != nil, string(objects.Ingress))
		add(a.onRoute != nil, string(objects.HTTPRoute), string(objects.GRPCRoute))
		add(a.onGateway != nil, string(objects.Gateway))
		add(a.onPod != nil, string(objects.Pod))
	}
	return all
}

var (
	annotationKinds = Annotations()
	annotationNames = slices.Sorted(maps.Keys(annotationKinds))
)

// checkNames reports annotations that look like Limpet's but have no effect where they are.
func checkNames(r *dialect.Reporter, n dialect.Annotations) {
	const start, typo = "limpet", len(".dev")
	nearPrefix := func(name string) bool {
		return len(name) >= len(start) && dialect.Typo(name[:len(start)], []string{start}) != ""
	}
	var unknown []string
	for name := range n.Values {
		kinds, known := annotationKinds[name]
		switch {
		case known && !slices.Contains(kinds, n.Object.Kind):
			r.Fail(dialect.CodeMisplacedAnnotation, n.Field(name), "this annotation has no effect on the kind "+n.Object.Kind,
				"move it to the "+strings.Join(kinds, " or the "))
		case known || !nearPrefix(name):
		case strings.HasPrefix(name, AnnotationPrefix):
			unknown = append(unknown, name)
		default:
			if _, edits := finding.Within(name, annotationNames, typo); edits <= typo {
				unknown = append(unknown, name)
			}
		}
	}
	slices.Sort(unknown)
	for _, name := range unknown[:min(len(unknown), finding.MaxOfAKind+1)] {
		r.UnknownAnnotation(n, name, "", annotationNames, "Limpet")
	}
}
