package dialect

import (
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// The findings that do not belong to one dialect.
const (
	CodeBadValue            finding.Code = "bad-value"
	CodeUnsupported         finding.Code = "unsupported"
	CodeUnknownAnnotation   finding.Code = "unknown-annotation"
	CodeMisplacedAnnotation finding.Code = "misplaced-annotation"
	CodeUnusedAnnotation    finding.Code = "unused-annotation"
	CodeGuardClosed         finding.Code = "guard-not-enforced"
	CodeClientHidden        finding.Code = "clientip-hidden"
	CodeInsecureCookie      finding.Code = "cookie-needs-secure"
	CodeCookieClash         finding.Code = "cookie-name-clash"
	CodeServiceMissing      finding.Code = "service-missing"
	CodePortMissing         finding.Code = "port-missing"
	CodeBackendRefused      finding.Code = "backend-refused"
	CodeBadEndpoint         finding.Code = "bad-endpoint"
	CodeBadCertificate      finding.Code = "bad-certificate"
	CodeHostTaken           finding.Code = "host-taken"
	CodeRouteConflict       finding.Code = "route-conflict"
	CodePortTaken           finding.Code = "port-taken"
	CodePortNotAllowed      finding.Code = "port-not-allowed"
)

// The words of [CodeClientHidden], which is for a route that needs clients' addresses and gets a proxy's.
const (
	HiddenCause = "Limpet is set up behind a proxy that does not name clients to it"
	OrDirect    = "; if clients connect directly, set --direct-clients (Helm: directClients)"
	TrustFix    = "put the proxy's range in --trusted-proxies (Helm: trustedProxies)" + OrDirect
)

// A Field is a place in an object.
type Field struct {
	Object finding.Ref
	Path   string
}

// At returns a field of the object.
func At(object finding.Ref, path string) Field { return Field{object, path} }

// AnnotationField returns the field of an annotation.
func AnnotationField(object finding.Ref, name string) Field {
	return Field{object, finding.AnnotationField(name)}
}

// Child returns a field below f. The path starts with its dot.
func (f Field) Child(path string) Field { return Field{f.Object, f.Path + path} }

// A Problem is what a parser has against a value.
type Problem struct {
	Cause, Fix string
	finding.Facts
}

// Bad returns a problem.
func Bad(cause, fix string) *Problem { return &Problem{Cause: cause, Fix: fix} }

// Missing returns the problem of a Secret or ConfigMap that does not exist.
func Missing(ref finding.Ref, cause, fix string) *Problem {
	return &Problem{cause, fix, finding.Facts{Missing: ref}}
}

// Misspelt returns the problem of a name that is not known. Nearest is its [Typo], if it has one.
func Misspelt(cause, nearest string) *Problem {
	if nearest == "" {
		return Bad(cause, "remove it")
	}
	return &Problem{cause, "the nearest is " + nearest, finding.Facts{Nearest: nearest}}
}

// WithEffect adds what Limpet does about the problem to its cause.
func (p *Problem) WithEffect(effect string) *Problem {
	p.Defect, p.Cause = p.Cause, p.Cause+"; "+effect
	return p
}

// A Reporter collects the findings about a set of objects, and the links between them. Its methods return the finding that they add.
type Reporter struct {
	Set      *objects.Set
	Findings []finding.Finding
	Links    []Link
	unknown  map[finding.Ref]int // how many unknown annotations each object has had
}

// Fail reports that something asked for is not being done.
func (r *Reporter) Fail(code finding.Code, at Field, cause, fix string) *finding.Finding {
	return r.FailWith(code, at, Bad(cause, fix))
}

// FailWith is [Reporter.Fail] for a problem.
func (r *Reporter) FailWith(code finding.Code, at Field, p *Problem) *finding.Finding {
	return r.Add(finding.Error, code, at, p)
}

// BadValue reports a value that a parser has refused.
func (r *Reporter) BadValue(at Field, p *Problem) *finding.Finding {
	return r.FailWith(CodeBadValue, at, p)
}

// Warn reports something that works, but probably not as meant.
func (r *Reporter) Warn(code finding.Code, at Field, cause, fix string) *finding.Finding {
	return r.Add(finding.Warning, code, at, Bad(cause, fix))
}

// Add reports a problem with the given severity.
func (r *Reporter) Add(severity finding.Severity, code finding.Code, at Field, p *Problem) *finding.Finding {
	f := finding.Finding{Code: code, Severity: severity, Place: r.Set.Place(at.Object, at.Path), Cause: p.Cause, Fix: p.Fix, Facts: p.Facts}
	r.Findings = append(r.Findings, f)
	return &f
}
