// Package finding describes a problem with one object, as data.
package finding

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// A Code names a kind of problem. Codes are stable: scripts match on them.
type Code string

// Severity says whether something that the user asked for is not being done.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// A Ref names a Kubernetes object.
type Ref struct {
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return strings.TrimSpace(r.Kind + " " + r.Name)
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Compare orders refs by namespace, name and kind.
func (r Ref) Compare(o Ref) int {
	return cmp.Or(cmp.Compare(r.Namespace, o.Namespace), cmp.Compare(r.Name, o.Name), cmp.Compare(r.Kind, o.Kind))
}

// A Place is where a problem is. Any part may be missing: objects from a cluster
// have no file, and a file that does not parse has no object.
type Place struct {
	Object Ref    `json:"object,omitzero"`
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	// Field is a path such as spec.rules[0].host or metadata.annotations[limpet.dev/affinity].
	Field string `json:"field,omitempty"`
}

// AnnotationField returns the [Place.Field] of an object's annotation.
func AnnotationField(key string) string { return "metadata.annotations[" + key + "]" }

func (p Place) String() string {
	file := p.File
	if file != "" && p.Line > 0 {
		file = fmt.Sprintf("%s:%d", file, p.Line)
	}
	parts := []string{file, p.Object.String(), p.Field}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
}

// A Finding is a problem, its place, its cause and its fix.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Place
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
	Facts `json:"-"`
}

// Facts are parts of a finding's text, for code that has to act on them.
type Facts struct {
	// Missing is the Secret or ConfigMap whose absence is the cause.
	Missing Ref
	// Nearest is the name that the fix offers for a misspelt one.
	Nearest string
	// Defect, if set, is the cause without what Limpet does about it.
	Defect string
	// Summary marks the finding that stands for those past [MaxOfAKind].
	Summary bool
}

func (f Finding) String() string {
	return fmt.Sprintf("%s: %s; fix: %s [%s]", f.Place, f.Cause, f.Fix, f.Code)
}

// Log writes the finding at the level of its severity.
func (f Finding) Log(log *slog.Logger) {
	level := slog.LevelWarn
	if f.Severity == Error {
		level = slog.LevelError
	}
	log.Log(context.Background(), level, "finding", "code", f.Code, "place", f.Place.String(), "cause", f.Cause, "fix", f.Fix)
}

func compare(a, b Finding) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), a.Object.Compare(b.Object),
		cmp.Compare(a.Field, b.Field), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Cause, b.Cause),
		cmp.Compare(a.Fix, b.Fix), cmp.Compare(a.Severity, b.Severity))
}
