// Package doctor says why affinity will not hold. It traces each path from Ingress
// to pod, works out which controller serves it, and judges it by that controller's
// rules. For Limpet those are compile's, so doctor and serve never disagree.
package doctor

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/internal/source/files"
)

// Options say what doctor is to assume about Limpet.
type Options struct {
	// Compile is for a Limpet whose workload is not among the objects.
	Compile compile.Options
	// CompileFor, if set, reads the options of one that is from its arguments.
	CompileFor func(args []string) (compile.Options, error)
	// AsLimpet judges every Ingress as if Limpet served it.
	AsLimpet bool
}

// A Report is what doctor has found.
type Report struct {
	// Objects counts those of the kinds that Limpet reads.
	Objects  int               `json:"objects"`
	Paths    []Path            `json:"paths"`
	Findings []finding.Finding `json:"findings"`
	// Equivalents are the sticky settings of kinds that Limpet does not serve.
	Equivalents []Equivalent `json:"equivalents,omitempty"`
	// Skipped counts, by kind, the objects that doctor has not judged. SkippedFiles hold no manifest.
	Skipped      map[string]int `json:"skipped,omitempty"`
	SkippedFiles []string       `json:"skippedFiles,omitempty"`

	asLimpet bool
}

// Files examines manifests; the path "-" is stdin.
func Files(paths []string, stdin io.Reader, options Options) (*Report, error) {
	batch, skipped, err := files.Survey(paths, stdin, isForeign)
	if err != nil {
		return nil, err
	}
	if len(batch.Changes) == 0 && Errors(batch.Findings) == 0 && !slices.ContainsFunc(skipped, func(c objects.Change) bool { return c.Object != nil }) {
		// A helm that fails leaves an empty pipe, which must not pass for a clean result.
		cause := "the input has no Service, Ingress or other object that doctor reads"
		if i := slices.IndexFunc(batch.Findings, func(f finding.Finding) bool { return f.Code == files.CodeNotRendered }); i >= 0 {
			cause += "; " + batch.Findings[i].Fix
		}
		return nil, errors.New(cause)
	}
	e := newExam(batch, options, true)
	e.compileAll()
	e.checkConfigMaps(e.labelledConfigMaps())
	return e.report(skipped), nil
}

// Cluster examines one namespace of a cluster, or all. It only reads.
func Cluster(ctx context.Context, config *rest.Config, namespace string, options Options) (*Report, error) {
	batch, err := cluster.Load(ctx, config, cluster.Options{Namespace: namespace, Kinds: cluster.AllKinds()})
	if err != nil {
		return nil, err
	}
	foreign, err := cluster.LoadCustom(ctx, config, namespace, foreignResources())
	if err != nil {
		return nil, err
	}
	if namespace != "" && len(foreign.Changes) == 0 && !slices.ContainsFunc(batch.Changes, func(c objects.Change) bool { return c.Ref.Namespace == namespace }) {
		return nil, errors.New("namespace " + namespace + " has no Service, Ingress or other object that doctor reads")
	}
	batch.Findings = append(batch.Findings, foreign.Findings...)
	e := newExam(batch, options, false)
	var labelled []finding.Ref
	if e.replacesNginx() {
		if labelled, err = cluster.FindConfigMaps(ctx, config, nginxSelector); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	if used := append(e.compileAll(), e.nginxConfigMaps(labelled)...); len(used) > 0 {
		secrets, hidden, err := cluster.LoadSecrets(ctx, config, slices.Compact(slices.SortedFunc(slices.Values(used), finding.Ref.Compare)))
		if err != nil {
			return nil, err
		}
		batch.Changes = append(batch.Changes, secrets...)
		e = newExam(batch, options, false)
		e.hidden = hidden
		e.compileAll()
	}
	e.checkConfigMaps(labelled)
	if namespace != "" { // limpet hold runs in another
		e.findings = slices.DeleteFunc(e.findings, func(f finding.Finding) bool { return f.Code == native.CodeNoHold })
	}
	return e.report(foreign.Changes), nil
}

// An exam is the state of one examination.
type exam struct {
	Options
	fromFiles bool
	changes   []objects.Change
	set       objects.Set
	hidden    []finding.Ref // Secrets that doctor may not read
	// incomplete is set if the source has said that it could not read some objects.
	incomplete bool

	workloads     []*workload
	labelled      map[label][]*workload
	hasServices   map[string]bool // by namespace
	installations []*installation
	ingresses     []*ingress
	paths         []*path
	pathsTo       map[finding.Ref][]*path         // by Service
	uses          map[string][]snapshot.Use       // by pool
	compiled      map[dialect.Field]*ir.Path      // by the place of the path
	passthroughs  map[string]snapshot.Passthrough // by host
	ofGatewayAPI  map[finding.Ref]bool            // the Gateways and routes that Limpet serves
	// unseen has, for each Ingress, a Secret that one of its guards needs and doctor cannot see.
	unseen map[finding.Ref]finding.Ref

	findings []finding.Finding
	reported map[finding.Place]bool
}

func newExam(batch objects.Batch, options Options, fromFiles bool) *exam {
	e := &exam{
		Options: options, fromFiles: fromFiles, changes: batch.Changes, findings: slices.Clone(batch.Findings),
		labelled: map[label][]*workload{}, hasServices: map[string]bool{},
		pathsTo: map[finding.Ref][]*path{}, uses: map[string][]snapshot.Use{}, reported: map[finding.Place]bool{},
		compiled: map[dialect.Field]*ir.Path{}, passthroughs: map[string]snapshot.Passthrough{}, ofGatewayAPI: map[finding.Ref]bool{}, unseen: map[finding.Ref]finding.Ref{},
	}
	for _, change := range batch.Changes {
		e.set.Apply(change)
		if change.Ref.Kind == string(objects.Service) {
			e.hasServices[change.Ref.Namespace] = true
		}
	}
	e.incomplete = slices.ContainsFunc(batch.Findings, func(f finding.Finding) bool {
		return f.Severity == finding.Error && f.Code != files.CodeDuplicateObject ||
			f.Code == cluster.CodeMissingRight && strings.HasPrefix(f.Field, "backendconfigs")
	})
	e.findWorkloads()
	e.findInstallations()
	e.assignIngresses()
	e.trace()
	return e
}

func (e *exam) report(skipped []objects.Change) *Report {
	e.checkVersions()
	e.checkAnnotations()
	e.checkClientIP()
	e.checkProxiedCookies()
	e.checkCookies()
	e.checkPodRoutes()
	e.checkPods()
	e.checkInstallations()

	r := &Report{Objects: len(e.changes), Paths: []Path{}, Skipped: map[string]int{}, asLimpet: e.AsLimpet}
	e.checkSkipped(skipped, r)
	r.Findings = append([]finding.Finding{}, finding.Sort(e.findings)...)
	byObject := indexFindings(r.Findings)
	for _, p := range e.paths {
		described := e.describe(p)
		if p.ingress.controller == limpet {
			described.Verdict, described.Reasons = e.judge(p, byObject)
		}
		r.Paths = append(r.Paths, described)
	}
	return r
}

// add gives a field one finding: the first is the most basic, and may be compile's.
func (e *exam) add(severity finding.Severity, code finding.Code, object finding.Ref, field, cause, fix string) {
	if place := e.set.Place(object, field); !e.reported[place] {
		e.adopt(finding.Finding{Code: code, Severity: severity, Place: place, Cause: cause, Fix: fix})
	}
}

func (e *exam) adopt(f finding.Finding) {
	e.reported[f.Place] = true
	e.findings = append(e.findings, f)
}

// either is a fix in two lines: Kubernetes' own or the controller's, and Limpet's.
func either(native, limpet string) string { return native + "\nor with Limpet: " + limpet }
