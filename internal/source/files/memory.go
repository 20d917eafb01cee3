package files

import (
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"

	"limpet.dev/limpet/internal/model/finding"
)

// mapSize is about what a map of so many entries takes. The smallest has room for eight.
func mapSize(entries int) int { return 48 + 40*max(2*entries, min(8*entries, 8)) }

// sizeOf returns what binding n allocates for a value of that type, without its parts.
func sizeOf(n *yaml.Node, t reflect.Type) int {
	switch t.Kind() {
	case reflect.Pointer:
		return int(t.Elem().Size()) + sizeOf(n, t.Elem())
	case reflect.Slice:
		return len(n.Content) * int(t.Elem().Size())
	case reflect.Map:
		return mapSize(len(n.Content) / 2)
	default:
		return 0
	}
}

// plainSize is sizeOf for a value of an unstructured object.
func plainSize(n *yaml.Node) int {
	if n.Kind == yaml.MappingNode {
		return mapSize(len(n.Content) / 2)
	}
	return 16 * (1 + len(n.Content))
}

// spend counts memory that a file's objects are about to take, and reports whether they
// may. Their text says little about it: an empty container takes 2 bytes there, and 400 here.
func (d *decoder) spend(n *yaml.Node, size int) bool {
	before := d.spent
	if d.spent += size; d.spent > maxObjectMemory && before <= maxObjectMemory {
		d.report(finding.Error, CodeTooLarge, n.Line, "",
			fmt.Sprintf("the objects up to here take more than %d MiB of memory", maxObjectMemory>>20), "split the file into several")
	}
	return d.spent <= maxObjectMemory
}

// givenUp reports whether the rest of the file is not worth reading.
func (d *decoder) givenUp() bool {
	return d.spent > maxObjectMemory || d.reported[finding.Error] > maxErrors
}
