package finding

import (
	"slices"
	"strings"
)

// MaxOfAKind bounds the findings that one object has with one code. It is not a bound
// for the object as a whole, so that a flood of one kind cannot hide a graver problem.
const MaxOfAKind = 20

// The most bytes of a finding's parts. No name or key that the API server takes is cut.
const (
	MaxField = 400
	maxName  = 256
	maxText  = 1024
)

const (
	moreCause = "the object has more findings of this kind than are shown"
	moreFix   = "fix those that are shown to see the rest"
)

// Clip returns text, with its middle left out if it has more than limit bytes.
func Clip(text string, limit int) string {
	const gap = "…"
	if len(text) <= limit {
		return text
	}
	half := (limit - len(gap)) / 2
	return strings.ToValidUTF8(text[:half], "") + gap + strings.ToValidUTF8(text[len(text)-half:], "")
}

// Clipped returns the ref as a finding holds it.
func (r Ref) Clipped() Ref {
	return Ref{Clip(r.Kind, maxName), Clip(r.Namespace, maxName), Clip(r.Name, maxName)}
}

// Clipped returns the finding with each of its parts within its limit.
func (f Finding) Clipped() Finding {
	f.Object, f.Missing, f.Defect = f.Object.Clipped(), f.Missing.Clipped(), Clip(f.Defect, maxText)
	f.File, f.Field, f.Cause, f.Fix = Clip(f.File, maxText), Clip(f.Field, MaxField), Clip(f.Cause, maxText), Clip(f.Fix, maxText)
	return f
}

// Sort readies findings to be shown: it orders them by place, so that every run lists
// them alike, drops repeats, and applies this package's limits. Doing so twice changes nothing.
func Sort(findings []Finding) []Finding {
	for i, f := range findings {
		findings[i] = f.Clipped()
	}
	slices.SortFunc(findings, compare)

	type kind struct {
		object   Ref
		code     Code
		severity Severity
	}
	shown, cut := map[kind]int{}, map[kind]Finding{}
	findings = slices.DeleteFunc(slices.Compact(findings), func(f Finding) bool {
		k := kind{f.Object, f.Code, f.Severity}
		if f.Object == (Ref{}) || !f.Summary && shown[k] < MaxOfAKind {
			shown[k]++
			return false
		}
		if _, noted := cut[k]; !noted {
			f.Field, f.Cause, f.Fix, f.Facts = "", moreCause, moreFix, Facts{Summary: true}
			cut[k] = f
		}
		return true
	})
	if len(cut) == 0 {
		return findings
	}
	findings = slices.Clone(findings) // lets go of the flood's memory
	for _, f := range cut {
		findings = append(findings, f)
	}
	slices.SortFunc(findings, compare)
	return findings
}
