package compile

import (
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// The findings that do not belong to one dialect.
const (
	CodeUnknownAnnotation   finding.Code = "unknown-annotation"
	CodeMisplacedAnnotation finding.Code = "misplaced-annotation"
	CodeUnusedAnnotation    finding.Code = "unused-annotation"
	CodeInsecureCookie      finding.Code = "cookie-needs-secure"
	CodePortMissing         finding.Code = "port-missing"
	CodeBackendRefused      finding.Code = "backend-refused"
	CodeBadEndpoint         finding.Code = "bad-endpoint"
	CodeBadCertificate      finding.Code = "bad-certificate"
	CodeHostTaken           finding.Code = "host-taken"
	CodeRouteConflict       finding.Code = "route-conflict"
	CodePortTaken           finding.Code = "port-taken"
	CodePortNotAllowed      finding.Code = "port-not-allowed"
)

// The findings that Gateway API makes too.
const (
	CodeBadValue       = dialect.CodeBadValue
	CodeServiceMissing = dialect.CodeServiceMissing
	CodeUnsupported    = dialect.CodeUnsupported
	CodeGuardClosed    = dialect.CodeGuardClosed
	CodeCookieClash    = dialect.CodeCookieClash
)

// A reporter collects findings.
type reporter struct {
	set      *objects.Set
	findings []finding.Finding
	unknown  map[finding.Ref]int // how many unknown annotations each object has had
}

// A field is a place in an object.
type field struct {
	object finding.Ref
	path   string
}

func annotationField(object finding.Ref, name string) field {
	return field{object, finding.AnnotationField(name)}
}

func (f field) child(path string) field { return field{f.object, f.path + path} }

// fail reports that something asked for is not being done.
func (r *reporter) fail(code finding.Code, at field, cause, fix string) {
	r.add(finding.Error, code, at, cause, fix)
}

// warn reports something that works, but probably not as meant.
func (r *reporter) warn(code finding.Code, at field, cause, fix string) {
	r.add(finding.Warning, code, at, cause, fix)
}

func (r *reporter) add(severity finding.Severity, code finding.Code, at field, cause, fix string) {
	r.findings = append(r.findings, finding.Finding{
		Code: code, Severity: severity, Place: r.set.Place(at.object, at.path), Cause: cause, Fix: fix,
	})
}

// A problem is what a parser has against a value.
type problem struct {
	cause, fix string
	finding.Facts
}

// badValue returns a problem.
func badValue(cause, fix string) *problem { return &problem{cause: cause, fix: fix} }

// missing returns the problem of a Secret or ConfigMap that does not exist.
func missing(ref finding.Ref, cause, fix string) *problem {
	return &problem{cause, fix, finding.Facts{Missing: ref}}
}

// misspelt returns the problem of a name that is not known.
func misspelt(cause, nearest string) *problem {
	return &problem{cause, "the nearest is " + nearest, finding.Facts{Nearest: nearest}}
}

// withEffect adds what Limpet does about the problem to its cause.
func (p *problem) withEffect(effect string) *problem {
	p.Defect, p.cause = p.cause, p.cause+"; "+effect
	return p
}

// failWith reports a problem as an error, and returns the finding.
func (r *reporter) failWith(code finding.Code, at field, p *problem) *finding.Finding {
	f := finding.Finding{Code: code, Severity: finding.Error, Place: r.set.Place(at.object, at.path), Cause: p.cause, Fix: p.fix, Facts: p.Facts}
	r.findings = append(r.findings, f)
	return &f
}

// badValue reports a value that a parser has refused.
func (r *reporter) badValue(at field, p *problem) { r.failWith(CodeBadValue, at, p) }

// reported returns the first error that do reports, or nil.
func (r *reporter) reported(do func()) *finding.Finding {
	before := len(r.findings)
	do()
	for _, f := range r.findings[before:] {
		if f.Severity == finding.Error {
			return &f
		}
	}
	return nil
}
