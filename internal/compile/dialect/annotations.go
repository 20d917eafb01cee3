// Package dialect is what every dialect reads objects with: findings, annotations,
// parsers for common values, and the table of what is supported.
package dialect

import (
	"fmt"
	"path"
	"slices"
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
	return ParseAt(r, n, name, n.Field, parse)
}

// ParseAt is [Parse] for a value that has another place in its object.
func ParseAt[T any](r *Reporter, n Annotations, name string, field func(string) Field, parse func(string) (T, *Problem)) (value T, ok bool) {
	text, ok := n.Values[name]
	if !ok {
		return value, false
	}
	if len(text) > maxAnnotation {
		r.Fail(CodeBadValue, field(name), fmt.Sprintf("the value has %d bytes", len(text)),
			fmt.Sprintf("keep it within %d", maxAnnotation))
		return value, false
	}
	parsed, p := parse(strings.TrimSpace(text))
	if p != nil {
		r.BadValue(field(name), p)
		return value, false
	}
	return parsed, true
}

// maxTypo is the most edits by which a misspelling differs from its word.
const maxTypo = 2

// Typo returns the valid word of which word is a misspelling, or "". A name that is
// merely the least far away is no advice: following it would turn on something else.
func Typo(word string, valid []string) string {
	nearest, edits := finding.Within(word, valid, maxTypo)
	letters := func(s string) []byte { return slices.Sorted(slices.Values([]byte(strings.ToLower(s)))) }
	if nearest != "" && 3*edits > len(nearest) && !slices.Equal(letters(word), letters(nearest)) {
		return "" // too much of a short word differs, and not by a swap
	}
	return nearest
}

// UnknownAnnotation reports a key that is none of a controller's, which are the valid names after
// a prefix. It returns the name that is misspelt and its edits, or "" and more than any [Typo] has.
// Without a prefix the names are Limpet's own. It reports no more for one object than are shown.
func (r *Reporter) UnknownAnnotation(n Annotations, key, prefix string, valid []string, controller string) (nearest string, edits int) {
	name := strings.TrimPrefix(key, prefix)
	nearest, edits = finding.Within(name, valid, maxTypo)
	if r.unknown[n.Object] > finding.MaxOfAKind {
		return nearest, edits
	}
	if i := slices.IndexFunc(valid, func(v string) bool { return path.Base(v) == path.Base(key) }); i >= 0 {
		nearest = valid[i] // only the prefix is wrong
	}
	if r.unknown == nil {
		r.unknown = map[finding.Ref]int{}
	}
	r.unknown[n.Object]++
	switch cause := controller + " has no such annotation"; {
	case nearest != "":
		r.FailWith(CodeUnknownAnnotation, n.Field(key), Misspelt(cause, prefix+nearest))
	case prefix == "":
		r.Fail(CodeUnknownAnnotation, n.Field(key), cause, "remove it, or look its name up in docs/reference.md")
	default:
		r.Warn(CodeUnknownAnnotation, n.Field(key), cause+", and ignores it as Limpet does", "remove it")
	}
	return nearest, edits
}
