package compile

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

var allClasses = Options{FromFiles: true}

func TestRulesAreOrderedAndFallBackWithinANamespace(t *testing.T) {
	result := Compile(setOf(t, serviceDoc("x/web", "", ""), serviceDoc("y/web", "", ""),
		ingressDoc("x/a", "", rulesFor("Shop.example.com", "/api/", "=/api", "/api/v1/*")+", defaultBackend: "+toWeb),
		ingressDoc("x/b", "", rulesFor("*.example.com", "/wild")),
		ingressDoc("x/c", "", rulesFor("", "/any")),
		ingressDoc("x/d", "", rulesFor("shop.example.com", "/api")),
		ingressDoc("y/e", "", rulesFor("example.org", "/own")),
	), allClasses)
	expectHosts(t, result, map[string]string{
		"shop.example.com": "a:/api/v1 a:=/api a:/api b:/wild c:/any a:/",
		"*.example.com":    "b:/wild c:/any a:/",
		"":                 "c:/any a:/",
		"example.org":      "e:/own",
	})
	expectFindings(t, result.Findings, "Ingress x/d: spec.rules[0].http.paths[0]: Ingress x/a already serves")
}

func TestTheOldestNamespaceOwnsAHost(t *testing.T) {
	for _, c := range []struct {
		older, newer, shared string
		taken                bool
	}{
		{"a.example.com", "a.example.com", "", true},
		{"*.example.com", "a.example.com", "", true},
		{"a.example.com", "*.example.com", "", true},
		{"", "", "", true},
		{"*.example.com", "a.b.example.com", "", false},
		{"*.example.com", "example.com", "", false},
		{"a.example.com", "", "", false},
		{"a.example.com", "a.example.com", "*.example.com", false},
		{"a.example.com", "a.example.com", "*", true},
		{"", "", "*", false},
	} {
		opts := Options{FromFiles: true, SharedHosts: strings.Fields(c.shared)}
		result := Compile(setOf(t, serviceDoc("z/web", "", ""), serviceDoc("y/web", "", ""),
			ingressDoc("y/newer", "", rulesFor(c.newer, "/new")), ingressDoc("z/first", "", rulesFor(c.older, "/old"))), opts)
		served := map[string]bool{}
		for _, host := range result.Snapshot.Site.Hosts {
			for _, rule := range host.Rules {
				served[rule.Owner.Name] = true
			}
		}
		reported := len(result.Findings) == 1 && result.Findings[0].Code == dialect.CodeHostTaken && result.Findings[0].Object.Name == "newer"
		if !served["first"] || served["newer"] == c.taken || reported != c.taken {
			t.Errorf("%+v: served %v with %v", c, served, result.Findings)
		}
	}
}

func TestADefaultBackendTakesNothingFromAnotherNamespace(t *testing.T) {
	documents := []string{
		serviceDoc("x/web", "", ""), serviceDoc("y/web", "", ""),
		ingressDoc("y/b", `limpet.dev/pod-path: "/api/{pod}"`, "defaultBackend: "+toWeb),
	}
	result := Compile(setOf(t, append(documents, ingressDoc("x/a", "", rulesFor("", "/api")))...), allClasses)
	expectHosts(t, result, map[string]string{"": "a:/api"})
	expectFindings(t, result.Findings, "namespace x already gets the requests that match no host")

	result = Compile(setOf(t, append(documents, ingressDoc("x/a", "", rulesFor("example.com", "/a")), ingressDoc("x/c", "", "rules: [{host: www.example.com}]"))...), allClasses)
	expectHosts(t, result, map[string]string{"": "b:^/api/ b:/", "example.com": "a:/a", "www.example.com": ""})
}

func TestClasses(t *testing.T) {
	const isDefault = "apiVersion: networking.k8s.io/v1\nkind: IngressClass\nmetadata: {name: limpet, annotations: {ingressclass.kubernetes.io/is-default-class: \"true\"}}"
	documents := []string{
		serviceDoc("x/web", "", ""),
		ingressDoc("x/annotated", "kubernetes.io/ingress.class: limpet", ""),
		ingressDoc("x/bare", "", ""),
		ingressDoc("x/classed", "", "ingressClassName: limpet"),
		ingressDoc("x/other", "", "ingressClassName: nginx"),
	}
	for _, c := range []struct {
		opts        Options
		extra, want string
	}{
		{Options{}, "", "annotated classed"},
		{Options{}, isDefault, "annotated bare classed"},
		{Options{IngressClasses: []string{"nginx"}}, isDefault, "other"},
		{allClasses, "", "annotated bare classed other"},
		{Options{FromFiles: true, IngressClasses: []string{"nginx"}}, "", "other"},
	} {
		var names []string
		for _, in := range Compile(setOf(t, append(documents, c.extra)...), c.opts).Ingresses {
			names = append(names, in.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.opts, got, c.want)
		}
	}
}

func TestBackends(t *testing.T) {
	for _, c := range []struct {
		backend  string
		external bool
		port     string
		protocol snapshot.BackendProtocol
		finding  string
	}{
		{backend: "service: {name: web, port: {number: 80}}", port: "http"},
		{backend: "service: {name: web, port: {name: grpc}}", port: "grpc", protocol: snapshot.H2C},
		{backend: "service: {name: portless, port: {number: 8080}}", port: ":8080"},
		{backend: "service: {name: outside, port: {number: 443}}", external: true, port: ":443"},
		{backend: "resource: {apiGroup: core, kind: Pod, name: web-0}"},
		{backend: "service: {name: outside, port: {number: 443}}", finding: "--allow-external-name"},
		{backend: "service: {name: wbe, port: {number: 80}}", finding: `or use "web"`},
		{backend: "service: {name: elsewhere, port: {number: 80}}", finding: "no Service"},
		{backend: "service: {name: web, port: {number: 82}}", finding: "has no TCP port 82; it has 80/tcp (http)"},
		{backend: "resource: {apiGroup: example.com, kind: Pod, name: web-0}", finding: "neither a Service nor a Pod"},
	} {
		result := Compile(setOf(t, serviceDoc("x/web", "", ""), serviceDoc("y/elsewhere", "", ""), serviceDoc("x/portless", "", "clusterIP: None"),
			serviceDoc("x/outside", "", "type: ExternalName, externalName: example.net"),
			ingressDoc("x/a", "", "defaultBackend: {"+c.backend+"}")), Options{FromFiles: true, ExternalNames: c.external})
		got := result.Snapshot.Site.Hosts[0].Rules[0].Backends[0]
		if got.Port != c.port || got.Protocol != c.protocol || (got.Status == http.StatusServiceUnavailable) != (c.finding != "") {
			t.Errorf("%s: %+v", c.backend, got)
		}
		expectFindings(t, result.Findings, strings.FieldsFunc(c.finding, func(rune) bool { return false })...)
	}
}

func TestOnlyTheFirstMissingServicesGetAHint(t *testing.T) {
	documents := []string{serviceDoc("x/web", "", ""), serviceDoc("y/web", "", "")}
	missing := func(id, service string) {
		documents = append(documents, ingressDoc(id, "", strings.Replace(rulesFor(strings.Replace(id, "/", ".", 1), "/"), "web", service, 1)))
	}
	for i := range ir.MaxHints + 5 {
		missing(fmt.Sprint("x/a", i), fmt.Sprint("web", i))
	}
	missing("y/z", "wbe")
	hints := map[string]int{}
	for _, f := range Compile(setOf(t, documents...), allClasses).Findings {
		hints[f.Object.Namespace] += strings.Count(f.Fix, `use "web"`)
	}
	if hints["x"] != ir.MaxHints || hints["y"] != 1 {
		t.Errorf("hints by namespace: %v", hints)
	}
}

func TestPerPodRoutes(t *testing.T) {
	compile := func(annotations, spec string) *Result {
		return Compile(setOf(t, serviceDoc("x/web", "", ""), ingressDoc("x/a", annotations, spec)), allClasses)
	}
	result := compile(`limpet.dev/pod-path: "/pods/{pod}"`, rulesFor("example.com", "/", "/static"))
	expectHosts(t, result, map[string]string{"example.com": "a:/static a:^/pods/ a:/"})
	if rules := result.Snapshot.Site.Hosts[0].Rules; rules[1].Backends[0].Pod == nil || rules[2].Backends[0].Pod != nil {
		t.Error("want the pod's path alone to select a pod")
	}
	expectFindings(t, compile(`limpet.dev/pod-path: "/pods/{pod}"`, rulesFor("example.com", "/api")).Findings, "add a Prefix path /pods")

	// A pattern that cannot work must not leave its hosts to any pod.
	for pattern, want := range map[string]string{
		"{pods}.example.com":         "exactly one {pod}",
		"www.{pod}.example.com":      "first label",
		"{pod}{ordinal}.example.com": "exactly one {pod}",
		"{pod}.example.org":          `add a rule with host: "*.example.org"`,
	} {
		result := compile(`limpet.dev/pod-host: "`+pattern+`"`, rulesFor("*.example.com", "/"))
		if expectFindings(t, result.Findings, want); result.Snapshot.Site.Hosts[0].Rules[0].Status != http.StatusServiceUnavailable {
			t.Errorf("%s: the route is open", pattern)
		}
	}
}

func TestPassthrough(t *testing.T) {
	result := Compile(setOf(t, serviceDoc("x/web", "limpet.dev/proxy-protocol: v2", ""),
		ingressDoc("x/a", `limpet.dev/tls-passthrough: "true", limpet.dev/pod-host: "{pod}.db.example.com"`, rulesFor("*.db.example.com", "/")),
		ingressDoc("x/b", `limpet.dev/tls-passthrough: "true"`, rulesFor("", "/")),
		ingressDoc("x/c", `limpet.dev/proxy-protocol: v1`, rulesFor("example.org", "/")),
	), allClasses)
	expectFindings(t, result.Findings, "the rule has no host", "only TLS passthrough sends a PROXY header")
	p := result.Snapshot.Passthroughs
	if len(p) != 1 || p[0].Host != "*.db.example.com" || p[0].Target.Pod == nil || p[0].ProxyProtocol != 2 || p[0].Closed != "" {
		t.Errorf("got %+v", p)
	}
	if plain := result.Snapshot.Site.Hosts[0].Rules[0]; plain.Filters.Redirect == nil || len(plain.Backends) > 0 {
		t.Errorf("plain HTTP reaches the pod: %+v", plain)
	}
}

func TestSecretsComeFromTheIngresssNamespace(t *testing.T) {
	result := Compile(setOf(t, serviceDoc("x/web", "", ""),
		"apiVersion: v1\nkind: Secret\nmetadata: {namespace: y, name: foreign}",
		"apiVersion: v1\nkind: Secret\nmetadata: {namespace: x, name: junk}\nstringData: {tls.crt: junk, tls.key: junk}",
		ingressDoc("x/a", "", rulesFor("example.com", "/")+", tls: [{secretName: foreign}, {secretName: junk}]"),
	), allClasses)
	expectFindings(t, result.Findings, `no Secret "foreign" in namespace x`, "no usable tls.crt")
	if got := result.Secrets; len(got) != 2 || got[0].Namespace != "x" || got[1].Namespace != "x" || len(result.Snapshot.Site.Certificates) > 0 {
		t.Errorf("got %v", got)
	}
}
