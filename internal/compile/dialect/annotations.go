// Package dialect is what every dialect reads objects with: findings, annotations,
// parsers for common values, and the table of what is supported.
package dialect

import (
	"fmt"
	"strings"

	"limpet.dev/limpet/internal/model/finding"
)

// maxAnnotation bounds the value of an annotation.
const maxAnnotation = 4096

// Annotations are those of one object.
type Annotations struct {
	Object finding.Ref
	Values map[string]string
}

// Annotated returns an object's annotations.
func Annotated(object finding.Ref, values map[string]string) Annotations {
	return Annotations{object, values}
}

// Has reports whether the annotation is there, with any value.
func (n Annotations) Has(name string) bool {
	_, ok := n.Values[name]
	return ok
}

// Field returns the annotation's place.
func (n Annotations) Field(name string) Field { return AnnotationField(n.Object, name) }

// Parse parses one annotation. A bad value is reported, and counts as absent.
func Parse[T any](r *Reporter, n Annotations, name string, parse func(string) (T, *Problem)) (value T, ok bool) {
	text, ok := n.Values[name]
	if !ok {
		return value, false
	}
	if len(text) > maxAnnotation {
		r.Fail(CodeBadValue, n.Field(name), fmt.Sprintf("the value has %d bytes", len(text)),
			fmt.Sprintf("keep it within %d", maxAnnotation))
		return value, false
	}
	parsed, p := parse(strings.TrimSpace(text))
	if p != nil {
		r.BadValue(n.Field(name), p)
		return value, false
	}
	return parsed, true
}

// UnknownAnnotation reports a key that is none of a controller's, which are the valid names
// after a prefix, and returns the nearest name. Once the object has more of them than are shown
// it reports none, and looks only for a name within two edits, which is cheap.
func (r *Reporter) UnknownAnnotation(n Annotations, key, prefix string, valid []string, controller string) (nearest string, edits int) {
	name := strings.TrimPrefix(key, prefix)
	if r.unknown[n.Object] > finding.MaxOfAKind {
		return finding.Within(name, valid, 2)
	}
	if r.unknown == nil {
		r.unknown = map[finding.Ref]int{}
	}
	r.unknown[n.Object]++
	nearest, edits = finding.Nearest(name, valid)
	r.FailWith(CodeUnknownAnnotation, n.Field(key), Misspelt(controller+" has no such annotation", prefix+nearest))
	return nearest, edits
}
