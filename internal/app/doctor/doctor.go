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

	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/compile"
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
}

// Files examines manifests; the path "-" is stdin.
func Files(paths []string, stdin io.Reader, options Options) (*Report, error) {
	batch, err := files.Load(paths, stdin)
	if err != nil {
		return nil, err
	}
	if len(batch.Changes) == 0 && len(batch.Findings) == 0 {
		// A helm that fails leaves an empty pipe, which must not pass for a clean result.
		return nil, errors.New("the input has no Service, Ingress or other object that doctor reads")
	}
	e := newExam(batch, options, true)
	e.compileAll()
	return e.report(), nil
}

// Cluster examines one namespace of a cluster, or all. It only reads.
func Cluster(ctx context.Context, config *rest.Config, namespace string, options Options) (*Report, error) {
	batch, err := cluster.Load(ctx, config, cluster.Options{Namespace: namespace, Kinds: cluster.AllKinds()})
	if err != nil {
		return nil, err
	}
	if namespace != "" && !slices.ContainsFunc(batch.Changes, func(c objects.Change) bool { return c.Ref.Namespace == namespace }) {
		return nil, errors.New("namespace " + namespace + " has no Service, Ingress or other object that doctor reads")
	}
	e := newExam(batch, options, false)
	if used := e.compileAll(); len(used) > 0 {
		secrets, hidden, err := cluster.LoadSecrets(ctx, config, used)
		if err != nil {
			return nil, err
		}
		batch.Changes = append(batch.Changes, secrets...)
		e = newExam(batch, options, false)
		e.hidden = hidden
		e.compileAll()
	}
	if namespace != "" { // limpet hold runs in another
		e.findings = slices.DeleteFunc(e.findings, func(f finding.Finding) bool { return f.Code == native.CodeNoHold })
	}
	return e.report(), nil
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
	pathsTo       map[finding.Ref][]*path   // by Service
	uses          map[string][]snapshot.Use // by pool

	findings []finding.Finding
	reported map[finding.Place]bool
}

func newExam(batch objects.Batch, options Options, fromFiles bool) *exam {
	e := &exam{
		Options: options, fromFiles: fromFiles, changes: batch.Changes, findings: slices.Clone(batch.Findings),
		labelled: map[label][]*workload{}, hasServices: map[string]bool{},
		pathsTo: map[finding.Ref][]*path{}, uses: map[string][]snapshot.Use{}, reported: map[finding.Place]bool{},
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

func (e *exam) report() *Report {
	e.checkVersions()
	e.checkAnnotations()
	e.checkClientIP()
	e.checkProxiedCookies()
	e.checkCookies()
	e.checkPodRoutes()
	e.checkPods()
	e.checkInstallations()

	r := &Report{Objects: len(e.changes), Paths: []Path{}, Findings: append([]finding.Finding{}, finding.Sort(e.findings)...)}
	for _, p := range e.paths {
		r.Paths = append(r.Paths, e.describe(p))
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
