package files

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"limpet.dev/limpet/internal/model/finding"
)

// bind fills v, an API type, from n. It does what encoding/json would, but each
// complaint has its line and field, and it goes on after the first.
func (d *decoder) bind(n *yaml.Node, v reflect.Value, path string) {
	if n = resolve(n); isNull(n) || !d.spend(n, sizeOf(n, v.Type())) {
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch target := v.Addr().Interface().(type) {
	case json.Unmarshaler: // times, quantities, IntOrString
		text, err := json.Marshal(d.plain(n, path))
		if err == nil {
			err = target.UnmarshalJSON(text)
		}
		if err != nil {
			d.invalid(n, path, fmt.Sprintf("%s is not a valid %s", describe(n), v.Type().Name()), "correct the value")
		}
		return
	case *[]byte:
		// The value is never shown: it is a secret.
		var err error
		if *target, err = base64.StdEncoding.DecodeString(n.Value); err != nil || n.Kind != yaml.ScalarNode {
			d.invalid(n, path, "the value is not base64", "encode it with base64, or put it under stringData")
		}
		return
	}

	switch v.Kind() {
	case reflect.Struct:
		if d.expect(n.Kind == yaml.MappingNode, n, path, "a mapping", "write its fields below it, indented, as name: value") {
			d.bindStruct(n, v, path)
		}
	case reflect.Map:
		if d.expect(n.Kind == yaml.MappingNode, n, path, "a mapping", "write its entries below it, indented, as name: value") {
			v.Set(reflect.MakeMap(v.Type()))
			for _, e := range d.entries(n, path) {
				value := reflect.New(v.Type().Elem()).Elem()
				d.bind(e.value, value, keyed(path, e.key.Value))
				v.SetMapIndex(reflect.ValueOf(e.key.Value).Convert(v.Type().Key()), value)
			}
		}
	case reflect.Slice:
		if d.expect(n.Kind == yaml.SequenceNode, n, path, "a list", `start each item with "- "`) {
			v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
			for i, item := range n.Content {
				d.bind(item, v.Index(i), fmt.Sprintf("%s[%d]", path, i))
			}
		}
	case reflect.String:
		if d.expect(isText(n), n, path, "text", "write it as one value in quotes") {
			v.SetString(n.Value)
			d.checkEnum(n, v, path)
		}
	case reflect.Bool:
		var b bool // as in kubectl, yes and no count too
		if d.expect(n.Style == 0 && n.Decode(&b) == nil, n, path, "true or false", "write true or false, without quotes") {
			v.SetBool(b)
		}
	case reflect.Int32, reflect.Int64:
		i, ok := wholeNumber(n)
		if d.expect(ok && !v.OverflowInt(i), n, path, "a whole number", fmt.Sprintf("write a number of at most %d bits, without quotes", v.Type().Bits()-1)) {
			v.SetInt(i)
		}
	}
}

func wholeNumber(n *yaml.Node) (int64, bool) {
	var i int64
	var f float64
	switch n.ShortTag() {
	case "!!int":
		err := n.Decode(&i)
		return i, err == nil
	case "!!float":
		err := n.Decode(&f)
		return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
	}
	return 0, false
}

func (d *decoder) expect(ok bool, n *yaml.Node, path, want, fix string) bool {
	if ok {
		return true
	}
	found := describe(n)
	if d.object.Kind == "Secret" && n.Kind == yaml.ScalarNode {
		found = "another type"
	}
	if n.Kind == yaml.MappingNode && len(n.Content) > 0 && n.Content[0].Kind == yaml.MappingNode {
		fix = renderFirst // {{ .Values.x }} is a mapping whose key is a mapping
	}
	d.invalid(n, path, "expected "+want+", found "+found, fix)
	return false
}

func (d *decoder) bindStruct(n *yaml.Node, v reflect.Value, path string) {
	fields := fieldsOf(v.Type())
	for _, e := range d.entries(n, path) {
		name := e.key.Value
		index, ok := fields[name]
		if !ok {
			d.unknownField(e, join(path, name), fields)
			continue
		}
		field := v.FieldByIndex(index)
		d.bind(e.value, field, join(path, name))
		d.checkPort(e.value, name, field, path)
	}
	d.checkStruct(n, v, path)
}

// otherVersion explains the fields that people carry from one Ingress version to the other.
var otherVersion = map[string]string{
	"serviceName":    "in networking.k8s.io/v1 write service: {name: NAME, port: {number: PORT}}",
	"servicePort":    "in networking.k8s.io/v1 write service: {name: NAME, port: {number: PORT}}",
	"backend":        "in networking.k8s.io/v1 it is defaultBackend in spec, and backend in a path",
	"service":        "it belongs in a backend, with apiVersion: networking.k8s.io/v1",
	"defaultBackend": "it belongs in spec, with apiVersion: networking.k8s.io/v1",
}

func (d *decoder) unknownField(e entry, path string, fields map[string][]int) {
	if e.value.Anchor != "" || d.reported[finding.Warning] > maxFindings {
		return // a field that exists only to hold an anchor does its job
	}
	nearest, edits := finding.Nearest(e.key.Value, slices.Sorted(maps.Keys(fields)))
	fix := fmt.Sprintf("did you mean %q?", nearest)
	if hint, ok := otherVersion[e.key.Value]; ok && d.object.Kind == "Ingress" {
		fix = hint
	} else if edits > max(2, len(e.key.Value)/3) {
		fix = fmt.Sprintf("check its indentation, or remove it; the nearest field here is %q", nearest)
	}
	d.report(finding.Warning, CodeUnknownField, e.key.Line, path, "there is no such field, so it is ignored", fix)
}

func join(path, name string) string {
	if path != "" {
		name = path + "." + name
	}
	return finding.Clip(name, finding.MaxField) // each value below it gets a copy
}

func keyed(path, key string) string { return finding.Clip(path+"["+key+"]", finding.MaxField) }

type entry struct{ key, value *yaml.Node }

// entries returns what a mapping holds once merges and repeated keys are settled.
func (d *decoder) entries(n *yaml.Node, path string) []entry {
	merges := false
	for i := 0; i < len(n.Content); i += 2 {
		merges = merges || isMerge(n.Content[i])
	}
	all := make([]entry, 0, len(n.Content)/2)
	index := map[string]int{}
	for key, value := range pairs(n) {
		if key.Kind != yaml.ScalarNode {
			d.invalid(key, path, "expected a name, found "+describe(key), renderFirst)
			continue
		}
		i, repeated := index[key.Value]
		if !repeated {
			index[key.Value] = len(all)
			all = append(all, entry{key, value})
			continue
		}
		if earlier := all[i]; !merges && (value.Kind != yaml.ScalarNode || value.Value != earlier.value.Value) {
			d.report(finding.Warning, CodeDuplicateField, key.Line, join(path, key.Value),
				fmt.Sprintf("this replaces the same field on line %d", d.offset+earlier.key.Line),
				`keep one of them; if a second object starts here, put a line "---" before it`)
		}
		all[i] = entry{key, value}
	}
	return all
}

// plain returns n as the types that an unstructured object may hold.
func (d *decoder) plain(n *yaml.Node, path string) any {
	switch n = resolve(n); {
	case !d.spend(n, plainSize(n)):
		return nil
	case n.Kind == yaml.MappingNode:
		m := map[string]any{}
		for _, e := range d.entries(n, path) {
			m[e.key.Value] = d.plain(e.value, join(path, e.key.Value))
		}
		return m
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = d.plain(item, fmt.Sprintf("%s[%d]", path, i))
		}
		return list
	case isNull(n):
		return nil
	case isText(n):
		return n.Value
	}
	var b bool
	var f float64
	if i, ok := wholeNumber(n); ok {
		return i
	} else if n.Decode(&f) == nil && !math.IsNaN(f) && !math.IsInf(f, 0) {
		return f
	} else if n.Decode(&b) == nil {
		return b
	}
	return n.Value
}

var fieldCache sync.Map // reflect.Type to map[string][]int

// fieldsOf maps a struct's JSON names to their indexes, through inlined structs.
func fieldsOf(t reflect.Type) map[string][]int {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string][]int)
	}
	fields := map[string][]int{}
	for i := range t.NumField() {
		f := t.Field(i)
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous:
			for name, index := range fieldsOf(f.Type) {
				fields[name] = append([]int{i}, index...)
			}
		case name != "" && name != "-":
			fields[name] = []int{i}
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
