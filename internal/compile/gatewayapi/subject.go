package gatewayapi

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// The findings of Gateway API alone.
const (
	CodeUnknownField finding.Code = "gateway-unknown-field"
	CodeUnavailable  finding.Code = "gateway-unavailable"
	CodeConflict     finding.Code = "gateway-conflict"
	CodeNotAttached  finding.Code = "route-not-attached"
	CodeNoGrant      finding.Code = "reference-not-granted"
)

// The limits of the CRDs, which nothing else enforces on files.
const (
	maxListeners   = 64
	maxAddresses   = 16
	maxParents     = 32
	maxHostnames   = 16
	maxServerNames = 1024
	maxRules       = 16
	maxMatches     = 64
	maxFilters     = 16
	maxBackends    = 16
	maxAncestors   = 16
	maxWeight      = 1_000_000
	maxPattern     = 4096
	maxName        = 256
)

type kind = objects.Kind[*unstructured.Unstructured]

// A subject is an object that findings and conditions are about.
type subject struct {
	plan   *Plan
	ref    finding.Ref
	object *unstructured.Unstructured
}

func (p *Plan) subjects(k kind) []subject {
	var all []subject
	for _, o := range k.All(p.model.Set) {
		all = append(all, subject{p, k.RefOf(o), o})
	}
	return all
}

// A problem is a finding that has yet to be given its object.
type problem struct {
	code              finding.Code
	field, cause, fix string
}

func invalid(field, cause, fix string) *problem {
	return &problem{dialect.CodeBadValue, field, cause, fix}
}

func tooMany(field string, n, limit int) *problem {
	if n <= limit {
		return nil
	}
	return invalid(field, fmt.Sprintf("%d entries are more than the limit of %d", n, limit), "split them over several objects")
}

func notOneOf[T ~string](field string, value T, valid ...string) *problem {
	nearest, _ := finding.Nearest(string(value), valid)
	return invalid(field, fmt.Sprintf("%.64q is not one of %q", value, valid), fmt.Sprintf("use %q", nearest))
}

// fail reports something that is not done, and returns it as a condition's fault.
func fail[R ~string](s subject, reason R, p *problem) fault {
	return s.report(finding.Error, string(reason), p)
}

// without reports a field that is not honoured, though its object is served.
func (s subject) without(p *problem) fault { return fail(s, "UnsupportedValue", p) }

// warn reports something that is done differently.
func (s subject) warn(p *problem) fault { return s.report(finding.Warning, "UnsupportedValue", p) }

func (s subject) report(severity finding.Severity, reason string, p *problem) fault {
	if p == nil {
		return fault{}
	}
	return faultOf(reason, *s.plan.model.Add(severity, p.code, dialect.At(s.ref, p.field), dialect.Bad(p.cause, p.fix)))
}

func faultOf[R ~string](reason R, f finding.Finding) fault {
	return fault{string(reason), f.Field + ": " + f.Cause + "; fix: " + f.Fix}
}

// or returns an optional field's value, or its default: files have not been
// through the API server, which fills defaults in.
func or[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}

func index(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }
