package doctor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// Builders of manifests. Each takes the insides of YAML flow mappings.

func service(name, annotations, spec string) string {
	if !strings.Contains(spec, "ports:") {
		spec = "ports: [{port: 80}], " + spec
	}
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}}, spec: {%s}}\n", name, annotations, spec)
}

// routed is an Ingress for shop.example.com; routes are PATH=SERVICE.
func routed(name, class, annotations string, routes ...string) string {
	if len(routes) == 0 {
		routes = []string{"/=web"}
	}
	var paths []string
	for _, route := range routes {
		path, to, _ := strings.Cut(route, "=")
		backend := fmt.Sprintf("service: {name: %s, port: {number: 80}}", to)
		if pod, ok := strings.CutPrefix(to, "pod/"); ok {
			backend = "resource: {kind: Pod, name: " + pod + "}"
		}
		paths = append(paths, fmt.Sprintf("{path: %q, pathType: ImplementationSpecific, backend: {%s}}", path, backend))
	}
	return fmt.Sprintf("---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, annotations: {%s}}, "+
		"spec: {ingressClassName: %s, rules: [{host: shop.example.com, http: {paths: [%s]}}]}}\n", name, annotations, class, strings.Join(paths, ", "))
}

func deployment(name, annotations, container string) string {
	return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: 2, "+
		"template: {metadata: {labels: {app: %[1]s}, annotations: {%s}}, spec: {containers: [{%s}]}}}}\n", name, annotations, container)
}

func installed(args string) string {
	return deployment("limpet", "", "image: example.com/limpet:1, args: [serve, "+args+"]")
}

func TestBothSides(t *testing.T) {
	const (
		n        = nginxPrefix
		sticky   = n + "affinity: cookie, "
		clientIP = "sessionAffinity: ClientIP, "
		ours     = "limpet.dev/affinity: cookie, "
		config   = `cloud.google.com/backend-config: '{"ports": {"80": "c"}}', `
		cookieBC = "---\n{apiVersion: cloud.google.com/v1, kind: BackendConfig, metadata: {name: c}, spec: {sessionAffinity: {affinityType: GENERATED_COOKIE}}}\n"
		two      = "ports: [{name: a, port: 1}, {name: b, port: 2}]"
		podName  = "selector: {statefulset.kubernetes.io/pod-name: "
		slice    = "---\n{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: s, labels: {kubernetes.io/service-name: web}}, " +
			"ports: [{port: 80}], endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}}]}\n"
	)
	web, api := service("web", "", ""), service("api", "", "")
	byAddress := service("web", "", clientIP)

	// Each has exactly one finding, and none after any one of its cures: old, new, old, new….
	for _, test := range []struct {
		name, want, manifests string
		cures                 []string
	}{
		{"headless", "error clientip-headless", service("web", "", clientIP+"clusterIP: None"),
			[]string{"clusterIP: None", "", "annotations: {}", "annotations: {limpet.dev/affinity: client-ip}", "---", routed("a", "limpet", "") + "---"}},
		{"headless, DNS door off", "error clientip-headless", service("web", "limpet.dev/affinity: client-ip", clientIP+"clusterIP: None") + installed("--dns=off, '--pins=valkey://v'"),
			[]string{"--dns=off", "'--dns=:53'"}},
		{"several ports", "warning clientip-several-ports", service("web", "", clientIP+two),
			[]string{"name: b", "name: metrics", "annotations: {}", "annotations: {limpet.dev/affinity: client-ip}"}},
		{"bypassed by nginx", "error clientip-bypassed", byAddress + routed("a", "nginx", "x: z"),
			[]string{"x: z", sticky, "x: z", n + "upstream-hash-by: $binary_remote_addr$geoip_city", "nginx", "limpet"}},
		{"bypassed by any", "warning clientip-bypassed", byAddress + routed("a", "contour", "x: z"), []string{"x: z", "example.com/sticky: 'on'"}},
		{"bypassed by class object", "error clientip-bypassed", byAddress + routed("a", "null", "") +
			"---\n{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: edge, annotations: {ingressclass.kubernetes.io/is-default-class: 'true'}}, spec: {controller: k8s.io/ingress-nginx}}",
			[]string{"k8s.io/ingress-nginx", "limpet.dev/ingress"}},
		{"hidden by nodes", "warning clientip-hidden", service("web", "", clientIP+"type: LoadBalancer"),
			[]string{"type:", "externalTrafficPolicy: Local, type:"}},
		{"hidden from Limpet by nodes", "error clientip-hidden", byAddress + routed("a", "limpet", "") + installed("'--pins=valkey://v'") + service("front", "", "selector: {app: limpet}, type: NodePort"),
			[]string{"type:", "externalTrafficPolicy: Local, type:", "ClientIP", "None"}},
		{"hidden from Limpet by an ingress", "error clientip-hidden", byAddress + routed("a", "limpet", "") + installed("'--pins=valkey://v'") + service("front", "", "selector: {app: limpet}") + routed("b", "nginx", "", "/=front"),
			[]string{"serve,", "serve, --trusted-proxies=10.0.0.0/8,"}},

		{"GKE node", "error gke-sticks-to-node", cookieBC + service("web", config, "type: NodePort") + routed("a", "gce", ""),
			[]string{config, config + `cloud.google.com/neg: '{"ingress": true}'`, "GENERATED_COOKIE", "NONE", "gce", "limpet"}},
		{"GKE node, no Ingress", "error gke-sticks-to-node", cookieBC + service("web", config, "type: NodePort"), []string{"NodePort", "ClusterIP"}},
		{"GKE config missing", "error backend-config-missing", service("web", config, "") + routed("a", "gce", "") + "#", []string{"#", cookieBC}},
		{"GKE value", "error bad-value", strings.Replace(cookieBC, "GENERATED_", "", 1) + service("web", config, "") + routed("a", "gce", ""), []string{"COOKIE", "GENERATED_COOKIE"}},
		{"service-upstream", "error sticks-to-service", web + routed("a", "nginx", sticky+n+"service-upstream: 'true'"), []string{"'true'", "'false'"}},
		{"nativelb", "error sticks-to-service", service("web", traefikSticky+": 'true', "+traefikPrefix+"service.nativelb: 'True'", "") + routed("a", "traefik", ""), []string{"True", "false"}},

		{"Service per pod", "warning service-per-pod", service("a", "", podName+"web-0}") + service("b", "", podName+"web-1}"),
			[]string{"web-1", "other-1", "port: 80", "port: 9092"}},
		{"Service per index", "warning service-per-pod", service("a", "", "selector: {app: a, apps.kubernetes.io/pod-index: '0'}") + service("b", "", "selector: {app: a, apps.kubernetes.io/pod-index: '1'}"),
			[]string{"'1'", "'0'"}},
		{"Pod backend", "error pod-backend-unsupported", routed("a", "nginx", "", "/=pod/web-0"), []string{"nginx", "limpet"}},

		{"nginx's on a Service", "error misplaced-annotation", service("web", sticky, "") + routed("a", "nginx", ""), []string{sticky, ""}},
		{"Limpet's on pods", "error misplaced-annotation", deployment("web", ours, ""), []string{ours, "limpet.dev/drain: 'false'"}},
		{"GKE's on an Ingress", "error misplaced-annotation", web + routed("a", "gce", config), []string{config, ""}},
		{"Traefik's on an Ingress", "error misplaced-annotation", web + routed("a", "traefik", traefikSticky+": 'true'"), []string{"service.sticky.cookie", "router.tls"}},
		{"misspelt name", "error unknown-annotation", web + routed("a", "nginx", n+"afinity: cookie"), []string{"afinity", "affinity", "afinity", "some-fork-option"}},
		{"misspelt prefix", "error unknown-annotation", web + routed("a", "nginx", "nginx.ingress.kubernets.io/affinity: cookie"), []string{"kubernets", "kubernetes"}},
		{"old prefix", "error unknown-annotation", web + routed("a", "nginx", "ingress.kubernetes.io/affinity: cookie"), []string{"{ingress.k", "{nginx.ingress.k", "nginx", "haproxy"}},
		{"old prefix on GKE", "error annotation-for-other-class", web + routed("a", "gce", "ingress.kubernetes.io/affinity: cookie"), []string{"gce", "limpet", "gce", "haproxy"}},
		{"ALB's on nginx", "error annotation-for-other-class", web + routed("a", "nginx", "alb.ingress.kubernetes.io/target-group-attributes: stickiness.enabled=true"),
			[]string{"=true", "=false", "nginx", "alb", "nginx", "limpet"}},
		{"Azure's value", "error bad-value", web + routed("a", "azure-application-gateway", "appgw.ingress.kubernetes.io/cookie-based-affinity: enabled"), []string{"enabled", "'true'"}},
		{"misspelt Limpet prefix", "error unknown-annotation", service("web", "limpit.dev/affinity: cookie", ""), []string{"limpit", "limpet", "limpit", "example"}},
		{"misspelt Limpet", "error unknown-annotation", service("web", "limpet.dev/afinity: cookie", ""), []string{"afinity", "affinity"}},
		{"misspelt value", "error bad-value", web + routed("a", "nginx", n+"affinity: cookies"), []string{"cookies", "cookie"}},
		{"name without affinity", "warning unused-annotation", web + routed("a", "nginx", n+"session-cookie-name: r, x: z"), []string{"x: z", sticky}},
		{"nginx's on Traefik", "error annotation-for-other-class", web + routed("a", "traefik", sticky),
			[]string{"traefik", "nginx", "traefik", "limpet", "traefik", "internal", "annotations: {}", "annotations: {" + traefikSticky + ": 'true'}"}},
		{"Limpet's on nginx", "error annotation-for-other-class", web + routed("a", "nginx", ours), []string{"nginx", "limpet", "nginx", "null"}},
		{"Limpet's Service behind nginx", "error annotation-for-other-class", service("web", ours, "") + routed("a", "nginx", ""), []string{"nginx", "limpet"}},
		{"GKE's on nginx", "error annotation-for-other-class", cookieBC + service("web", config, "") + routed("a", "nginx", ""), []string{"nginx", "gce"}},

		{"cookie path, nginx", "error cookie-path-misses-route", web + routed("a", "nginx", sticky+n+"session-cookie-path: /app", "/application=web"), []string{"/application", "/app/x"}},
		{"cookie path, Limpet", "error cookie-path-misses-route", web + routed("a", "limpet", ours+"limpet.dev/cookie: r; Path=/app", "/api=web"), []string{"Path=/app", "Path=/"}},
		{"cookie path, part", "warning cookie-path-misses-route", web + routed("a", "nginx", sticky+n+"session-cookie-path: /app"), []string{"/app", "/"}},
		{"cookie path, regex", "error cookie-path-misses-route", web + routed("a", "nginx", sticky+n+"use-regex: 'true', x: z", "/app(/|$)(.*)=web"),
			[]string{"x: z", n + "session-cookie-path: /app", "ingressClassName: nginx", "ingressClassName: limpet"}},
		{"cookie per path", "warning cookie-path-misses-route", web + routed("a", "nginx", sticky+"x: z", "/app=web", "/ws=web"), []string{"x: z", n + "session-cookie-path: /"}},
		{"cookie domain", "error cookie-domain-misses-host", web + routed("a", "nginx", sticky+n+"session-cookie-domain: .example.org"), []string{".org", ".com"}},
		{"SameSite, nginx", "error cookie-needs-secure", web + routed("a", "nginx", sticky+n+"session-cookie-samesite: None, x: z"),
			[]string{"x: z", n + "session-cookie-secure: 'true'", "rules:", "tls: [{secretName: s}], rules:"}},
		{"SameSite, Limpet", "error cookie-needs-secure", service("web", ours+"limpet.dev/cookie: r; SameSite=None", "") + routed("a", "limpet", ""), []string{"=None", "=None; Secure"}},
		{"SameSite, Traefik", "error cookie-needs-secure", service("web", traefikSticky+": 'true', "+traefikSticky+".samesite: none", "") + routed("a", "traefik", ""), []string{"none", "lax"}},
		{"clash, nginx", "error cookie-name-clash", web + api + routed("a", "nginx", sticky+n+"session-cookie-path: /", "/=web", "/api=api"), []string{n + "session-cookie-path: /", ""}},
		{"clash, Limpet", "warning cookie-name-clash", web + api + routed("a", "limpet", ours+"limpet.dev/cookie: sid", "/=web", "/api=api"), []string{"limpet.dev/cookie: sid", ""}},
		{"clash with the application", "warning cookie-name-clash", web + routed("a", "nginx", sticky+n+"session-cookie-name: JSESSIONID"), []string{"JSESSIONID", "route"}},

		{"removed version", "error removed-api-version", strings.Replace(deployment("web", "", ""), "apps/v1", "apps/v1beta2", 1), []string{"v1beta2", "v1"}},
		{"Service missing", "error service-missing", api + routed("a", "alb", ""), []string{"name: api", "name: web", "number: 80", "name: use-annotation"}},
		{"Service not given", "warning service-missing", routed("a", "nginx", "") + "#", []string{"#", web}},
		{"container port", "warning port-missing", service("web", "", "selector: {app: web}, ports: [{port: 80, targetPort: http}]") + routed("a", "nginx", "") +
			deployment("web", "", "ports: [{name: www, containerPort: 80}]"), []string{"www", "http"}},
		{"no pods", "warning no-ready-pods", web + routed("a", "nginx", "") + slice, []string{"ready: false", "ready: true"}},

		{"replicas, learned", "error replicas-need-store", service("web", "limpet.dev/affinity: 'learn-cookie:sid'", "") + routed("a", "limpet", "") + installed("'--pins=file:/p'"),
			[]string{"file:/p", "valkey://v", "file:/p", "$(PINS)", "replicas: 2", "replicas: 1", "example.com/limpet", "example.com/other"}},
		{"replicas, hashed", "warning replicas-need-store", service("web", "limpet.dev/affinity: 'header:X-User'", "") + routed("a", "limpet", "") + installed("--cookie-secret-file=/s"),
			[]string{"header:X-User", "cookie"}},
		{"replicas, cookie", "error replicas-need-cookie-secret", service("web", ours, "") + routed("a", "limpet", "") + installed("--x"), []string{"--x", "--cookie-secret-file, /s"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got, text := examine(t, test.manifests); !slices.Equal(got, []string{test.want}) {
				t.Errorf("want %s, got\n%s", test.want, text)
			}
			for cure := range slices.Chunk(test.cures, 2) {
				if got, text := examine(t, strings.ReplaceAll(test.manifests, cure[0], cure[1])); len(got) > 0 {
					t.Errorf("with %q for %q:\n%s", cure[1], cure[0], text)
				}
			}
		})
	}
}

func examine(t *testing.T, manifests string) (found []string, text string) {
	t.Helper()
	report, err := Files([]string{"-"}, strings.NewReader(manifests), Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range report.Findings {
		if found = append(found, fmt.Sprint(f.Severity, " ", f.Code)); f.Line == 0 || f.Cause == "" || f.Fix == "" {
			t.Errorf("incomplete finding: %+v", f)
		}
	}
	var out strings.Builder
	if err := report.Write(&out, true); err != nil {
		t.Fatal(err)
	}
	return found, out.String()
}

func TestAManifestCannotSteerTheTerminal(t *testing.T) {
	if found, text := examine(t, service("web", `"limpet.dev/\e[2J": x`, "")); len(found) == 0 || strings.Contains(text, "\x1b") {
		t.Errorf("got %q", text)
	}
}

func TestEveryRunSaysTheSame(t *testing.T) {
	manifests := service("web", "", "") + service("api", "", "") +
		routed("a", "nginx", nginxPrefix+"affinity: cookie", "/app=web", "/ws=web", "/v1=api", "/v2=api")
	for range 50 {
		if _, text := examine(t, manifests); !strings.Contains(text, "one pod of default/web on") {
			t.Fatalf("want the finding of the first route, got\n%s", text)
		}
	}
}

// Doctor knows these findings by compile's words.
func TestManifestsNeedNoSecrets(t *testing.T) {
	manifests := service("web", "", "") + strings.Replace(routed("a", "limpet", nginxPrefix+"auth-type: basic, "+nginxPrefix+"auth-secret: users"),
		"rules:", "tls: [{hosts: [shop.example.com], secretName: tls}], rules:", 1)
	if found, text := examine(t, manifests); len(found) > 0 {
		t.Error(text)
	}
	if report, err := Files([]string{"-"}, strings.NewReader(manifests), Options{AsLimpet: true}); err != nil || len(report.Findings) != 2 {
		t.Errorf("as Limpet, want both Secrets missed; got %+v, %v", report, err)
	}
}

// Doctor cuts these words from compile's findings.
func TestOnlyLimpetsRoutesAreSaidToClose(t *testing.T) {
	for _, config := range []string{`{"default": "missing"}`, `{`} {
		for class, closes := range map[string]bool{"limpet": true, "gce": false} {
			found, text := examine(t, service("web", backendConfig+": '"+config+"'", "")+routed("a", class, ""))
			if len(found) != 1 || strings.Contains(text, "503") != closes {
				t.Errorf("class %s with %s:\n%s", class, config, text)
			}
		}
	}
}

func TestTheProjectsOwnManifestsAreClean(t *testing.T) {
	report, err := Files([]string{"../../../deploy/limpet.yaml"}, nil, Options{})
	if err != nil || len(report.Findings) > 0 {
		t.Errorf("got %v, %v", report, err)
	}
}

// BenchmarkFiles shows whether the time grows faster than the input.
func BenchmarkFiles(b *testing.B) {
	for _, services := range []int{500, 5000} {
		var manifests strings.Builder
		for i := range services {
			name := fmt.Sprint("s", i)
			manifests.WriteString(service(name, "", "selector: {app: "+name+"}") + deployment(name, "", "") +
				strings.Replace(routed(name, []string{"nginx", "limpet"}[i%2], nginxPrefix+"affinity: cookie", "/="+name), "shop", name, 1))
		}
		b.Run(fmt.Sprint(services), func(b *testing.B) {
			for b.Loop() {
				if _, err := Files([]string{"-"}, strings.NewReader(manifests.String()), Options{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(service("web", "limpet.dev/affinity: cookie", "sessionAffinity: ClientIP, selector: {statefulset.kubernetes.io/pod-name: a-0}") +
		routed("a", "nginx", nginxPrefix+"affinity: cookie", "/0(.*)=web", "/=pod/a") + routed("b", "limpet", "") + installed("--pins=memory"))
	f.Fuzz(func(t *testing.T, manifests string) {
		report, err := Files([]string{"-"}, strings.NewReader(manifests), Options{})
		if err != nil {
			return
		}
		for _, got := range report.Findings {
			if got.Code == "" || got.Cause == "" || got.Fix == "" {
				t.Errorf("incomplete finding: %+v", got)
			}
		}
	})
}

func TestADeploymentOpensNoStreamPortByDefault(t *testing.T) {
	for args, refused := range map[string]bool{"'--http=:80'": true, "-f, /etc/limpet": false} {
		for _, asLimpet := range []bool{false, true} {
			report, err := Files([]string{"-"}, strings.NewReader(service("web", `limpet.dev/listen: "9000:80"`, "")+installed(args)), Options{AsLimpet: asLimpet})
			if err != nil || refused != (len(report.Findings) == 1 && report.Findings[0].Code == "port-not-allowed") {
				t.Errorf("serve %s, as Limpet %t: got %+v, %v", args, asLimpet, report, err)
			}
		}
	}
}
