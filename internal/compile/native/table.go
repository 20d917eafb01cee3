package native

import (
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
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

// apply does nothing for a row without this reader.
func (read reader[T]) apply(r *dialect.Reporter, n dialect.Annotations, name string, targets ...*T) {
	if read != nil {
		read(r, n, name, targets...)
	}
}

// Annotations maps each of Limpet's annotations to the kinds that take it.
func Annotations() map[string][]string {
	all := map[string][]string{}
	for _, a := range table {
		var kinds []string
		if a.policy != nil || a.onService != nil {
			kinds = append(kinds, string(objects.Service))
		}
		if a.policy != nil || a.onPath != nil {
			kinds = append(kinds, string(objects.Ingress))
		}
		all[a.name] = append(kinds, a.elsewhere...)
	}
	return all
}

var (
	annotationKinds = Annotations()
	annotationNames = slices.Sorted(maps.Keys(annotationKinds))
)

// checkNames reports annotations that look like Limpet's but have no effect where they are.
func checkNames(r *dialect.Reporter, n dialect.Annotations) {
	const start, slip = "limpet", len(".dev")
	var unknown []string
	for name := range n.Values {
		kinds, known := annotationKinds[name]
		switch {
		case known && !slices.Contains(kinds, n.Object.Kind):
			r.Fail(dialect.CodeMisplacedAnnotation, n.Field(name), "this annotation has no effect on the kind "+n.Object.Kind,
				"move it to the "+strings.Join(kinds, " or the "))
		case known || len(name) < len(start) || !strings.EqualFold(name[:len(start)], start):
		case strings.HasPrefix(name, AnnotationPrefix):
			unknown = append(unknown, name)
		default:
			if _, edits := finding.Within(name, annotationNames, slip); edits <= slip {
				unknown = append(unknown, name)
			}
		}
	}
	slices.Sort(unknown)
	for _, name := range unknown[:min(len(unknown), finding.MaxOfAKind+1)] {
		r.UnknownAnnotation(n, name, "", annotationNames, "Limpet")
	}
}
