package doctor

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
)

func reportOf(t *testing.T, manifests string, options Options) (*Report, string) {
	t.Helper()
	report, err := Files([]string{"-"}, strings.NewReader(manifests), options)
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := report.Write(&text, true); err != nil {
		t.Fatal(err)
	}
	return report, text.String()
}

func TestVerdicts(t *testing.T) {
	const n = nginxPrefix
	web := service("web", "", "")
	withTLS := strings.Replace(routed("a", "nginx", n+"affinity: cookie"), "rules:", "tls: [{secretName: made-by-cert-manager}], rules:", 1)
	for _, c := range []struct {
		manifests, want, reason string
		errors                  int
	}{
		{web + withTLS, "works", "", 0},
		{web + routed("a", "nginx", n+"affinity: cookie, "+n+"session-cookie-hash: sha1"), "differs", "session-cookie-hash", 0},
		{web + routed("a", "alb", "alb.ingress.kubernetes.io/backend-protocol: HTTPS"), "differs", "serves without it", 1},
		{web + routed("a", "alb", "alb.ingress.kubernetes.io/auth-type: oidc") + routed("b", "alb", "", "/b=web"), "closed works", "auth-type", 1},
		{web + routed("a", "nginx", "", "/=web", "/api=api"), "works closed", `no Service "api"`, 1},
		{strings.Replace(routed("a", "alb", "", "/=ssl-redirect"), "number: 80", "name: use-annotation", 1), "closed", "an action of AWS ALB", 1},
		{web + routed("a", "nginx", "") + routed("b", "nginx", ""), "works closed", "already serves", 1},
		{web + routed("a", "nginx", "") + routed("b", "nginx", n+"canary: 'true'"), "works works", "", 0},
		{web + routed("a", "nginx", n+"canary: 'true'"), "closed", "no main Ingress", 1},
		{web + routed("a", "nginx", n+"ssl-passthrough: 'true', "+n+"allowlist-source-range: 10.0.0.0/8"), "closed", "without ending TLS", 1},
		{web + routed("a", "nginx", "") + strings.Replace(routed("b", "nginx", "", "/b=pod/p"), "name: b,", "name: b, namespace: other,", 1), "works closed", "namespace", 1},
	} {
		report, text := reportOf(t, c.manifests, Options{AsLimpet: true})
		var verdicts, reasons []string
		for _, p := range report.Paths {
			verdicts, reasons = append(verdicts, string(p.Verdict)), append(reasons, p.Reasons...)
		}
		if strings.Join(verdicts, " ") != c.want || !strings.Contains(strings.Join(reasons, "\n"), c.reason) || Errors(report.Findings) != c.errors {
			t.Errorf("want %s, for %q, and %d errors:\n%s", c.want, c.reason, c.errors, text)
		}
	}
}

func TestASecretThatDoctorCannotSeeClosesNoPath(t *testing.T) {
	report, text := reportOf(t, service("web", "", "")+routed("a", "limpet", nginxPrefix+"auth-type: basic, "+nginxPrefix+"auth-secret: users"), Options{})
	if report.Paths[0].Verdict != Differs || !strings.Contains(report.Paths[0].Reasons[0], "unless Secret default/users exists") {
		t.Errorf("%+v\n%s", report.Paths, text)
	}
}

func TestOneStrayAnnotationDoesNotChangeTheController(t *testing.T) {
	const ofNginx, stray = nginxPrefix + "affinity: cookie, ", "nginx.org/websocket-services: web"
	for _, c := range [][3]string{
		{"nginx", ofNginx + stray, "ingress-nginx"},
		{"nginx", stray, "ingress-nginx"},
		{"nginx", "nginx.org/sticky-cookie-services: serviceName=web id", "F5 NGINX"},
		{"null", ofNginx + "alb.ingress.kubernetes.io/scheme: internal, alb.ingress.kubernetes.io/target-type: ip", "AWS ALB"},
		{"contour", ofNginx, "unknown"},
	} {
		if report, _ := reportOf(t, service("web", "", "")+routed("a", c[0], c[1]), Options{}); report.Paths[0].Controller != c[2] {
			t.Errorf("class %s with {%s} goes to %s, want %s", c[0], c[1], report.Paths[0].Controller, c[2])
		}
	}
}

func TestWhatTheConfigMapWouldLose(t *testing.T) {
	const data = "data: {whitelist-source-range: 10.0.0.0/8, proxy-read-timeout: '600'}}\n"
	app := service("web", "", "") + routed("a", "nginx", "")
	for _, config := range []string{
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: edge-controller, labels: {app.kubernetes.io/name: ingress-nginx}}, " + data,
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: edge-controller}, " + data +
			deployment("edge", "", "args: [/nginx-ingress-controller, '--configmap=$(POD_NAMESPACE)/edge-controller']"),
	} {
		options := Options{AsLimpet: true}
		report, text := reportOf(t, app+config, options)
		if len(report.Findings) != 2 || Errors(report.Findings) != 1 || report.Paths[0].Verdict != Differs || !strings.Contains(text, "--nginx-configmap default/edge-controller") {
			t.Error(text)
		}
		options.Compile.Nginx.ConfigMap = objects.ConfigMap.Ref("default", "edge-controller")
		if _, text := reportOf(t, app+config, options); strings.Contains(text, string(CodeConfigMapLost)) {
			t.Errorf("with the flag:\n%s", text)
		}
	}
}

func TestEquivalents(t *testing.T) {
	object := func(apiVersion, kind, annotations, spec string) string {
		return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: x, annotations: {%s}}, spec: {%s}}\n", apiVersion, kind, annotations, spec)
	}
	istio := func(hash string) string {
		return object("networking.istio.io/v1", "DestinationRule", "", "host: web.default.svc.cluster.local, trafficPolicy: {loadBalancer: {consistentHash: {"+hash+"}}}")
	}
	contour := func(policy string) string {
		return object("projectcontour.io/v1", "HTTPProxy", "", "routes: [{services: [{name: web, port: 80}], loadBalancerPolicy: {"+policy+"}}]")
	}
	route := func(annotations, spec string) string {
		return object("route.openshift.io/v1", "Route", annotations, "to: {kind: Service, name: web}, "+spec)
	}
	for manifest, want := range map[string]string{
		istio("httpHeaderName: x-user"):           "header:x-user",
		istio("httpQueryParameterName: room"):     "query:room",
		istio("useSourceIp: true"):                "client-ip",
		istio("httpCookie: {name: sid}"):          "cookie:sid",
		istio("httpCookie: {name: r, ttl: 0s}"):   "cookie r",
		istio("httpCookie: {name: r, ttl: 1h}"):   "cookie r; Max-Age=3600",
		istio("httpCookie: {name: [1], ttl: 1h}"): "",
		object("networking.istio.io/v1beta1", "DestinationRule", "", "host: web, subsets: [{trafficPolicy: {portLevelSettings: [{loadBalancer: {consistentHash: {useSourceIp: true}}}]}}]"): "client-ip",
		contour("strategy: Cookie"): "cookie X-Contour-Session-Affinity",
		contour("strategy: Random"): "",
		contour("strategy: RequestHash, requestHashPolicies: [{headerHashOptions: {headerName: A}, terminal: true}, {headerHashOptions: {headerName: B}}, {hashSourceIP: true}]"): "header:A,header:B+client-ip,header:B,client-ip",
		object("traefik.io/v1alpha1", "IngressRoute", "", "routes: [{services: [{name: web, sticky: {cookie: {secure: true, sameSite: none}}}]}]"):                                "cookie ; SameSite=none; Secure",
		route("", ""): "cookie",
		route("router.openshift.io/cookie_name: r", "tls: {termination: edge}"): "cookie r; Secure",
		route("", "tls: {termination: passthrough}"):                            "client-ip",
		route("haproxy.router.openshift.io/disable_cookies: 'true'", ""):        "",
		object("networking.istio.io/v1", "VirtualService", "", ""):              "",
	} {
		report, text := reportOf(t, manifest, Options{AsLimpet: true})
		if len(report.Findings) != 1 || report.Findings[0].Code != CodeKindNotServed || (report.Findings[0].Severity == finding.Error) != (want != "") {
			t.Errorf("%s%s", manifest, text)
		}
		got, annotations := "", ""
		for _, q := range report.Equivalents {
			got += strings.TrimSpace(q.Annotations[native.AnnotationAffinity] + " " + q.Annotations[native.AnnotationCookie])
			if _, annotations, _ = strings.Cut(report.Findings[0].Fix, "\n"); q.Service != objects.Service.Ref("default", "web") {
				t.Errorf("%sis for %s", manifest, q.Service)
			}
		}
		if got != want {
			t.Errorf("%sgives %q, want %q", manifest, got, want)
		}
		// The advice, as it is printed, must be what Limpet takes.
		if after, text := reportOf(t, service("web", strings.ReplaceAll(annotations, "\n", ", "), "")+routed("a", "limpet", ""), Options{}); len(after.Findings) > 0 || (after.Paths[0].Affinity == "") != (want == "") {
			t.Errorf("with the advice for %s%s", manifest, text)
		}
	}
}

func TestSkippedObjectsAreNamed(t *testing.T) {
	_, text := reportOf(t, service("web", "", "")+"---\n{apiVersion: batch/v1, kind: Job, metadata: {name: j}}\n"+
		"---\n{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: r}, spec: {parentRefs: [{name: envoy}]}}\n"+
		"---\n{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: envoy}, spec: {gatewayClassName: eg}}\n", Options{})
	if want := "No findings in 1 object with 0 Ingress paths.\nNot examined: Gateway that Limpet does not serve (1), HTTPRoute that Limpet does not serve (1), Job (1).\n"; text != want {
		t.Errorf("got %q, want %q", text, want)
	}
}

func TestAStickySettingThatCannotBeReadIsNoLackOfAffinity(t *testing.T) {
	_, text := reportOf(t, "{apiVersion: projectcontour.io/v1, kind: HTTPProxy, metadata: {name: x}, spec: {routes: [{services: [{name: web}], "+
		"loadBalancerPolicy: {strategy: RequestHash, requestHashPolicies: [{headerHashOptions: {name: X-User}}]}}]}}", Options{})
	if !strings.Contains(text, "cannot read its sticky setting: one of requestHashPolicies has no headerName") {
		t.Error(text)
	}
}
