package compile

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/nginx"
)

// A shape is a cluster that repeats one tenant, whose number stands in for #.
type shape struct {
	name         string
	once, tenant []string
}

func shapes(t testing.TB) []shape {
	api := func(kind, id, spec string) string {
		return fmt.Sprintf("apiVersion: gateway.networking.k8s.io/v1\nkind: %s\n%s\nspec: {%s}", kind, metaOf(id, ""), spec)
	}
	route := func(id, host, path, namespace string) string {
		return api("HTTPRoute", id, fmt.Sprintf(`parentRefs: [{namespace: x, name: edge}], hostnames: [%s],
  rules: [{matches: [{path: {value: %s}}], backendRefs: [{namespace: %s, name: web, port: 80}]}]`, host, path, namespace))
	}
	edge := api("Gateway", "x/edge", "listeners: [{name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}]")
	web, numbered, own := serviceDoc("x/web", "", ""), serviceDoc("x/web-#", "", ""), serviceDoc("n#/web", "", "")
	toNumbered := func(annotations, spec string) string {
		return ingressDoc("x/in-#", annotations, strings.ReplaceAll(spec, "name: web", "name: web-#"))
	}
	hostless := ingressDoc("x/any-#", "", rulesFor("", "/p#"))
	return []shape{
		{"hosts", []string{tlsSecretDoc(t, "x/tls")}, []string{numbered, toNumbered("", rulesFor("h#.test", "/")+", tls: [{secretName: tls}]")}},
		{"hosts-and-hostless", []string{web}, []string{hostless, ingressDoc("x/in-#", "", rulesFor("h#.test", "/")), own, ingressDoc("n#/in", "", rulesFor("n#.test", "/a"))}},
		{"missing-services", nil, []string{serviceDoc("x/other-#", "", ""), toNumbered("", rulesFor("h#.test", "/"))}},
		{"auth-on-one-host", []string{web, ingressDoc("x/auth", "", rulesFor("h.test", "/oauth2"))},
			[]string{numbered, toNumbered(nginx.Prefix+`auth-url: "https://$host/oauth2/auth"`, rulesFor("h.test", "/p#"))}},
		{"routes-on-one-listener", []string{edge}, []string{own, route("n#/r", "", "/p#", "n#"), route("n#/s", "h#.test", "/", "n#")}},
		{"grants", []string{edge, web}, []string{route("n#/r", "h#.test", "/", "x"),
			api("ReferenceGrant", "x/g#", `from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: n#}], to: [{group: "", kind: Service}]`)}},
	}
}

func (s shape) documents(tenants int) []string {
	all := append([]string{}, s.once...)
	for i := range tenants {
		all = append(all, strings.ReplaceAll(strings.Join(s.tenant, "\n---\n"), "#", fmt.Sprint(i)))
	}
	return all
}

// BenchmarkCompile has the shapes in which one tenant's work could depend on all
// the others. Its time per tenant should not grow with their number.
func BenchmarkCompile(b *testing.B) {
	for _, s := range shapes(b) {
		for _, tenants := range []int{500, 5000} {
			b.Run(fmt.Sprintf("%s=%d", s.name, tenants), func(b *testing.B) {
				set := setOf(b, s.documents(tenants)...)
				for b.Loop() {
					if r := Compile(set, allClasses); len(r.Findings) > 0 != (s.name == "missing-services") {
						b.Fatal(r.Findings[:min(len(r.Findings), 1)])
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tenants), "ns/tenant")
			})
		}
	}
}
