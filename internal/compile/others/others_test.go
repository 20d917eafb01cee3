package others_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/others"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/source/files"
)

const (
	azure   = "appgw.ingress.kubernetes.io/"
	alb     = "alb.ingress.kubernetes.io/"
	groups  = alb + "target-group-attributes: "
	nlb     = "service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: "
	jc      = "haproxy-ingress.github.io/"
	traefik = "traefik.ingress.kubernetes.io/"
	tSticky = traefik + "service.sticky.cookie"
	nginx   = "nginx.ingress.kubernetes.io/"
)

func service(annotations string) string {
	return "---\n{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {" + annotations + "}}, spec: {ports: [{port: 80}]}}\n"
}

func ingress(name, path, annotations string) string {
	return fmt.Sprintf("---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, annotations: {%s}}, spec: {rules: [{host: h.test, "+
		"http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}\n", name, annotations, path)
}

func setOf(t testing.TB, text string) *objects.Set {
	t.Helper()
	changes, findings := files.Decode("test.yaml", []byte(text))
	if len(findings) > 0 {
		t.Fatal(findings)
	}
	set := new(objects.Set)
	for _, c := range changes {
		set.Apply(c)
	}
	return set
}

func compiled(t testing.TB, text string) (*compile.Result, map[string]*snapshot.Rule) {
	t.Helper()
	result, rules := compile.Compile(setOf(t, text), compile.Options{FromFiles: true}), map[string]*snapshot.Rule{}
	for _, u := range result.Snapshot.Uses() {
		rules[u.Owner.Name] = u.Rule
	}
	return result, rules
}

// describe gives the sources, and the cookie's attributes that are not the usual ones.
func describe(p snapshot.Policy) string {
	words := []string{snapshot.Describe(p.Sources)}
	if c := p.Cookie; p.Has(snapshot.IssuedCookie) {
		if strings.HasPrefix(c.Name, "limpet-") {
			c.Name = "own"
		}
		words = append(words, c.Name, strings.TrimSuffix(c.Path, "/"), c.Domain, c.SameSite,
			map[bool]string{true: c.MaxAge.String()}[c.MaxAge > 0], map[bool]string{true: "secure"}[c.Secure], map[bool]string{false: "scripts"}[c.HTTPOnly])
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestAffinity(t *testing.T) {
	for _, c := range []struct{ onIngress, onService, want string }{
		{azure + `cookie-based-affinity: "true"`, "", "cookie ApplicationGatewayAffinity"},
		{azure + `cookie-based-affinity: "True", ` + azure + `cookie-based-affinity-distinct-name: "true"`, "", "cookie own"},
		{azure + `cookie-based-affinity: "false"`, "", ""},
		{groups + `"stickiness.enabled=true"`, "", "cookie AWSALB 24h0m0s"},
		{groups + `"slow_start.duration_seconds=30, stickiness.enabled=true,stickiness.lb_cookie.duration_seconds=600"`, "", "cookie AWSALB 10m0s"},
		{"", groups + `"stickiness.enabled=true,stickiness.type=app_cookie,stickiness.app_cookie.cookie_name=sid,stickiness.app_cookie.duration_seconds=60"`, "cookie AWSALBAPP 1m0s"},
		{groups + `"stickiness.enabled=true"`, groups + `"stickiness.enabled=false"`, ""},
		{"", nlb + `"stickiness.enabled=true,stickiness.type=source_ip"`, "client-ip"},
		{"cookie-persistence: pod", "", "cookie pod"},
		{"cookie-persistence: bare, haproxy.org/cookie-persistence: usual, haproxy.com/cookie-persistence: other", "", "cookie usual"},
		{"haproxy.org/cookie-persistence: a", "haproxy.com/cookie-persistence: b, haproxy.org/load-balance: source", "cookie b"},
		{"haproxy.org/load-balance: source", "", "client-ip"},
		{"haproxy.org/load-balance: hdr(X-User)", "", "header:X-User"},
		{"haproxy.org/load-balance: url_param(room)", "", "query:room"},
		{jc + "balance-algorithm: url_param room", "", "query:room"},
		{jc + "balance-algorithm: uri", "", "path:/{key...}"},
		{jc + "balance-algorithm: leastconn", "", ""},
		{jc + "affinity: cookie", "", "cookie INGRESSCOOKIE"},
		{"ingress.kubernetes.io/affinity: cookie, ingress.kubernetes.io/session-cookie-name: r", "", "cookie r"},
		{jc + `affinity: cookie, ` + jc + `session-cookie-same-site: "true", ` + jc + "session-cookie-domain: h.test", "", "cookie INGRESSCOOKIE h.test None secure"},
		{jc + "affinity: cookie, " + jc + "session-cookie-name: JSESSIONID, " + jc + "session-cookie-strategy: prefix", "", "cookie own"},
		{"", tSticky + `: "true"`, "cookie own"},
		{"", tSticky + ".name: r, " + tSticky + `.httpOnly: "false", ` + tSticky + ".samesite: lax, " + tSticky + `.maxage: "90"`, "cookie r Lax 1m30s scripts"},
		{"", tSticky + `: "false", ` + tSticky + ".name: r", ""},
		{"", traefik + `affinity: "true", ` + traefik + "session-cookie-name: r", "cookie r"},
		{`nginx.org/sticky-cookie-services: "serviceName=api x;serviceName=web pod expires=1d2h path=/app secure;"`, "", "cookie pod /app 26h0m0s secure"},
		{`nginx.com/sticky-cookie-services: "serviceName=api x"`, "", ""},
		{"nginx.org/lb-method: ip_hash", "", "client-ip"},
		{"nginx.org/lb-method: hash $http_x_user consistent", "", "header:x-user"},

		// Limpet's and ingress-nginx's annotations outrank these.
		{"cookie-persistence: pod", "limpet.dev/affinity: none", ""},
		{"cookie-persistence: pod", "limpet.dev/cookie: mine", "cookie mine"},
		{"cookie-persistence: pod, " + nginx + "affinity: cookie", "", "cookie INGRESSCOOKIE"},
		{"", nlb + "stickiness.enabled=true, limpet.dev/affinity: host", "host"},
	} {
		result, rules := compiled(t, service(c.onService)+ingress("a", "/", c.onIngress))
		if got := describe(rules["a"].Backends[0].Policy); !strings.EqualFold(got, c.want) || len(result.Findings) > 0 {
			t.Errorf("{%s} {%s}: got %q, want %q; %v", c.onIngress, c.onService, got, c.want, result.Findings)
		}
	}
}

func TestOnlyHAProxySharesAffinityBetweenIngresses(t *testing.T) {
	for annotation, want := range map[string]string{"cookie-persistence: pod": "cookie pod", groups + "stickiness.enabled=true": ""} {
		_, rules := compiled(t, service("")+ingress("a", "/ws", "")+ingress("b", "/", annotation))
		if got := describe(rules["a"].Backends[0].Policy); got != want {
			t.Errorf("beside %s: got %q, want %q", annotation, got, want)
		}
	}
}

func TestANetworkBalancersAffinityHoldsOnAStreamPort(t *testing.T) {
	result, _ := compiled(t, service(nlb+`stickiness.enabled=true, limpet.dev/listen: "9000:80"`))
	if got := describe(result.Snapshot.Streams[0].Target.Policy); got != "client-ip" {
		t.Errorf("got %q", got)
	}
}

func TestFindings(t *testing.T) {
	for _, c := range []struct {
		onIngress, onService, want string
		status                     int
	}{
		{azure + "cookie-based-affinity: enabled", "", "error bad-value", 0},
		{azure + `cookie-based-afinity: "true"`, "", "error unknown-annotation", 0},
		{groups + `"stickiness.enabled=true,stickiness.lb_cookie.duration_seconds=0"`, "", "error bad-value", 0},
		{groups + "stickiness", "", "error bad-value", 0},
		{`cookie-persistence: "a;b"`, "", "error bad-value", 0},
		{"haproxy.org/load-balance: rdp-cookie", "", "error bad-value", 0},
		{`nginx.org/sticky-cookie-services: "serviceName=web"`, "", "error bad-value", 0},
		{`nginx.org/sticky-cookie-services: "serviceName=web c expires=soon"`, "", "error bad-value", 0},
		{tSticky + `: "true"`, "", "error misplaced-annotation", 0},
		{alb + "backend-protocol: HTTPS", "", "error unsupported", 0},
		{alb + "backend-protocol: HTTP", "", "", 0},
		{alb + "subnets: a", "", "warning unsupported", 0},
		{"ingress.kubernetes.io/url-map: k8s2-um", "", "", 0},

		{alb + "auth-type: oidc", "", "error guard-not-enforced", 503},
		{alb + "auth-type: none", "", "", 0},
		{"", alb + "auth-type: cognito", "error guard-not-enforced", 503},
		{alb + "inbound-cidrs: 10.0.0.0/8", "", "error guard-not-enforced", 503},
		{alb + `inbound-cidrs: "0.0.0.0/0, ::/0"`, "", "", 0},
		{alb + "scheme: internal", "", "error guard-not-enforced", 503},
		{alb + "scheme: internet-facing", "", "", 0},
		{alb + `conditions.web: "[]"`, "", "error guard-not-enforced", 503},
		{alb + "security-grups: sg-1", "", "error guard-not-enforced", 503},
		{traefik + "router.Middlewares: sso@file", "", "error guard-not-enforced", 503},
		{"haproxy.org/a-new-auth-method: x", "", "error guard-not-enforced", 503},
		{"cookie-persistence: c, whitelist: 10.0.0.1", "", "error guard-not-enforced", 503},
		{"whitelist: anyone's word", "", "", 0},
	} {
		result, rules := compiled(t, service(c.onService)+ingress("a", "/", c.onIngress))
		var got []string
		for _, f := range result.Findings {
			got = append(got, fmt.Sprint(f.Severity, " ", f.Code))
		}
		if strings.Join(got, ", ") != c.want || rules["a"].Status != c.status {
			t.Errorf("{%s} {%s}: got %d and %v, want %d and %q", c.onIngress, c.onService, rules["a"].Status, result.Findings, c.status, c.want)
		}
	}
}

func TestOnlyALikeAnnotationOfIngressNginxReplacesAGuard(t *testing.T) {
	for _, c := range []struct {
		name, old, nginx string
		status           int
	}{
		{"whitelist-source-range", "10.0.0.0/8", "10.0.0.0/8", 0},
		{"whitelist-source-range", "10.0.0.0/8", "", 503},
		{"configuration-snippet", "expires 0;", "expires 0;", 0},
		{"configuration-snippet", "deny all;", "expires 0;", 503},
	} {
		both := fmt.Sprintf("ingress.kubernetes.io/%s: %q, nginx.ingress.kubernetes.io/%[1]s: %[3]q", c.name, c.old, c.nginx)
		if _, rules := compiled(t, service("")+ingress("a", "/", both)); rules["a"].Status != c.status {
			t.Errorf("%s: the route answers %d", both, rules["a"].Status)
		}
	}
}

func TestEveryGuardClosesItsRoute(t *testing.T) {
	for _, c := range others.Controllers {
		for _, row := range c.Rows {
			for _, name := range row.Names {
				if row.Level != dialect.Closes || name == "scheme" {
					continue
				}
				annotation := c.Prefixes[0] + name + `: "verify 10.0.0.0/8"`
				if slices.Contains(row.On, "Service") {
					if _, rules := compiled(t, service(annotation)+ingress("a", "/", "")); rules["a"].Status != 503 {
						t.Errorf("%s on a Service leaves the route open", annotation)
					}
				}
				if slices.Contains(row.On, "Ingress") {
					_, rules := compiled(t, service("")+ingress("a", "/a", annotation)+ingress("b", "/", ""))
					if rules["a"].Status != 503 || (rules["b"].Status == 503) != row.ClosesHost {
						t.Errorf("%s: the route answers %d, and its neighbour %d", annotation, rules["a"].Status, rules["b"].Status)
					}
				}
			}
		}
	}
}

func TestNothingLeadsAroundAGuard(t *testing.T) {
	const guard = "nginx.org/basic-auth-secret: users, "
	_, rules := compiled(t, service("")+ingress("a", "/a", guard+"nginx.org/mergeable-ingress-type: master")+ingress("b", "/", ""))
	if rules["b"].Status != 503 {
		t.Error("a minion is served without its master's guard")
	}
	_, rules = compiled(t, service("")+ingress("a", "/", "")+ingress("b", "/", guard+nginx+`canary: "true", `+nginx+`canary-weight: "50"`))
	if rules["a"].Status != 0 || len(rules["a"].Backends) != 1 {
		t.Errorf("beside a guarded canary: %+v", rules["a"])
	}
	result, _ := compiled(t, service("")+ingress("a", "/", guard+`limpet.dev/tls-passthrough: "true"`))
	if result.Snapshot.Passthroughs[0].Closed == "" {
		t.Error("a guarded host is passed through")
	}
}

func FuzzSettings(f *testing.F) {
	for _, seed := range []string{"true", "stickiness.enabled=true,stickiness.lb_cookie.duration_seconds=6", "serviceName=web c expires=9y9M path=/;", "hdr(a)", "hash $arg_a"} {
		f.Add(seed)
	}
	web, _ := objects.Service.Get(setOf(f, service("")), "default", "web")
	f.Fuzz(func(t *testing.T, value string) {
		for _, c := range others.Controllers {
			for name := range c.Table().ByName() {
				s := web.DeepCopy()
				s.Annotations = map[string]string{c.Prefixes[0] + name: value}
				asked := c.Asked(s.Annotations, s)
				if asked == nil {
					continue
				}
				if k := asked.Cookie; len(asked.Sources) != 1 || strings.ContainsAny(k.Name+k.Path+k.Domain+k.SameSite, ";\r\n\x00") || k.MaxAge < 0 || k.MaxAge > 400*24*time.Hour {
					t.Errorf("%s: %q gives %+v", name, value, asked)
				}
			}
		}
	})
}

func TestSharedAffinityYieldsToAnIngressesOwnOnFailure(t *testing.T) {
	_, rules := compiled(t, service("")+ingress("sticky", "/", "nginx.ingress.kubernetes.io/affinity: cookie")+
		ingress("plain", "/plain", "")+ingress("own", "/own", "limpet.dev/on-failure: move"))
	for name, keeps := range map[string]bool{"sticky": true, "plain": true, "own": false} {
		if p := rules[name].Backends[0].Policy; !p.Has(snapshot.IssuedCookie) || p.KeepWhileReady != keeps {
			t.Errorf("%s has %+v", name, p)
		}
	}
}
