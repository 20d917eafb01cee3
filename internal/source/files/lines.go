package files

import (
	"go.yaml.in/yaml/v3"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

// origin says where the object in n is written, and each of its annotations.
func (d *decoder) origin(n *yaml.Node, meta typeMeta) objects.Origin {
	var lines []byte
	if annotations := member(member(n, "metadata"), "annotations"); annotations != nil && annotations.Kind == yaml.MappingNode {
		for key := range pairs(annotations) {
			lines = objects.AppendFieldLine(lines, finding.AnnotationField(key.Value), d.offset+key.Line)
		}
	}
	return objects.Origin{File: d.file, Line: d.offset + n.Line, Fields: objects.FieldLines(lines), APIVersion: meta.apiVersion}
}
