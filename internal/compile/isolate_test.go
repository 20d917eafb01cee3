package compile

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

// buggy is Compile with a bug: it panics on any object that has the word in it.
func buggy(word string) func(*objects.Set) *Result {
	return func(set *objects.Set) *Result {
		for _, c := range set.Changes() {
			if strings.Contains(fmt.Sprint(c.Object), word) {
				panic(c.Ref)
			}
		}
		return Compile(set, Options{FromFiles: true})
	}
}

// servedBy says who answers a request: a pool, or a status and the owner of the rule.
func servedBy(s *snapshot.Snapshot, host, path string) string {
	i := slices.IndexFunc(s.Site.Hosts, func(h snapshot.Host) bool { return h.Name == host })
	if i < 0 {
		return "404"
	}
	for _, r := range s.Site.Hosts[i].Rules {
		m := r.Match
		switch {
		case m.Regex != nil && !m.Regex.MatchString(path), m.Regex == nil && !strings.HasPrefix(path, m.Path):
		case r.Status != 0:
			return fmt.Sprint(r.Status, " ", r.Owner.Name)
		case len(r.Backends) > 0 && r.Backends[0].Status != 0:
			return fmt.Sprint(r.Backends[0].Status, " ", r.Owner.Name)
		case len(r.Backends) > 0:
			return r.Backends[0].Pool
		}
	}
	return "404"
}

func blamed(findings []finding.Finding) (refs []string) {
	for _, f := range findings {
		if f.Code == panics.Code {
			refs = append(refs, f.Object.String())
		}
	}
	return refs
}

func customDoc(kind, id, spec string) string {
	return fmt.Sprintf("apiVersion: gateway.networking.k8s.io/v1\nkind: %s\n%s\nspec: {%s}", kind, metaOf(id, ""), spec)
}

func TestAPanicCostsOneObjectAndOpensNothing(t *testing.T) {
	const guard = nginx.Prefix + "whitelist-source-range: 10.0.0.0/8"
	gateway := func(more string) string {
		return customDoc("Gateway", "a/gate", "gatewayClassName: limpet, listeners: [{name: http, port: 80, protocol: HTTP"+more+"}]")
	}
	route := func(id, path, more string) string {
		return customDoc("HTTPRoute", id, `parentRefs: [{name: gate}], hostnames: [shop.test],
  rules: [{matches: [{path: {value: `+path+`}}], backendRefs: [{name: web, port: 80}]`+more+`}]`)
	}
	open := ingressDoc("a/basic", "", rulesFor("shop.test", "/"))
	for name, test := range map[string]struct {
		documents           []string
		culprit, root, path string
	}{
		"annotation": {[]string{open, ingressDoc("a/admin", guard+", x: BUG", rulesFor("shop.test", "/admin"))}, "Ingress a/admin", "a/web", "503 admin"},
		"alone":      {[]string{ingressDoc("a/admin", "x: BUG", rulesFor("shop.test", "/admin"))}, "Ingress a/admin", "404", "503 admin"},
		"regex": {
			[]string{open, ingressDoc("a/admin", guard+", x: BUG, "+nginx.Prefix+`use-regex: "true"`, rulesFor("shop.test", "/a.min"))},
			"Ingress a/admin", "a/web", "503 admin",
		},
		"guard of the whole host": {
			[]string{open, ingressDoc("a/admin", "x: BUG, "+nginx.Prefix+"auth-tls-secret: a/ca", rulesFor("shop.test", "/admin"))},
			"Ingress a/admin", "503 basic", "503 admin",
		},
		"certificate": {
			[]string{open, ingressDoc("a/admin", guard, "tls: [{secretName: BUG}], "+rulesFor("shop.test", "/admin"))},
			"Ingress a/admin", "a/web", "503 admin",
		},
		"path":    {[]string{open, ingressDoc("a/admin", guard, rulesFor("shop.test", "/admin", "/BUG"))}, "Ingress a/admin", "503 admin", "503 admin"},
		"Service": {[]string{open, serviceDoc("a/web", "x: BUG", "")}, "Service a/web", "503 basic", "503 basic"},
		"route":   {[]string{gateway(""), route("a/basic", "/", ""), route("a/admin", "/admin", ", name: BUG")}, "HTTPRoute a/admin", "a/web", "503 admin"},
		"match":   {[]string{gateway(""), route("a/basic", "/", ""), route("a/admin", "/admin/BUG", "")}, "HTTPRoute a/admin", "503 admin", "503 admin"},
		"Gateway": {[]string{gateway(", tls: {options: {x: BUG}}"), route("a/basic", "/", "")}, "Gateway a/gate", "503 basic", "503 basic"},
		"policy": {
			[]string{gateway(""), route("a/basic", "/", ""), customDoc("BackendTLSPolicy", "a/policy", `targetRefs: [{group: "", kind: Service, name: web}], validation: {hostname: BUG}`)},
			"BackendTLSPolicy a/policy", "503 basic", "503 basic",
		},
	} {
		t.Run(name, func(t *testing.T) {
			set := setOf(t, append([]string{
				serviceDoc("a/web", "", ""), serviceDoc("z/web", "", ""),
				ingressDoc("z/thief", "", rulesFor("shop.test", "/", "/admin/more")), ingressDoc("z/other", "", rulesFor("other.test", "/")),
			}, test.documents...)...)
			before := panics.Compile.Count()
			result := isolate(set, buggy("BUG"))
			if got := blamed(result.Findings); result.Snapshot == nil || !slices.Equal(got, []string{test.culprit}) || panics.Compile.Count() != before+1 {
				t.Fatalf("%d panics were counted, and the findings are %v", panics.Compile.Count()-before, result.Findings)
			}
			got := []string{servedBy(result.Snapshot, "shop.test", "/"), servedBy(result.Snapshot, "shop.test", "/admin/more"), servedBy(result.Snapshot, "other.test", "/")}
			if want := []string{test.root, test.path, "z/web"}; !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
			for _, in := range result.Ingresses {
				if original, _ := objects.Ingress.Get(set, in.Namespace, in.Name); in != original {
					t.Errorf("the status of %s would be written from a placeholder", in.Name)
				}
			}
		})
	}
}

func TestAGatewayThatPanicsKeepsTheHostsOfItsHTTPSListener(t *testing.T) {
	result := isolate(setOf(t, serviceDoc("a/web", "", ""), serviceDoc("z/web", "", ""), ingressDoc("z/thief", "", rulesFor("shop.test", "/")),
		customDoc("Gateway", "a/gate", "gatewayClassName: limpet, listeners: [{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: BUG}]}}]"),
		customDoc("HTTPRoute", "a/basic", "parentRefs: [{name: gate}], hostnames: [shop.test], rules: [{backendRefs: [{name: web, port: 80}]}]"),
	), buggy("BUG"))
	if got := servedBy(result.Snapshot, "shop.test", "/"); strings.HasSuffix(got, "/web") || !slices.Equal(blamed(result.Findings), []string{"Gateway a/gate"}) {
		t.Errorf("%s serves the host; findings: %v", got, result.Findings)
	}
}

func TestAServiceThatPanicsKeepsItsPort(t *testing.T) {
	listen := native.AnnotationListen + `: "9000:80"`
	result := isolate(setOf(t, serviceDoc("a/broken", listen+", x: BUG", ""), serviceDoc("z/thief", listen, "")), buggy("BUG"))
	if s := result.Snapshot; len(s.Streams) != 0 || len(s.Services) != 1 || s.Services[0].Name != "thief" {
		t.Errorf("streams %v, Services %v", s.Streams, s.Services)
	}
}

func TestNoPassthroughLeadsAroundAnIngressThatPanics(t *testing.T) {
	const through = native.AnnotationPassthrough + `: "true"`
	for _, documents := range [][]string{
		{ingressDoc("a/admin", "x: BUG, "+through, rulesFor("shop.test", "/"))},
		{ingressDoc("a/admin", "x: BUG", rulesFor("shop.test", "/admin")), ingressDoc("a/through", through, rulesFor("shop.test", "/"))},
		{ingressDoc("a/admin", "", rulesFor("shop.test", "/BUG")), ingressDoc("a/through", through, rulesFor("shop.test", "/"))},
	} {
		result := isolate(setOf(t, append(documents, serviceDoc("a/web", "", ""))...), buggy("BUG"))
		if p := result.Snapshot.Passthroughs; len(p) != 1 || p[0].Closed == "" {
			t.Errorf("got %+v", p)
		}
	}
}

func TestOneNamespaceCannotUseUpTheSearches(t *testing.T) {
	documents := []string{serviceDoc("z/web", "", ""), ingressDoc("z/other", "", rulesFor("other.test", "/")), ingressDoc("z/late", "x: BUG", "")}
	for i := range 2 * maxSearches {
		documents = append(documents, ingressDoc(fmt.Sprint("a/bad-", i), "x: BUG", ""))
	}
	result := isolate(setOf(t, documents...), buggy("BUG"))
	if result.Snapshot == nil || len(blamed(result.Findings)) != 2*maxSearches+1 || servedBy(result.Snapshot, "other.test", "/") != "z/web" {
		t.Errorf("blamed %v", blamed(result.Findings))
	}
}

func TestOfTwoThatPanicTogetherTheNewerIsBlamed(t *testing.T) {
	set := setOf(t, ingressDoc("z/a-older", "x: y", ""), ingressDoc("a/b-newer", "x: y", ""), ingressDoc("a/c", "", ""))
	for range 20 { // sets are maps
		result := isolate(set, func(set *objects.Set) *Result {
			if len(slices.DeleteFunc(objects.Ingress.All(set), func(in *networkingv1.Ingress) bool { return in.Annotations["x"] == "" })) == 2 {
				panic("both")
			}
			return Compile(set, Options{FromFiles: true})
		})
		if got := blamed(result.Findings); !slices.Equal(got, []string{"Ingress a/b-newer"}) {
			t.Fatal(got)
		}
	}
}

func TestAPanicWithoutAPlaceholderGivesNoSnapshot(t *testing.T) {
	for word, want := range map[string]string{"bug": "IngressClass bug", "named": "Ingress a/named"} {
		result := isolate(setOf(t, "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: bug}}", ingressDoc("a/named", "", "")), buggy(word))
		if result.Snapshot != nil || !slices.Equal(blamed(result.Findings), []string{want}) {
			t.Errorf("%s: %+v", word, result)
		}
	}
}

// A faultyValue panics within the real Compile, which encodes each route's spec.
type faultyValue struct{}

func (faultyValue) MarshalJSON() ([]byte, error) { panic("bug") }

func TestIsolatedCompile(t *testing.T) {
	set := setOf(t, serviceDoc("a/web", "", ""), ingressDoc("a/other", "", rulesFor("other.test", "/")), customDoc("HTTPRoute", "a/broken", "hostnames: []"))
	route, _ := objects.HTTPRoute.Get(set, "a", "broken")
	spec, _, _ := unstructured.NestedFieldNoCopy(route.Object, "spec")
	spec.(map[string]any)["x"] = faultyValue{}
	result := Isolated(set, Options{FromFiles: true})
	if !slices.Equal(blamed(result.Findings), []string{"HTTPRoute a/broken"}) || servedBy(result.Snapshot, "other.test", "/") != "a/web" {
		t.Error(result.Findings)
	}
}

func TestAPanicInPodsCostsOnePool(t *testing.T) {
	var documents []string
	for i, name := range []string{"broken", "sound"} {
		documents = append(documents, serviceDoc("a/"+name, native.AnnotationAffinity+": client-ip", fmt.Sprintf("clusterIP: 10.96.0.%d, ports: [{port: 80}]", i+1)),
			fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: a, name: %s, labels: {kubernetes.io/service-name: %[1]s}},
  ports: [{port: 80}], endpoints: [{addresses: [10.0.0.1], targetRef: {name: %[1]s}}]}`, name))
	}
	set := setOf(t, documents...)
	set.Apply(objects.Change{Ref: objects.Pod.Ref("a", "broken"), Object: (*corev1.Pod)(nil)})
	want := []string{"Service a/broken"}
	if pods, findings := IsolatedPods(set, objects.Service.Ref("a", "broken")); len(pods) != 0 || !slices.Equal(blamed(findings), want) {
		t.Errorf("got %v and %v", pods, findings)
	}
	if pods, findings := IsolatedPods(set, objects.Service.Ref("a", "sound")); len(pods) != 1 || len(findings) != 0 {
		t.Errorf("got %v and %v", pods, findings)
	}
	if findings := nodeagent.Findings(set); !slices.Equal(blamed(findings), want) {
		t.Errorf("doctor is told %v", findings)
	}
}

// A source drops a Secret that is not in use. The panic would go with it, and the Ingress ask for it again, for ever.
func TestASecretThatAPanicNeedsStaysInUse(t *testing.T) {
	secret := objects.Secret.Ref("a", "users")
	set := setOf(t, serviceDoc("a/web", "", ""), tlsSecretDoc(t, "a/users"),
		ingressDoc("a/admin", nginx.Prefix+"auth-type: basic, "+nginx.Prefix+"auth-secret: users", rulesFor("shop.test", "/")))
	result := isolate(set, func(set *objects.Set) *Result {
		result := Compile(set, Options{FromFiles: true})
		if _, loaded := objects.Secret.Get(set, secret.Namespace, secret.Name); loaded && slices.Contains(result.Secrets, secret) {
			panic("bug")
		}
		return result
	})
	if got := blamed(result.Findings); !slices.Equal(got, []string{"Ingress a/admin"}) || !slices.Equal(result.Secrets, []finding.Ref{secret}) {
		t.Errorf("%v is blamed, and %v in use", got, result.Secrets)
	}
}
