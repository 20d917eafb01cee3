package files

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

const webService = `apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    note: "é 😀"
spec:
  sessionAffinity: ClientIP
  ports:
    - port: 80
`

func decodeClean(t *testing.T, text string) []objects.Object {
	t.Helper()
	changes, findings := Decode("app.yaml", []byte(text))
	if len(findings) > 0 {
		t.Fatalf("findings: %v", findings)
	}
	var all []objects.Object
	for _, c := range changes {
		all = append(all, c.Object)
	}
	return all
}

// parsed is what the API's own decoder makes of a manifest.
func parsed[T any](t *testing.T, text string) *T {
	t.Helper()
	v := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), v); err != nil {
		t.Fatal(err)
	}
	return v
}

func expectEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestEveryFormGivesTheSameObject(t *testing.T) {
	want := parsed[corev1.Service](t, `{apiVersion: v1, kind: Service, metadata: {name: web, namespace: default, annotations: {note: é 😀}},
  spec: {type: ClusterIP, sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 10800}}, ports: [{port: 80, targetPort: 80, protocol: TCP}]}}`)
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(webService, "\n", "\r\n"))
		return text
	}
	compact, _ := yaml.YAMLToJSON([]byte(webService))
	indented, _ := json.MarshalIndent(json.RawMessage(compact), "", "\t")
	const other = `{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "x"}}`
	for name, text := range map[string]string{
		"plain":            webService,
		"CRLF":             strings.ReplaceAll(webService, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(webService, "\n", "\r"),
		"BOM":              "\ufeff" + webService,
		"BOMs joined":      "\ufeff" + other + "\n---\n\ufeff" + webService,
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"empty documents":  "---\n# Source: x\n---\nnull\n--- # one\n" + webService + "...\n---\n{}\n---",
		"directive":        "%YAML 1.2\n---\n" + webService,
		"JSON":             string(indented),
		"JSON escapes":     strings.Replace(string(compact), "😀", `\ud83d\ude00`, 1),
		"JSON stream":      other + "\n" + string(compact),
		"JSON array":       "[" + string(compact) + "]",
		"List":             `{"apiVersion": "v1", "kind": "List", "items": [` + other + "," + string(compact) + `]}`,
		"List in YAML":     "apiVersion: v1\nitems:\n- " + strings.ReplaceAll(webService, "\n", "\n  ") + "\nkind: List\n",
		"merge":            strings.Replace(webService, "- port: 80", "- {<<: [{port: 80}, {port: 81, protocol: UDP}], protocol: TCP}", 1),
		"anchor":           "x-port: &port 80\n" + strings.Replace(webService, "port: 80", "port: *port", 1),
		"unrelated kinds":  "apiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {name: web}\n---\napiVersion: networking.istio.io/v1\nkind: Gateway\n---\napiVersion: v1\nkind: Node\n---\n" + webService,
		"no name but made": "{apiVersion: v1, kind: Pod, metadata: {generateName: test-}}\n---\n" + webService,
	} {
		t.Run(name, func(t *testing.T) { expectEqual(t, decodeClean(t, text), []objects.Object{want}) })
	}
}

func TestTypedListNamesItsItemsKind(t *testing.T) {
	got := decodeClean(t, `{"apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayList", "items": [{"metadata": {"name": "a"}, "spec": {"n": 1}}]}`)
	expectEqual(t, got[0].(*unstructured.Unstructured).Object, map[string]any{
		"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway",
		"metadata": map[string]any{"name": "a", "namespace": "default"}, "spec": map[string]any{"n": int64(1)},
	})
}

func TestOldIngress(t *testing.T) {
	want := parsed[networkingv1.Ingress](t, `{metadata: {name: shop, namespace: a}, spec: {
  defaultBackend: {service: {name: web, port: {name: http}}}, tls: [{hosts: [a.example], secretName: tls}],
  rules: [{host: a.example, http: {paths: [
    {path: /*, backend: {service: {name: web, port: {number: 80}}}},
    {path: /x, pathType: Exact, backend: {service: {name: web, port: {number: 81}}}},
    {backend: {resource: {kind: Pod, name: web-0}}}]}}]}}`)
	for _, version := range []string{"extensions/v1beta1", "networking.k8s.io/v1beta1"} {
		expectEqual(t, decodeClean(t, `{apiVersion: `+version+`, kind: Ingress, metadata: {name: shop, namespace: a}, spec: {
  backend: {serviceName: web, servicePort: http}, tls: [{hosts: [a.example], secretName: tls}],
  rules: [{host: a.example, http: {paths: [
    {path: /*, backend: {serviceName: web, servicePort: 80}},
    {path: /x, pathType: Exact, backend: {serviceName: web, servicePort: "81"}},
    {backend: {resource: {kind: Pod, name: web-0}}}]}}]}}`), []objects.Object{want})
	}
}

func TestEndpoints(t *testing.T) {
	const common = `ports: [{name: "", port: 8080, protocol: TCP}], metadata: {namespace: default, labels: {kubernetes.io/service-name: web}, `
	expectEqual(t, decodeClean(t, `{apiVersion: v1, kind: Endpoints, metadata: {name: web}, subsets: [{ports: [{port: 8080}],
  addresses: [{ip: 10.0.0.1, hostname: a, targetRef: {kind: Pod, name: web-0}}, {ip: "fd00::1"}], notReadyAddresses: [{ip: 10.0.0.2}]}]}`),
		[]objects.Object{
			parsed[discoveryv1.EndpointSlice](t, `{`+common+`name: web-endpoints-0-ipv4}, addressType: IPv4, endpoints: [
  {addresses: [10.0.0.1], hostname: a, targetRef: {kind: Pod, name: web-0}, conditions: {ready: true, serving: true}},
  {addresses: [10.0.0.2], conditions: {ready: false, serving: false}}]}`),
			parsed[discoveryv1.EndpointSlice](t, `{`+common+`name: web-endpoints-0-ipv6}, addressType: IPv6, endpoints: [
  {addresses: ["fd00::1"], conditions: {ready: true, serving: true}}]}`),
		})
}

func TestSecret(t *testing.T) {
	got := decodeClean(t, `{apiVersion: v1, kind: Secret, metadata: {name: s}, immutable: yes, data: {a: b25l, b: b25l}, stringData: {b: two}}`)[0].(*corev1.Secret)
	expectEqual(t, got.Data, map[string][]byte{"a": []byte("one"), "b": []byte("two")})
	expectEqual(t, *got.Immutable, true)

	_, findings := Decode("s.yaml", []byte(`{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {a: "hunter2!"}, stringData: {b: 123456}}`))
	if text := fmt.Sprint(findings); len(findings) != 2 || strings.Contains(text, "hunter2") || strings.Contains(text, "123456") {
		t.Errorf("want two findings that do not show the values, got %s", text)
	}
}

func aliasBomb() string {
	text := "kind: List\na0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return text
}

func TestFindings(t *testing.T) {
	edit := func(old, new string) string { return "# one\n---\n" + strings.Replace(webService, old, new, 1) }
	const slice = "apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: a, labels: {kubernetes.io/service-name: web}}\n"
	for _, test := range []struct {
		name, text, want string
		warning          bool
	}{
		{"indentation", edit("  ports:", " ports:"), "app.yaml:11: invalid YAML: did not find expected key", false},
		{"tab", edit("  ports:", "\tports:"), "app.yaml:11: invalid YAML: found a tab character that violates indentation; fix: indent with spaces", false},
		{"open quote", edit(`😀"`, ""), "app.yaml:8: invalid YAML: found unexpected end of stream", false},
		{"bare wildcard", edit(`"é 😀"`, "*.example.com"), "app.yaml:8: invalid YAML: did not find expected alphabetic or numeric character; fix: put a value that starts with * in quotes", false},
		{"unknown alias", edit("80", "*port"), "app.yaml:12: invalid YAML: unknown anchor", false},
		{"Latin-1", edit("é", "\xe9"), "app.yaml:8: the text is neither UTF-8 nor UTF-16", false},
		{"UTF-16 unmarked", "a\x00:\x00 \x001\x00", "app.yaml:1: the text is neither UTF-8 nor UTF-16 with a byte order mark; fix: save the file as UTF-8", false},
		{"Latin-1 after a mark", "\ufeff" + edit("é", "\xe9"), "app.yaml:8: the text is neither UTF-8 nor UTF-16", false},
		{"JSON", "{\"kind\": \"List\",\n\"items\": [}\n}", "app.yaml:2: invalid JSON: invalid character '}'", false},
		{"cut JSON", "{\"kind\": \"List\",\n\"items\": [", "app.yaml:2: invalid JSON: the text ends", false},
		{"template", edit("name: web", "name: {{ .Release.Name }}"), "app.yaml:6: Service: metadata.name: expected text, found a mapping; fix: this looks like a template", false},
		{"quoted number", edit("80", `"80"`), `app.yaml:12: Service default/web: spec.ports[0].port: expected a whole number, found the text "80"`, false},
		{"bare number", edit(`"é 😀"`, "3600"), "app.yaml:8: Service default/web: metadata.annotations[note]: expected text, found the number 3600", false},
		{"no dash", edit("- port", "port"), "app.yaml:12: Service default/web: spec.ports: expected a list, found a mapping", false},
		{"big port", edit("80", "80000"), "app.yaml:12: Service default/web: spec.ports[0].port: 80000 is not a port", false},
		{"overflow", edit("80", "4294967376"), "expected a whole number", false},
		{"no port", edit("port: 80", "name: http"), "spec.ports[0].port: the port has no number", false},
		{"enum", edit("ClientIP", "clientip"), `app.yaml:10: Service default/web: spec.sessionAffinity: "clientip" is not one of ClientIP, None; fix: did you mean "ClientIP"?`, false},
		{"address", slice + "endpoints:\n- addresses: [10.0.0.1:80]", `app.yaml:5: EndpointSlice default/a: endpoints[0].addresses[0]: "10.0.0.1:80" is not an IP address`, false},
		{"Gateway API type", "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: a}, spec: {rules: [{backendRefs: [{port: http}]}]}}", "app.yaml:1: HTTPRoute default/a: spec.rules", false},
		{"no kind", edit("kind: Service", ""), "app.yaml:3: kind: the document has no kind", false},
		{"misspelt kind", edit("Service", "Serivce"), `did you mean "Service"?`, false},
		{"wide kind", edit("Service", "Ｓｅｒｖｉｃｅ"), "write both in ASCII", false},
		{"wrong group", edit("v1", "apps/v1"), `there is no Service in apiVersion "apps/v1"; fix: write apiVersion: v1`, false},
		{"no name", edit("name: web", ""), "app.yaml:3: Service: metadata.name: the object has no name", false},
		{"bad name", edit("name: web", "name: a/b"), `app.yaml:6: Service: metadata.name: "a/b" is not a valid name`, false},
		{"prose", "Error: chart not found", "the document has no kind", false},
		{"size", strings.Repeat("#", maxFileSize+1), "larger than 32 MiB", false},
		{"values", "[" + strings.Repeat("a,", maxValues+1) + "]", "more than 4000000 values", false},
		{"aliases", aliasBomb(), "aliases add more than 4 MiB", false},
		{"alias of itself", "a: &a [*a]", "nest more than 200 deep", false},
		{"deep JSON", `{"a":` + strings.Repeat("[", 100_000), "nest more than 200 deep", false},

		{"misspelt field", edit("sessionAffinity", "sesionAffinity"), `app.yaml:10: Service default/web: spec.sesionAffinity: there is no such field, so it is ignored; fix: did you mean "sessionAffinity"?`, true},
		{"field twice", edit("spec:\n", "spec:\n  sessionAffinity: None\n"), "app.yaml:11: Service default/web: spec.sessionAffinity: this replaces the same field on line 10", true},
		{"old backend", "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a}, spec: {defaultBackend: {serviceName: web}}}", "write service: {name: NAME", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			changes, findings := Decode("app.yaml", []byte(test.text))
			if len(findings) != 1 || !strings.Contains(findings[0].String(), test.want) {
				t.Fatalf("got %v\nwant one with %s", findings, test.want)
			}
			if broken(findings) == test.warning || (len(changes) == 1) != test.warning {
				t.Errorf("got a finding of severity %s and %d objects", findings[0].Severity, len(changes))
			}
		})
	}
}

func TestABadDocumentHidesNoOther(t *testing.T) {
	changes, findings := Decode("app.yaml", []byte("a: [\n---\n"+webService))
	if len(findings) != 1 || len(changes) != 1 {
		t.Fatalf("got %v and %v", changes, findings)
	}
	note := objects.FieldLines(objects.AppendFieldLine(nil, finding.AnnotationField("note"), 8))
	expectEqual(t, changes[0].Origin, objects.Origin{File: "app.yaml", Line: 3, Fields: note, APIVersion: "v1"})
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		webService, aliasBomb(), `{"kind": "List", "items": [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"a": "b25l"}}]}`,
		"apiVersion: v1\nkind: Endpoints\nmetadata: &m {name: a}\nsubsets: [{<<: *m, addresses: [{ip: 10.0.0.1}], ports: [{port: 1}]}]",
		"{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, endpoints: [{addresses: ['::1']}], ports: [{}]}",
		"{apiVersion: extensions/v1beta1, kind: Ingress, metadata: {name: a}, spec: {backend: {serviceName: a, servicePort: 1}}}",
		"{apiVersion: cloud.google.com/v1, kind: BackendConfig, metadata: {name: a, creationTimestamp: 2020-01-01T00:00:00Z}, spec: {a: [1.5, .inf, ~, !!binary AA==]}}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		changes, findings := Decode("f", data)
		for _, c := range changes {
			if c.Ref.Name == "" || c.Ref.Name != c.Object.GetName() || c.Ref.Namespace != c.Object.GetNamespace() || c.Origin.Line < 1 {
				t.Errorf("%v at %v is %v", c.Ref, c.Origin, c.Object)
			}
			if _, err := json.Marshal(c.Object); err != nil {
				t.Error(err)
			}
		}
		for _, got := range findings {
			if got.File != "f" || got.Cause == "" || got.Fix == "" || got.Severity != finding.Error && got.Severity != finding.Warning {
				t.Errorf("incomplete finding: %+v", got)
			}
		}
	})
}
