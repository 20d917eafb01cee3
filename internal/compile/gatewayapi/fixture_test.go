package gatewayapi_test

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/source/files"
)

// object writes a manifest. Its name is namespace/name, or a name in the namespace app.
func object(apiVersion, kind, name, body string) string {
	namespace, name, ok := strings.Cut(name, "/")
	if !ok {
		namespace, name = "app", namespace
	}
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {namespace: %s, name: %s, creationTimestamp: AGE}\n%s\n", apiVersion, kind, namespace, name, body)
}

func api(kind, name, spec string) string {
	return object("gateway.networking.k8s.io/v1", kind, name, "spec: {"+spec+"}")
}

const (
	plain  = "{name: http, port: 80, protocol: HTTP}"
	forAll = "allowedRoutes: {namespaces: {from: All}}"
	toWeb  = "backendRefs: [{name: web, port: 80}]"
)

func gateway(name string, listeners ...string) string {
	return api("Gateway", name, "gatewayClassName: limpet, listeners: ["+strings.Join(listeners, ", ")+"]")
}

// route attaches to the Gateway edge in its own namespace.
func route(name string, rules ...string) string {
	return api("HTTPRoute", name, "parentRefs: [{name: edge}], rules: ["+strings.Join(rules, ", ")+"]")
}

// tenant sends a path of some hosts to its namespace's Service web, through infra/edge.
func tenant(name, hosts, path string) string {
	return api("HTTPRoute", name, fmt.Sprintf("parentRefs: [{namespace: infra, name: edge}], hostnames: [%s], rules: [{matches: [{path: {value: %s}}], %s}]", hosts, path, toWeb))
}

func ingress(name, host, path string) string {
	return object("networking.k8s.io/v1", "Ingress", name, fmt.Sprintf(
		"spec: {rules: [{host: %q, http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}", host, path))
}

func service(name string) string {
	return object("v1", "Service", name, "spec: {ports: [{name: http, port: 80}, {name: other, port: 81}]}")
}

func secret(t testing.TB, name string) string {
	crt, key, err := cert.GenerateSelfSignedCertKey("example.com", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	encode := base64.StdEncoding.EncodeToString
	return object("v1", "Secret", name, fmt.Sprintf("data: {tls.crt: %s, tls.key: %s}", encode(crt), encode(key)))
}

// load makes each object older than the next, and adds a Service web to each namespace.
func load(t testing.TB, manifests ...string) *objects.Set {
	t.Helper()
	var set objects.Set
	for i, text := range append(manifests, service("web"), service("infra/web"), service("a/web"), service("b/web")) {
		changes, findings := files.Decode("test.yaml", []byte(strings.Replace(text, "AGE", fmt.Sprintf(`"%d-01-01T00:00:00Z"`, 2000+i), 1)))
		if len(findings) > 0 {
			t.Fatalf("%v in\n%s", findings, text)
		}
		set.Apply(changes[0])
	}
	return &set
}

func build(t testing.TB, manifests ...string) *compile.Result {
	t.Helper()
	return buildWith(t, gatewayapi.Options{}, manifests...)
}

func buildWith(t testing.TB, options gatewayapi.Options, manifests ...string) *compile.Result {
	t.Helper()
	return compile.Compile(load(t, manifests...), compile.Options{FromFiles: true, Gateway: options})
}

// hosts describes a site: each host with its rules, in order, as owner and path.
func hosts(site snapshot.Site) (lines []string) {
	for _, h := range site.Hosts {
		line := cmp.Or(h.Name, "any") + ":"
		for _, r := range h.Rules {
			line += " " + r.Owner.Name + r.Match.Path
			if r.Match.Only == snapshot.HTTPS {
				line += "(tls)"
			}
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines
}

func rules(r *compile.Result) []*snapshot.Rule { return r.Snapshot.Site.Hosts[0].Rules }

// faults lists the conditions that are not in their happy state.
func faults(r *compile.Result) (lines []string) {
	for _, s := range r.Gateway {
		add := func(part string, conditions []metav1.Condition) {
			for _, c := range conditions {
				happy := c.Reason == c.Type && c.Status == metav1.ConditionTrue || c.Reason == "NoConflicts"
				if !happy {
					lines = append(lines, fmt.Sprintf("%s%s %s=%s %s", s.Object.GetName(), part, c.Type, c.Status, c.Reason))
				}
			}
		}
		switch {
		case s.Class != nil:
			add("", s.Class.Conditions)
		case s.Gateway != nil:
			add("", s.Gateway.Conditions)
			for _, l := range s.Gateway.Listeners {
				add("."+string(l.Name), l.Conditions)
			}
		case s.Set != nil:
			add("", s.Set.Conditions)
			for _, l := range s.Set.Listeners {
				add("."+string(l.Name), l.Conditions)
			}
		case s.Route != nil:
			for _, p := range s.Route.Parents {
				add("", p.Conditions)
			}
		default:
			for _, a := range s.Policy.Ancestors {
				add("", a.Conditions)
			}
		}
	}
	return lines
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// mustFind checks that some finding with a fix has this text.
func mustFind(t *testing.T, r *compile.Result, text string) {
	t.Helper()
	for _, f := range r.Findings {
		if strings.Contains(f.String(), text) && f.Fix != "" {
			return
		}
	}
	t.Errorf("no finding has %q: %v", text, r.Findings)
}
