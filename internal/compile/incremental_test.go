package compile

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/source/files"
)

// A generator writes random objects over so few names that they often meet.
type generator struct {
	*rand.Rand
	// wide is the chance in 100 of a choice that tends to put an object in the base.
	wide    int
	secrets []string // the data of some
}

func (g generator) oneOf(words ...string) string { return words[g.IntN(len(words))] }

// sometimes returns the text with that chance in 100.
func (g generator) sometimes(chance int, text string) string {
	if g.IntN(100) < chance {
		return text
	}
	return ""
}

func (g generator) namespace() string { return g.oneOf("x", "x", "y") }
func (g generator) service() string   { return "web" + g.oneOf("a", "b", "c", "d", "e", "f", "g", "h") }
func (g generator) secret() string    { return g.oneOf("sa", "sb", "sc") }
func (g generator) path() string      { return g.oneOf("/", "/", "/a", "/a/b", "/oauth2") }

func (g generator) host() string {
	if g.IntN(100) < g.wide {
		return g.oneOf("", "*.one.test", "*.two.test", "*.test")
	}
	return g.oneOf("a.", "b.", "c.", "d.", "e.", "f.", "a.b.", "") + g.oneOf("one.test", "two.test")
}

func (g generator) some(choices ...string) string {
	byKey := map[string]string{}
	for range g.IntN(3) {
		if choice := g.oneOf(choices...); choice != "" {
			key, _, _ := strings.Cut(choice, ":")
			byKey[key] = choice
		}
	}
	return strings.Join(slices.Sorted(maps.Values(byKey)), ", ")
}

func (g generator) cookie() string {
	return `limpet.dev/affinity: cookie, limpet.dev/cookie: "c` + g.oneOf("", "; Domain=one.test", "; Domain=two.test") + `"`
}

func (g generator) serviceDoc() string {
	annotations := g.some(g.cookie(), "limpet.dev/hold: 30m", "limpet.dev/hold-idle: soon", "limpet.dev/placement: least-sessions",
		`limpet.dev/affinity: "learn-json:id"`, `cloud.google.com/backend-config: '{"default": "config"}'`,
		`traefik.ingress.kubernetes.io/service.sticky.cookie: "true"`, nginx.Prefix+"affinity: cookie",
		g.sometimes(5*g.wide, `limpet.dev/listen: "`+g.oneOf("2000:80", "2001:80", "2000:82/udp")+`"`))
	spec := "selector: {app: web}, ports: [{name: http, port: 80}, {name: voice, port: 82, protocol: UDP}]"
	switch n := g.IntN(100); {
	case n < 10:
		spec = "type: ExternalName, externalName: " + g.oneOf("a.example", "b.example")
	case n < 15:
		spec = "ports: [{port: 81}]"
	case n < 15+g.wide:
		spec = "selector: {app.kubernetes.io/name: limpet, app.kubernetes.io/component: hold}"
	}
	return serviceDoc(g.namespace()+"/"+g.service(), annotations, spec)
}

func (g generator) ingressDoc() string {
	backend := func() string {
		return cmp.Or(g.sometimes(5, "{resource: {kind: Pod, name: "+g.oneOf("p", "q")+"}}"), "{service: {name: "+g.service()+", port: {number: 80}}}")
	}
	rule := func() string {
		return fmt.Sprintf("{host: %q, http: {paths: [{path: %s, pathType: %s, backend: %s}]}}",
			cmp.Or(g.sometimes(3, "no_host"), g.host()), g.path(), g.oneOf("Prefix", "Prefix", "Exact"), backend())
	}
	const n = nginx.Prefix
	annotations := g.some(g.cookie(), g.cookie(), `limpet.dev/affinity: "json:id"`, "limpet.dev/afinity: cookie", "limpet.dev/on-missing-key: reject",
		n+"affinity: cookie", n+`canary: "true", `+n+`canary-weight: "10"`, n+`use-regex: "true"`, n+"whitelist-source-range: 10.0.0.0/8",
		n+`server-alias: "`+g.host()+`"`, n+`auth-url: "http://`+g.service()+"."+g.namespace()+`.svc/"`, n+`auth-url: "https://$host/oauth2/auth"`,
		n+"auth-type: basic, "+n+"auth-secret: "+g.secret(), n+"auth-tls-secret: "+g.secret(), n+"app-root: /a",
		n+"backend-protocol: HTTPS, "+n+"proxy-ssl-secret: "+g.secret(), n+`server-snippet: "return 403;"`, n+`enable-modsecurity: "true"`,
		"haproxy.org/cookie-persistence: h", g.sometimes(5*g.wide, `limpet.dev/tls-passthrough: "true"`))
	spec := "ingressClassName: " + cmp.Or(g.sometimes(10, "other"), "limpet") + ", rules: [" + rule() + g.sometimes(15, ", "+rule()) + "]" +
		g.sometimes(g.wide, ", defaultBackend: "+backend()) +
		g.sometimes(30, fmt.Sprintf(", tls: [{%s%s}]", g.sometimes(40, fmt.Sprintf("hosts: [%q], ", g.host())), g.sometimes(90, "secretName: "+g.secret())))
	return ingressDoc(g.namespace()+"/"+g.oneOf("a", "b", "c", "d", "e", "f"), annotations, spec)
}

func (g generator) routeDoc() string {
	kind := cmp.Or(g.sometimes(2*g.wide, g.oneOf("TCPRoute", "TLSRoute")), g.oneOf("HTTPRoute", "HTTPRoute", "HTTPRoute", "GRPCRoute"))
	backend := func() string {
		return "{name: " + g.service() + g.sometimes(10, ", namespace: y") + g.sometimes(95, ", port: 80") + "}"
	}
	spec, rule := "parentRefs: ["+g.oneOf("{namespace: x, name: edge}", "{namespace: x, name: edge}", "{namespace: y, kind: ListenerSet, name: more}")+"]", "backendRefs: ["+backend()+"]"
	if host := g.host(); host != "" && kind != "TCPRoute" {
		spec += fmt.Sprintf(", hostnames: [%q]", host)
	}
	if kind == "HTTPRoute" {
		rule += ", matches: [{path: {value: " + g.path() + "}}]" + g.sometimes(30, ", sessionPersistence: {sessionName: c}") +
			g.sometimes(10, ", filters: [{type: RequestMirror, requestMirror: {backendRef: "+backend()+"}}]") + g.sometimes(5, ", unknown: 1")
	}
	return customDoc(kind, g.namespace()+"/"+g.oneOf("a", "c", "e"), spec+", rules: [{"+rule+"}]")
}

func (g generator) gatewayDoc() string {
	const all = "allowedRoutes: {namespaces: {from: All}}"
	return customDoc("Gateway", "x/edge", "gatewayClassName: limpet, allowedListeners: {namespaces: {from: All}}, listeners: [{name: http, port: 80, protocol: HTTP, "+all+"}"+
		g.sometimes(50, fmt.Sprintf(", {name: https, port: 443, protocol: HTTPS, hostname: %q, tls: {certificateRefs: [{name: sa}]}, %s}", g.oneOf("a.one.test", "b.two.test", "*.two.test"), all))+
		g.sometimes(40, ", {name: more, port: 8000, protocol: HTTP, "+all+"}")+
		g.sometimes(40, ", {name: tcp, port: 2000, protocol: TCP, "+all+"}")+
		g.sometimes(40, `, {name: tls, port: 443, protocol: TLS, hostname: "*.one.test", tls: {mode: Passthrough}, `+all+"}")+"]")
}

func (g generator) sharedDoc() string {
	return g.oneOf(g.gatewayDoc(),
		customDoc("ListenerSet", "y/more", fmt.Sprintf("parentRef: {namespace: x, name: edge}, listeners: [{name: own, port: 80, protocol: HTTP, hostname: %q}]", g.oneOf("c.one.test", "*.two.test"))),
		customDoc("ReferenceGrant", "y/grant", `from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: x}], to: [{group: "", kind: Service}]`))
}

func (g generator) policyDoc() string {
	id, target := g.namespace()+"/"+g.oneOf("a", "b"), `targetRefs: [{group: "", kind: Service, name: `+g.service()+"}]"
	return g.oneOf(
		customDoc("BackendTLSPolicy", id, target+`, validation: {hostname: a.test, caCertificateRefs: [{group: "", kind: Secret, name: `+g.secret()+"}]}"),
		strings.Replace(customDoc("XBackendTrafficPolicy", id, target+", sessionPersistence: {sessionName: c}"), "k8s.io/v1", "x-k8s.io/v1alpha1", 1),
		"apiVersion: cloud.google.com/v1\nkind: BackendConfig\n"+metaOf(g.namespace()+"/config", "")+
			"\nspec: {"+g.oneOf("sessionAffinity: {affinityType: GENERATED_COOKIE}", "timeoutSec: 5, cdn: {enabled: true}", "iap: {enabled: true}")+"}")
}

func (g generator) document() string {
	switch n := g.IntN(100); {
	case n < 35:
		return g.ingressDoc()
	case n < 55:
		return g.routeDoc()
	case n < 80:
		return g.serviceDoc()
	case n < 88:
		return g.policyDoc()
	case n < 97:
		return "apiVersion: v1\nkind: Secret\n" + metaOf(g.namespace()+"/"+g.secret(), "") + "\n" + g.oneOf(g.secrets...)
	}
	return g.sharedDoc()
}

func changeOf(t testing.TB, document string) objects.Change {
	t.Helper()
	changes, findings := files.Decode("test.yaml", []byte(document))
	if len(changes) != 1 {
		t.Fatalf("%s\n%v", document, findings)
	}
	return changes[0]
}

// differences names the parts in which two results differ. Claims on different names have no order.
func differences(got, want Result) (parts []string) {
	for _, r := range []*Result{&got, &want} {
		for _, record := range []*ownership.Record{&r.Claims.Granted, &r.Claims.Refused} {
			*record = slices.SortedStableFunc(slices.Values(*record), func(a, b ownership.Claim) int { return cmp.Compare(a.Name, b.Name) })
		}
		r.links = nil
	}
	if reflect.DeepEqual(got, want) {
		return nil
	}
	parts = []string{"the results differ"}
	for _, pair := range [][2]any{{got, want}, {*got.Snapshot, *want.Snapshot}} {
		g, w := reflect.ValueOf(pair[0]), reflect.ValueOf(pair[1])
		for field := range g.Type().Fields() {
			if i := field.Index[0]; field.IsExported() && !reflect.DeepEqual(g.Field(i).Interface(), w.Field(i).Interface()) {
				parts = append(parts, fmt.Sprintf("%s:\n got %.3000s\nwant %.3000s", field.Name, fmt.Sprint(g.Field(i)), fmt.Sprint(w.Field(i))))
			}
		}
	}
	return parts
}

func TestAnUpdateEqualsACompileOfEverything(t *testing.T) {
	_, pair, _ := strings.Cut(tlsSecretDoc(t, "x/tls"), "stringData: {")
	crt, _, _ := strings.Cut(strings.TrimPrefix(pair, "tls.crt: "), ", tls.key")
	secrets := []string{"stringData: {" + pair, "stringData: {ca.crt: " + crt + ", " + pair, `stringData: {auth: "u:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="}`}
	const steps = 80
	seeds, inPart := uint64(*incrementalSeeds), 0
	for seed := range seeds {
		g := generator{rand.New(rand.NewPCG(seed, 18)), []int{0, 2, 6, 15}[seed%4], secrets}
		opts := Options{FromFiles: seed%5 == 0, IngressClasses: []string{"limpet"}, ExternalNames: true, StreamPorts: []native.PortRange{{First: 2000, Last: 2001}}}
		opts.Gateway.Ports = func(port uint16) bool { return port == 8000 }
		opts.SharedHosts = strings.Fields(g.sometimes(20, g.oneOf("a.one.test", "*.two.test", "*")))
		if seed%3 == 0 {
			opts.DefaultCertificate = objects.Secret.Ref("x", "sc")
		}
		set := setOf(t, g.gatewayDoc(), "apiVersion: gateway.networking.k8s.io/v1\nkind: GatewayClass\nmetadata: {name: limpet}\nspec: {controllerName: limpet.dev/gateway}")
		c := NewIncremental(opts)
		opts.Certificates = c.opts.Certificates
		for step := range steps {
			var changed []finding.Ref
			var story string
			for range 1 + g.IntN(5)/3 {
				document := g.document()
				change := changeOf(t, document)
				if g.IntN(100) < 25 && change.Ref.Kind != string(objects.Gateway) {
					change.Object, document = nil, "delete "+change.Ref.String()
				}
				set.Apply(change)
				changed, story = append(changed, change.Ref), story+document+"\n"
			}
			got := c.Update(set, opts.Held, changed)
			want := Compile(set, opts)
			if parts := differences(*got.Result, *sortBySubject(want)); parts != nil {
				t.Fatalf("seed %d, step %d, after\n%swhich touched %v:\n%s", seed, step, story, got.Touched, strings.Join(parts, "\n"))
			}
			if opts.Held = got.Claims.Granted; got.Touched != nil {
				inPart++
			}
		}
	}
	t.Logf("%d of %d updates compiled only a part", inPart, seeds*steps)
	if inPart < int(seeds)*steps/3 {
		t.Error("too few of the updates compiled only a part")
	}
}

var incrementalSeeds = flag.Int("seeds", 24, "how many histories TestAnUpdateEqualsACompileOfEverything tries")

// tenants returns a set with a Service, a Secret, an Ingress and a route for each, beside what clusters commonly have in the base.
func tenants(t testing.TB, n int) *objects.Set {
	s := shape{
		once: []string{
			tlsSecretDoc(t, "x/tls"), serviceDoc("x/web", "", ""), ingressDoc("x/rest", "", "defaultBackend: "+toWeb),
			customDoc("Gateway", "x/edge", `listeners: [{name: http, port: 80, protocol: HTTP, hostname: "*.test"},
  {name: https, port: 443, protocol: HTTPS, hostname: "*.test", tls: {certificateRefs: [{name: tls}]}, allowedRoutes: {namespaces: {from: All}}}]`),
		},
		tenant: []string{
			serviceDoc("n#/web", "", ""), ingressDoc("n#/in", "", rulesFor("n#.example", "/")+", tls: [{secretName: tls}]"),
			customDoc("HTTPRoute", "n#/r", "parentRefs: [{namespace: x, name: edge, sectionName: https}], hostnames: [n#.test], rules: [{backendRefs: [{name: web, port: 80}]}]"),
		},
	}
	return setOf(t, s.documents(n)...)
}

func edits(t testing.TB, i int) []objects.Change {
	return []objects.Change{
		changeOf(t, serviceDoc("n1/web", fmt.Sprintf(`limpet.dev/affinity: "header:H%d"`, i), "")),
		changeOf(t, ingressDoc("n1/in", "", rulesFor(fmt.Sprintf("new%d.example", i), "/")+", tls: [{secretName: tls}]")),
		changeOf(t, customDoc("HTTPRoute", "n1/r", fmt.Sprintf("parentRefs: [{namespace: x, name: edge, sectionName: https}], hostnames: [new%d.test], rules: [{backendRefs: [{name: web, port: 80}]}]", i))),
		changeOf(t, tlsSecretDoc(t, "n1/tls")),
	}
}

func TestAnUpdateTouchesOneTenant(t *testing.T) {
	set, c := tenants(t, 200), NewIncremental(allClasses)
	held := c.All(set, nil).Claims.Granted
	for _, change := range edits(t, 0) {
		set.Apply(change)
		u := c.Update(set, held, []finding.Ref{change.Ref})
		if held = u.Claims.Granted; !slices.Contains(u.Touched, objects.Service.Ref("n1", "web")) || len(u.Touched) > 6 {
			t.Errorf("a change to %s touched %v", change.Ref, u.Touched)
		}
	}
}

// BenchmarkUpdate should grow far more slowly than the tenants do.
func BenchmarkUpdate(b *testing.B) {
	turns := [][]objects.Change{edits(b, 0), edits(b, 1)}
	for _, n := range []int{500, 5000} {
		set, c := tenants(b, n), NewIncremental(allClasses)
		held := c.All(set, nil).Claims.Granted
		for kind, first := range turns[0] {
			b.Run(fmt.Sprintf("%s=%d", first.Ref.Kind, n), func(b *testing.B) {
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					set.Apply(turns[i%2][kind])
					held = c.Update(set, held, []finding.Ref{first.Ref}).Claims.Granted
				}
			})
		}
	}
}
