// Package files reads Kubernetes objects from manifest files, and follows the
// files as they change.
package files

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// The codes of this package's findings.
const (
	CodeUnreadable      finding.Code = "file-unreadable"
	CodeEmpty           finding.Code = "file-empty"
	CodeTooLarge        finding.Code = "manifest-too-large"
	CodeSyntax          finding.Code = "manifest-syntax"
	CodeInvalid         finding.Code = "manifest-invalid"
	CodeUnknownField    finding.Code = "unknown-field"
	CodeDuplicateField  finding.Code = "duplicate-field"
	CodeDuplicateObject finding.Code = "duplicate-object"
	CodeNotRendered     finding.Code = "not-rendered"
)

// Limits on what is read. docs/sources.md states them.
const (
	maxFileSize     = 32 << 20
	maxValues       = 4_000_000 // in one file; bounds the time that it takes
	maxObjectValues = 250_000   // in one document or list item; bounds the memory of its syntax tree
	maxObjectMemory = 128 << 20 // of one file's objects, beside their text
	maxErrors       = 1000      // after which a file is read no further
	maxAliasGrowth  = 4 << 20   // bytes that aliases may add to one file
	maxDepth        = 200
	maxFindings     = 50 // of each severity, for one file
	maxFiles        = 10_000
)

// Decode returns the objects in one file's text, converted and defaulted as the
// API server would. An object with an error is left out; a finding of severity
// error means that the file is broken.
func Decode(name string, data []byte) ([]objects.Change, []finding.Finding) {
	d := decode(name, data, true, nil)
	return d.changes, d.findings
}

// decode passes over a file that holds no manifest, unless the user has named it.
func decode(name string, data []byte, named bool, keep Keep) *decoder {
	d := &decoder{file: name, keep: keep, reported: map[finding.Severity]int{}}
	text, ok := d.text(data)
	if !ok {
		return d
	}
	for offset, chunk := range chunks(text) {
		if d.offset = offset; !d.givenUp() {
			d.chunk(chunk)
		}
	}
	d.skipIfNoManifest(text, named)
	return d
}

// A decoder collects the objects and findings of one file.
type decoder struct {
	file     string
	changes  []objects.Change
	findings []finding.Finding
	reported map[finding.Severity]int // counts those past maxFindings too
	growth   int                      // bytes that aliases have added
	spent    int                      // bytes that the objects take

	// skipped has the objects of other kinds, if keep is set.
	keep    Keep
	skipped []objects.Change
	// sawObject says that a document looks like a Kubernetes object, even a broken one.
	sawObject bool

	// Where in the file the decoder is.
	offset int // lines before the current document
	object finding.Ref
}

func (d *decoder) report(severity finding.Severity, code finding.Code, line int, field, cause, fix string) {
	if d.reported[severity]++; d.reported[severity] > maxFindings {
		return
	}
	d.findings = append(d.findings, finding.Finding{
		Code: code, Severity: severity, Cause: cause, Fix: fix,
		Place: finding.Place{Object: d.object, File: d.file, Line: d.offset + line, Field: field},
	}.Clipped())
}

func (d *decoder) invalid(n *yaml.Node, field, cause, fix string) {
	d.report(finding.Error, CodeInvalid, n.Line, field, cause, fix)
}

type typeMeta struct{ apiVersion, kind string }

// document reads one object, or a list of them. The items of a typed list, as
// the API returns it, take their type from the list.
func (d *decoder) document(n *yaml.Node, implied typeMeta) {
	n = resolve(n)
	switch {
	case d.givenUp(), isNull(n), n.Kind == yaml.MappingNode && len(n.Content) == 0:
		return
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			d.document(item, implied)
		}
		return
	case n.Kind != yaml.MappingNode:
		d.invalid(n, "", "expected a Kubernetes object, found "+describe(n), "remove it, or start the line with # if it is a comment")
		return
	}

	meta := implied
	if kind := scalar(n, "kind"); kind != "" || implied.kind == "" {
		meta = typeMeta{scalar(n, "apiVersion"), kind}
	}
	items := member(n, "items")
	d.sawObject = d.sawObject || looksLikeObject(n)
	switch {
	case meta.kind == "":
		d.invalid(n, "kind", "the document has no kind", "give it apiVersion and kind, or move the file away if it is not a manifest")
	case items != nil && strings.HasSuffix(meta.kind, "List"):
		d.document(items, typeMeta{meta.apiVersion, strings.TrimSuffix(meta.kind, "List")})
	default:
		d.read(n, meta)
	}
}

// read adds the object in n, if it is of a kind that Limpet uses.
func (d *decoder) read(n *yaml.Node, meta typeMeta) {
	k, ok := d.kindOf(n, meta)
	if !ok {
		d.skip(n, meta)
		return
	}
	metadata := member(n, "metadata")
	d.object = finding.Ref{Kind: k.name, Name: scalar(metadata, "name")}
	defer func() { d.object = finding.Ref{} }()
	if name := member(metadata, "name"); name != nil && !isNull(name) && !d.expect(name.Kind == yaml.ScalarNode, name, "metadata.name", "text", "write one value") {
		return
	}
	if d.object.Name == "" {
		if scalar(metadata, "generateName") == "" { // else nothing can refer to it
			d.invalid(n, "metadata.name", "the object has no name", "set metadata.name")
		}
		return
	}
	if !k.clusterScoped {
		if d.object.Namespace = scalar(metadata, "namespace"); d.object.Namespace == "" {
			d.object.Namespace = "default"
		}
	}

	errorsBefore := d.reported[finding.Error]
	d.checkNames(n)
	read := k.read(d, n)
	if d.reported[finding.Error] > errorsBefore {
		return
	}
	for _, o := range read {
		o.SetNamespace(d.object.Namespace)
		o.SetManagedFields(nil)
		if custom, ok := o.(*unstructured.Unstructured); ok { // the items of a typed list have none
			custom.SetAPIVersion(meta.apiVersion)
		}
		d.changes = append(d.changes, objects.Change{
			Ref:    finding.Ref{Kind: k.storedAs(), Namespace: o.GetNamespace(), Name: o.GetName()},
			Object: o,
			Origin: d.origin(n, meta),
		})
	}
}

// broken says whether findings keep a file from being used.
func broken(findings []finding.Finding) bool {
	return slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Severity == finding.Error })
}

// quote shows a user's text in a message, on one line and not too long.
func quote(s string) string {
	const most = 60
	if len(s) > most {
		return fmt.Sprintf("%q…", strings.ToValidUTF8(s[:most], ""))
	}
	return fmt.Sprintf("%q", s)
}
