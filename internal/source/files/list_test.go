package files

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
	"sigs.k8s.io/yaml/kyaml"

	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
)

// listForms returns a list of Services in each form that is cut into items. The name of
// the last but one is invalid. Commas count as values, and are quick to parse.
func listForms(t testing.TB, count, commas int) map[string]string {
	var items []map[string]any
	for i := range count {
		name := fmt.Sprint("web-", i)
		if i == count-2 {
			name = "INVALID"
		}
		notes := map[string]string{"a": strings.Repeat(",", commas), "b": "items:\n- not an item\n  }, {\n"}
		items = append(items, map[string]any{"apiVersion": "v1", "kind": "Service", "metadata": map[string]any{"name": name, "annotations": notes}})
	}
	list := map[string]any{"apiVersion": "v1", "items": items, "kind": "List", "metadata": map[string]any{"resourceVersion": ""}}
	text := func(data []byte, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	var flow bytes.Buffer
	text(nil, new(kyaml.Encoder).FromObject(list, &flow))
	block, stream := text(yaml.Marshal(items)), ""
	for _, item := range items {
		stream += text(json.MarshalIndent(item, "", " ")) + "\n"
	}
	indented := strings.NewReplacer("- apiVersion: v1\n  kind: Service\n", "# one\n\n  -\n", "\n ", "\n   ").Replace(block)
	return map[string]string{
		"kubectl -o yaml":  text(yaml.Marshal(list)),
		"kubectl -o json":  text(json.MarshalIndent(list, "", "    ")),
		"kubectl -o kyaml": flow.String(),
		"typed, indented":  "# all\n---\nkind: ServiceList\napiVersion: v1\nitems: # them\n" + strings.ReplaceAll(indented, "-\n  metadata", "-\n    metadata"),
		"sequence":         "---\n" + block,
		"compact JSON":     text(json.Marshal(list)),
		"JSON array":       text(json.MarshalIndent(items, "", " ")),
		"JSON stream":      stream,
	}
}

func TestALongListIsReadItemByItem(t *testing.T) {
	const count = 100
	for name, text := range listForms(t, count, 2*maxObjectValues/count) {
		t.Run(name, func(t *testing.T) {
			changes, findings := Decode("list.yaml", []byte(text+"\n---\n"+webService))
			line := 1 + strings.Count(text[:strings.Index(text, "INVALID")], "\n")
			if len(changes) != count || len(findings) != 1 || findings[0].Line != line || findings[0].Field != "metadata.name" {
				t.Fatalf("got %d objects and %v, want a finding on line %d", len(changes), findings, line)
			}
			expectEqual(t, changes[count-2].Object.GetAnnotations()["b"], "items:\n- not an item\n  }, {\n")
			expectEqual(t, changes[count-1].Origin.Line, strings.Count(text, "\n")+3)

			if _, findings := Decode("list.yaml", []byte(text[:len(text)*3/4]+`"`)); !broken(findings) {
				t.Error("a part of the file passes for whole")
			}
		})
	}
}

func TestWhatWouldTakeMuchMemoryIsRefusedBeforeItDoes(t *testing.T) {
	const many, tooMany = 2 * maxObjectValues, "more than 250000 values"
	for name, test := range map[string]struct{ text, want string }{
		"flow list":     {"[" + strings.Repeat("a,", many) + "]", tooMany},
		"flow map":      {"{" + strings.Repeat("a,", many) + "}", tooMany},
		"block map":     {strings.Repeat("a: b\n", many), tooMany},
		"other breaks":  {strings.Repeat("a: b\u2028", many), tooMany},
		"field":         {webService + strings.Repeat("    - {}\n", many), tooMany},
		"aliases":       {"a: &a x\nb: [" + strings.Repeat("*a,", many) + "]", tooMany},
		"item":          {"kind: List\nitems:\n- [" + strings.Repeat("a,", many) + "]", tooMany},
		"around items":  {"kind: List\nitems:\n- {}\na: [" + strings.Repeat("a,", many) + "]", tooMany},
		"not a list":    {webService + "items:\n" + strings.Repeat("- {}\n", many), tooMany},
		"JSON":          {`{"a":[` + strings.Repeat("1,", many) + "1]}", tooMany},
		"JSON item":     {`[{"a":[` + strings.Repeat("1,", many) + "1]}]", tooMany},
		"JSON, cut off": {`{"a":[` + strings.Repeat("1,", many), "the text ends before"},
		"block list":    {strings.Repeat("- a\n", many), "expected a Kubernetes object"},
	} {
		t.Run(name, func(t *testing.T) {
			var findings []finding.Finding
			size := allocated(func() { _, findings = Decode("f", []byte(test.text)) })
			if !broken(findings) || !strings.Contains(findings[0].Cause, test.want) || size > 16<<20 {
				t.Errorf("%d MiB were allocated, for %.300s", size>>20, fmt.Sprint(findings))
			}
		})
	}
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestObjectsThatAreLargerThanTheirTextAreBounded(t *testing.T) {
	for _, document := range []string{
		"{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [" + strings.Repeat("~,", 50_000) + "]}}",
		"{apiVersion: cloud.google.com/v1, kind: BackendConfig, metadata: {name: a}, x: [" + strings.Repeat("{a},", 50_000) + "]}",
	} {
		changes, findings := Decode("f", []byte(strings.Repeat(document+"\n---\n", 20)))
		if len(changes) > 7 || len(findings) != 1 || !strings.Contains(findings[0].Cause, "more than 128 MiB") {
			t.Errorf("%.40s: got %d objects and %v", document, len(changes), findings)
		}
	}
}

func TestALongKeyIsNotCopiedForEachValueBelowIt(t *testing.T) {
	text := "{apiVersion: cloud.google.com/v1, kind: BackendConfig, metadata: {name: a}, ? " + strings.Repeat("k", 1<<20) + " : [" + strings.Repeat("a,", 1000) + "]}"
	if size := allocated(func() { decodeClean(t, text) }); size > 32<<20 {
		t.Errorf("%d MiB were allocated", size>>20)
	}
}

func TestALargeConfigMapIsSkipped(t *testing.T) {
	expectEqual(t, len(decodeClean(t, "apiVersion: v1\nkind: ConfigMap\ndata:\n  a.csv: |\n"+strings.Repeat("    1,2\n", maxObjectValues)+"---\n"+webService)), 1)
}

func TestAPanicBreaksOneFile(t *testing.T) {
	defer func(all []kind) { kinds = all }(kinds)
	kinds = append([]kind{{name: "Faulty", apiVersions: core}}, kinds...) // it has no read
	changes, findings := Decode("f", []byte(webService+"---\n{apiVersion: v1, kind: Faulty, metadata: {name: a}}"))
	if len(changes) != 1 || len(findings) != 1 || findings[0].Code != panics.Code || findings[0].Line != 11 || !broken(findings) {
		t.Errorf("got %v and %v", changes, findings)
	}
}

// Whatever parses whole without an error gives the same objects in pieces, or an error.
func FuzzListItems(f *testing.F) {
	for _, text := range listForms(f, 1, 1) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		read := func(how func(*decoder)) *decoder {
			d := &decoder{file: "f", reported: map[finding.Severity]int{}}
			how(d)
			return d
		}
		whole := read(func(d *decoder) { d.readText(text, typeMeta{}) })
		ways := []func(*decoder){func(d *decoder) { d.readList(text, blockItems(text)) }, func(d *decoder) { d.readList(text, kyamlItems(text)) }}
		if startsAsJSON.Match(text) {
			ways = append(ways, func(d *decoder) { d.longJSON(text) })
		}
		if json.Valid(text) {
			ways = append(ways, func(d *decoder) { d.readList(text, jsonItems(text)) })
		}
		for i, way := range ways {
			if cut := read(way); !broken(whole.findings) && !broken(cut.findings) && len(cut.changes) != len(whole.changes) {
				t.Errorf("way %d gives %d objects for %d", i, len(cut.changes), len(whole.changes))
			}
		}
	})
}
