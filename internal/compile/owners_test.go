package compile

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/ownership"
)

// compileInTurn compiles each set of documents with what the one before has granted.
func compileInTurn(t *testing.T, steps ...[]string) (result *Result) {
	t.Helper()
	opts := allClasses
	for _, documents := range steps {
		result = Compile(setOf(t, append(documents, serviceDoc("x/web", "", ""), serviceDoc("y/web", "", ""))...), opts)
		opts.Held = result.Claims.Granted
	}
	return result
}

func TestAHostStaysWithTheNamespaceThatServesIt(t *testing.T) {
	older := func(spec string) string { return ingressDoc("x/a", "", spec) }
	newer := func(spec string) string { return ingressDoc("y/b", "", spec) }
	shop, wild, hostless, fallback := rulesFor("shop.y.test", "/"), rulesFor("*.y.test", "/"), rulesFor("", "/"), "defaultBackend: "+toWeb
	for name, c := range map[string]struct{ held, edit, host string }{
		"a name":                             {newer(shop), shop, "shop.y.test"},
		"a name, against a wildcard":         {newer(shop), wild, "shop.y.test"},
		"a wildcard, against a name":         {newer(wild), shop, "*.y.test"},
		"pods' hosts":                        {ingressDoc("y/b", `limpet.dev/pod-host: "{pod}.y.test"`, wild), rulesFor("web-0.y.test", "/"), "*.y.test"},
		"rules without a host":               {newer(hostless), hostless, ""},
		"a default backend":                  {newer(fallback), fallback, ""},
		"a default backend, against a rule":  {newer(fallback), hostless, ""},
		"rules, against a default backend":   {newer(hostless), fallback, ""},
		"a name, against a rule of no paths": {newer(shop), "rules: [{host: shop.y.test}]", "shop.y.test"},
	} {
		t.Run(name, func(t *testing.T) {
			before, edited := []string{older(rulesFor("x.example", "/")), c.held}, []string{older(c.edit), c.held}
			result := compileInTurn(t, before, edited, edited)
			expectHosts(t, result, map[string]string{c.host: "b:/"})
			if f := result.Findings; len(f) != 1 || f[0].Code != dialect.CodeHostTaken || f[0].Object.Namespace != "x" {
				t.Errorf("findings: %v", f)
			}
			// Once it is given up the other has it, and keeps it.
			result = compileInTurn(t, before, edited, edited[:1], edited)
			if f := result.Findings; len(f) != 1 || f[0].Code != dialect.CodeHostTaken || f[0].Object.Namespace != "y" {
				t.Errorf("after it was given up: %v", f)
			}
		})
	}

	waiting := older(shop)
	for _, change := range [][2]string{{shop, wild}, {wild, shop}} {
		result := compileInTurn(t, []string{newer(change[0])}, []string{waiting, newer(change[0])}, []string{waiting, ingressDoc("y/z", "", change[1])})
		expectFindings(t, result.Findings, "Ingress x/a: spec.rules[0].host: namespace y already serves")
	}
}

func TestAPortStaysWithTheNamespaceThatServesIt(t *testing.T) {
	listening := func(id, ports string) string {
		return serviceDoc(id, `limpet.dev/listen: "`+ports+`"`, "ports: [{port: 1000}, {port: 1002}]")
	}
	owners := func(r *Result) string {
		var all []string
		for _, s := range r.Snapshot.Streams {
			all = append(all, fmt.Sprint(s.Listen, ":", s.Owner.Namespace))
		}
		slices.Sort(all)
		return strings.Join(all, " ")
	}
	held := listening("y/b", "1002")
	for edit, want := range map[string]string{"1000,1002": "1000:x 1002:y", "1000-1003": "1002:y"} {
		before, edited := []string{listening("x/a", "1000"), held}, []string{listening("x/a", edit), held}
		result := compileInTurn(t, before, edited, edited)
		if expectFindings(t, result.Findings, "port 1002/tcp already belongs to Service y/b"); owners(result) != want {
			t.Errorf("%s: got %s, want %s", edit, owners(result), want)
		}
		if got := owners(compileInTurn(t, before, edited, edited[:1])); !strings.Contains(got, "1002:x") {
			t.Errorf("%s, once the port was given up: %s", edit, got)
		}
	}
}

// Whatever the others do, a namespace keeps each host for as long as it names it.
func TestNoSequenceOfEditsTakesAHost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	hosts := []string{"", "a.test", "b.test", "*.test", "c.a.test", "*.a.test"}
	wants := make([]string, 4)
	var held ownership.Record
	kept := 0
	for range 300 {
		wants[random.IntN(len(wants))] = hosts[random.IntN(len(hosts))]
		var documents []string
		for i, host := range wants {
			documents = append(documents, ingressDoc(fmt.Sprintf("n%d/%c", i, 'a'+i), "", rulesFor(host, "/")))
		}
		claims := Compile(setOf(t, documents...), Options{FromFiles: true, Held: held}).Claims
		for _, c := range held {
			if slices.Contains(claims.Refused, c) {
				t.Fatalf("%v was lost, with %q", c, wants)
			}
		}
		kept += len(claims.Refused)
		held = claims.Granted
	}
	if kept < 100 {
		t.Errorf("only %d claims were contested", kept)
	}
}

func TestTLSHostsOnlyChooseACertificate(t *testing.T) {
	listing := func(id, host, listed string) string {
		return ingressDoc(id, "", rulesFor(host, "/")+fmt.Sprintf(", tls: [{hosts: [%q], secretName: tls}]", listed))
	}
	bare := ingressDoc("y/b", "", rulesFor("b.w.test", "/"))
	secrets := []string{tlsSecretDoc(t, "x/tls"), tlsSecretDoc(t, "y/tls"), tlsSecretDoc(t, "z/tls"), serviceDoc("x/web", "", ""), serviceDoc("y/web", "", "")}
	for name, c := range map[string]struct {
		documents  []string
		hasDefault bool
		want       string // whose certificate b.w.test gets
		findings   []string
	}{
		"both list a wildcard":               {documents: []string{listing("x/a", "a.w.test", "*.w.test"), listing("y/b", "b.w.test", "*.w.test")}, want: "y"},
		"another's wildcard":                 {documents: []string{listing("x/a", "a.w.test", "*.w.test"), bare}},
		"another's wildcard, over a default": {documents: []string{listing("x/a", "a.w.test", "*.w.test"), bare}, hasDefault: true, want: "z"},
		"another lists the name": {
			documents: []string{listing("x/a", "a.w.test", "b.w.test"), listing("y/b", "b.w.test", "b.w.test")}, want: "y",
			findings: []string{"not used for b.w.test, which namespace y serves"},
		},
		"another lists a name below its wildcard rule": {
			documents: []string{listing("x/a", "a.example", "b.w.test"), listing("y/b", "*.w.test", "*.w.test")}, want: "y",
			findings: []string{"not used for b.w.test"},
		},
		"another lists the wildcard of its catch-all": {documents: []string{listing("x/a", "a.example", "*.w.test"), listing("y/b", "", "*.w.test")}, want: "y"},
		"another Ingress of its own namespace":        {documents: []string{listing("y/a", "a.w.test", "*.w.test"), bare}, want: "y"},
	} {
		t.Run(name, func(t *testing.T) {
			opts := Options{FromFiles: true, Certificates: new(ir.CertificateCache)}
			if c.hasDefault {
				opts.DefaultCertificate.Kind, opts.DefaultCertificate.Namespace, opts.DefaultCertificate.Name = "Secret", "z", "tls"
			}
			set := setOf(t, slices.Concat(c.documents, secrets)...)
			result := Compile(set, opts)
			expectFindings(t, result.Findings, c.findings...)
			if len(result.Snapshot.Site.Hosts) != 2 {
				t.Errorf("hosts: %v", result.Snapshot.Site.Hosts)
			}
			var pair *tls.Certificate
			for _, host := range []string{"", "*.w.test", "b.w.test"} { // the narrowest counts
				for _, certificate := range slices.Backward(result.Snapshot.Site.Certificates) {
					if certificate.Host == host {
						pair = certificate.Pair
					}
				}
			}
			got := ""
			for _, secret := range objects.Secret.All(set) {
				if parsed, _ := opts.Certificates.KeyPair(secret); parsed == pair {
					got = secret.Namespace
				}
			}
			if got != c.want {
				t.Errorf("b.w.test has the certificate of %q, want %q", got, c.want)
			}
		})
	}
}

func TestPassthroughLeadsAroundNoGuard(t *testing.T) {
	const passthrough, allow = `limpet.dev/tls-passthrough: "true"`, nginx.Prefix + "whitelist-source-range: 192.0.2.0/24"
	guard := func(host string) string { return ingressDoc("x/g", allow, rulesFor(host, "/admin")) }
	closedRoute := func(host string) string {
		return fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {namespace: x, name: edge}, spec: {listeners: [{name: l, port: 80, protocol: HTTP}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {namespace: x, name: g},
 spec: {parentRefs: [{name: edge}], hostnames: [%q], rules: [{filters: [{type: ExternalAuth}], backendRefs: [{name: web, port: 80}]}]}}`, host)
	}
	for name, c := range map[string]struct {
		host, other string
		closed      bool
	}{
		"a guard on the host":              {"a.w.test", guard("a.w.test"), true},
		"for another port":                 {"a.w.test", strings.Replace(guard("a.w.test"), "80}", "81}", 1), true},
		"on its wildcard":                  {"a.w.test", guard("*.w.test"), true},
		"on rules without a host":          {"a.w.test", guard(""), true},
		"below a wildcard passthrough":     {"*.w.test", guard("a.w.test"), true},
		"on a second passthrough":          {"a.w.test", ingressDoc("x/g", allow+", "+passthrough, rulesFor("a.w.test", "/admin")), true},
		"a closed Ingress":                 {"a.w.test", ingressDoc("x/g", nginx.Prefix+"auth-snippet: x", rulesFor("a.w.test", "/admin")), true},
		"a closed HTTPRoute":               {"a.w.test", closedRoute("a.w.test"), true},
		"a closed HTTPRoute's wildcard":    {"a.w.test", closedRoute("*.test"), true},
		"no guard":                         {"a.w.test", ingressDoc("x/g", "", rulesFor("a.w.test", "/admin")), false},
		"a guard on another host":          {"a.w.test", guard("b.w.test"), false},
		"on a wildcard that is too wide":   {"a.w.test", guard("*.test"), false},
		"below it, but for another port":   {"*.w.test", strings.Replace(guard("a.w.test"), "80}", "81}", 1), false},
		"on another namespace's catch-all": {"a.w.test", ingressDoc("y/g", nginx.Prefix+"auth-snippet: x", rulesFor("", "/")), false},
	} {
		t.Run(name, func(t *testing.T) {
			result := compileInTurn(t, []string{ingressDoc("x/a", passthrough, rulesFor(c.host, "/")), c.other})
			reported := strings.Contains(fmt.Sprint(result.Findings), "Ingress x/a: spec.rules[0].http.paths[0]: the host is closed: TLS passthrough would lead around")
			if p := result.Snapshot.Passthroughs; len(p) != 1 || (p[0].Closed != "") != c.closed || reported != c.closed {
				t.Errorf("got %+v with %v", p, result.Findings)
			}
		})
	}
}
