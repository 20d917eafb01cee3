package files

// What is among the manifests, and is not for Limpet.

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// Keep says whether the content of an object that Limpet does not read is wanted.
type Keep func(apiVersion, kind string) bool

func (d *decoder) skip(n *yaml.Node, meta typeMeta) {
	if d.keep == nil {
		return
	}
	metadata := member(n, "metadata")
	c := objects.Change{
		Ref:    finding.Ref{Kind: meta.kind, Namespace: cmp.Or(scalar(metadata, "namespace"), "default"), Name: scalar(metadata, "name")},
		Origin: d.origin(n, meta),
	}
	if d.keep(meta.apiVersion, meta.kind) {
		d.object = c.Ref
		fields, _ := d.plain(n, "").(map[string]any)
		c.Object, d.object = &unstructured.Unstructured{Object: fields}, finding.Ref{}
	}
	d.skipped = append(d.skipped, c)
}

// looksLikeObject needs two signs, since a chart's values may have any one.
func looksLikeObject(n *yaml.Node) bool {
	signs := slices.DeleteFunc([]string{"apiVersion", "kind", "metadata", "spec"}, func(key string) bool { return member(n, key) == nil })
	return len(signs) > 1
}

var (
	// renderers are the commands for the trees that these files start.
	renderers = map[string]string{
		"Chart.yaml": "helm template", "kustomization.yaml": "kubectl kustomize", "kustomization.yml": "kubectl kustomize",
	}
	namesAVersion = regexp.MustCompile(`\bapiVersion"?\s*:`)
)

// skipIfNoManifest takes back the findings of a file that is some other program's.
func (d *decoder) skipIfNoManifest(text []byte, named bool) {
	unparsed := slices.ContainsFunc(d.findings, func(f finding.Finding) bool { return f.Severity == finding.Error && f.Code != CodeInvalid })
	switch command := renderers[filepath.Base(d.file)]; {
	case len(d.changes) > 0:
	case command != "":
		d.skipped, d.findings = nil, []finding.Finding{{
			Code: CodeNotRendered, Severity: finding.Warning, Place: finding.Place{File: d.file},
			Cause: "Limpet reads the files beside this one as they are, without its patches or values",
			Fix:   "render them first, and give Limpet the result: " + command + " " + filepath.Dir(d.file),
		}}
	case named, d.sawObject, !broken(d.findings):
	case unparsed && (!strings.EqualFold(filepath.Ext(d.file), ".json") || namesAVersion.Match(text)): // it may be a broken manifest
	default:
		d.skipped, d.findings = []objects.Change{{Origin: objects.Origin{File: d.file}}}, nil
	}
}
