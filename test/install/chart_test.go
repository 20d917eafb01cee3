//go:build lab

package install

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func TestInstall(t *testing.T) {
	c := cluster.Start(t, cluster.GuardSystemPriority)
	t.Run("plain manifest", func(t *testing.T) { testPlainManifest(t, c.For(t)) })
	t.Run("single namespace, behind Traefik", func(t *testing.T) { testAdoption(t, c.For(t)) })
	t.Run("secrets", func(t *testing.T) { testSecretsOutliveTheRendering(t, c.For(t)) })
	t.Run("rollout", func(t *testing.T) { testRollout(t, c.For(t)) })
	t.Run("removing the agent", func(t *testing.T) { testAgentRemoval(t, c.For(t)) })
	t.Run("everything enabled", func(t *testing.T) { testEverything(t, c.For(t)) })
}

func helm(t *testing.T, c *cluster.Cluster, namespace string, args ...string) string {
	t.Helper()
	cmd := process.Command(t, "helm", append(args, "--kubeconfig", c.Kubeconfig, "--namespace", namespace)...)
	cmd.Env = append(cmd.Env, "HOME="+t.TempDir())
	p := process.StartCmd(t, cmd)
	process.Eventually(t, "helm to end", func() bool {
		runJobs(t, c, namespace) // which it waits for
		return p.Exited()
	})
	if p.Wait() != 0 {
		t.Fatalf("helm %s failed", args)
	}
	return p.Output()
}

// addApp adds a Service "app" with three pods and a cookie, and an Ingress for NAMESPACE.example.com.
func addApp(c *cluster.Cluster, namespace string) (host string, pods []*cluster.Pod) {
	c.AddNamespace(namespace)
	host = namespace + ".example.com"
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: app, namespace: %s, annotations: {limpet.dev/affinity: cookie}}
spec: {selector: {app: app}, ports: [{port: 80, targetPort: 7000}]}
`, namespace) + ingress(namespace, "app-sticky", "limpet", host))
	for i := range 3 {
		pods = append(pods, c.AddPod(cluster.PodSpec{
			Name: fmt.Sprint("app-", i), Namespace: namespace, Labels: map[string]string{"app": "app"}, Ports: []uint16{7000},
		}))
	}
	c.WaitForEndpoints(namespace, "app", 3)
	return host, pods
}

func ingress(namespace, name, class, host string) string {
	return fmt.Sprintf(`---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: %s, namespace: %s}
spec:
  ingressClassName: %s
  rules: [{host: %s, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}]}}]
`, name, namespace, class, host)
}

// restrict has the API server refuse pods that fall short of the strictest Pod Security Standard.
func restrict(c *cluster.Cluster, namespace string) {
	c.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: ` + namespace + `, labels: {pod-security.kubernetes.io/enforce: restricted}}}`)
}

func testPlainManifest(t *testing.T, c *cluster.Cluster) {
	restrict(c, "limpet")
	c.Kubectl("apply", "-f", deployPath(t, "limpet.yaml"))
	runJobs(t, c, "limpet")
	secrets := secretsOf(t, c, "limpet")
	valkey := runDeployment(t, c, "limpet", "limpet-valkey")
	host, _ := addApp(c, "plain")
	first := runDeployment(t, c, "limpet", "limpet")
	sessions := beginSessions(t, "http://"+first.addr(8080), host)
	testRequestRules(t, c, "http://"+first.addr(8080))
	first.stop(t)

	c.Kubectl("-n", "limpet", "delete", "job", "limpet-secrets") // as its time to live does
	c.Kubectl("apply", "-f", deployPath(t, "limpet.yaml"))
	runJobs(t, c, "limpet")
	if again := secretsOf(t, c, "limpet"); len(secrets) != 2 || !maps.Equal(again, secrets) {
		t.Errorf("the secrets were %q, and after another apply %q", secrets, again)
	}
	second := runDeployment(t, c, "limpet", "limpet")
	if n := moved(t, "http://"+second.addr(8080), host, sessions); n > 0 {
		t.Errorf("another replica moved %d requests", n)
	}
	second.stop(t)
	valkey.stop(t)
	runStatefulSet(t, c, "limpet", "limpet-hold").stop(t)

	for _, verb := range []string{"create pods", "patch pods", "delete pods", "update services", "delete secrets", "update secrets", "update configmaps", "patch nodes"} {
		if allowed(t, c, "limpet:limpet", "plain", verb) {
			t.Errorf("the account may %s", verb)
		}
	}
	c.Kubectl("delete", "-f", deployPath(t, "limpet.yaml"))
}

func allowed(t *testing.T, c *cluster.Cluster, account, namespace, action string) bool {
	t.Helper()
	verb, resource, _ := strings.Cut(action, " ")
	review, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + account,
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Resource: resource},
		},
	}, metav1.CreateOptions{})
	process.Check(t, err)
	return review.Status.Allowed
}

// everything makes Limpet use each of its rights and doors.
const everything = `
apiVersion: v1
kind: Secret
metadata: {name: tls, namespace: full}
type: kubernetes.io/tls
data: {tls.crt: %s, tls.key: %s}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: secure, namespace: full, annotations: {limpet.dev/affinity: "header:X-Room", limpet.dev/on-failur: move}}
spec:
  ingressClassName: limpet
  tls: [{hosts: [secure.example.com], secretName: tls}]
  rules: [{host: secure.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}]}}]
---
apiVersion: v1
kind: Service
metadata: {name: ports, namespace: full, annotations: {limpet.dev/affinity: client-ip, limpet.dev/listen: "1000"}}
spec: {clusterIP: 10.96.7.7, selector: {app: app}, ports: [{port: 1000, targetPort: 7000}]}
---
apiVersion: v1
kind: Service
metadata: {name: broken, namespace: full, annotations: {limpet.dev/listen: "one"}}
spec: {ports: [{port: 1}]}
---
apiVersion: v1
kind: Service
metadata: {name: headless, namespace: full}
spec: {clusterIP: None, sessionAffinity: ClientIP, selector: {app: app}, ports: [{port: 7000}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gateway, namespace: full}
spec: {gatewayClassName: limpet, listeners: [{name: http, protocol: HTTP, port: 80, hostname: "*.routes.example.com"}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: route, namespace: full}
spec: {parentRefs: [{name: gateway}], hostnames: [web.routes.example.com], rules: [{backendRefs: [{name: app, port: 80}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: route, namespace: full}
spec: {parentRefs: [{name: gateway}], hostnames: [grpc.routes.example.com], rules: [{backendRefs: [{name: app, port: 80}]}]}
---
apiVersion: gateway.networking.x-k8s.io/v1alpha1
kind: XBackendTrafficPolicy
metadata: {name: policy, namespace: full}
spec: {targetRefs: [{group: "", kind: Service, name: app}], sessionPersistence: {type: Cookie, sessionName: route}}
`

func testEverything(t *testing.T, c *cluster.Cluster) {
	module := strings.TrimSpace(process.Run(t, "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api"))
	for _, kind := range []string{"gatewayclasses", "gateways", "httproutes", "grpcroutes", "referencegrants", "xbackendtrafficpolicies"} {
		c.ApplyFiles(filepath.Join(module, "config/crd/experimental/*_"+kind+".yaml"))
	}
	helm(t, c, "edge", "install", "limpet", deployPath(t, "chart"), "--create-namespace", "--set", "image=limpet,accessLog=true,resources.limits.memory=1Gi",
		"--set", "service.type=LoadBalancer,dns.enabled=true,agent.enabled=true,agent.clusterCIDRs={10.244.0.0/16}",
		"--set", "streamPorts={1000,5004-5006/udp},gatewayPorts={8000},trustedProxies={192.0.2.0/24,2001:db8::/32}")
	host, pods := addApp(c, "full")
	certificate, key, err := cert.GenerateSelfSignedCertKey("secure.example.com", nil, nil)
	process.Check(t, err)
	c.Apply(fmt.Sprintf(everything, base64.StdEncoding.EncodeToString(certificate), base64.StdEncoding.EncodeToString(key)))

	valkey := runDeployment(t, c, "edge", "limpet-valkey")
	if out := process.Run(t, "valkey-cli", "ping"); !strings.Contains(out, "NOAUTH") {
		t.Errorf("without the password, Valkey said %q", out)
	}
	gateway, agent := runDeployment(t, c, "edge", "limpet"), runDaemonSet(t, c, "edge", "limpet-agent")
	prometheus := startPrometheus(t, gateway.addr(9090), agent.addr(9465))
	url := "http://" + gateway.addr(8080)
	sessions := beginSessions(t, url, host)

	for what, works := range map[string]func() bool{
		"TLS": func() bool {
			a := get("https://"+gateway.addr(8443), "secure.example.com", http.Header{"X-Room": {"7"}})
			return a.pod != "" && slices.Contains(a.certified, "secure.example.com")
		},
		"the HTTPRoute":   func() bool { return get(url, "web.routes.example.com", nil).pod != "" },
		"the stream door": func() bool { return get("http://"+gateway.addr(1000), "", nil).pod != "" },
		"the DNS door": func() bool {
			reply, err := dns.Exchange(new(dns.Msg).SetQuestion("headless.full.svc.cluster.local.", dns.TypeA), gateway.addr(5353))
			return err == nil && len(reply.Answer) == 1
		},
		"the agent's rules": func() bool { return strings.Contains(process.Run(t, "nft", "list", "ruleset"), "10.96.7.7") },
	} {
		process.Eventually(t, what, works)
	}
	const address = "203.0.113.7"
	c.Kubectl("-n", "edge", "patch", "service", "limpet", "--subresource=status", "-p", `{"status": {"loadBalancer": {"ingress": [{"ip": "`+address+`"}]}}}`)
	for path, want := range map[string]string{
		"/apis/networking.k8s.io/v1/namespaces/full/ingresses/secure":                        address,
		"/apis/gateway.networking.k8s.io/v1/gatewayclasses/limpet":                           `"status":"True"`,
		"/apis/gateway.networking.k8s.io/v1/namespaces/full/gateways/gateway":                address,
		"/apis/gateway.networking.k8s.io/v1/namespaces/full/httproutes/route":                "limpet.dev/gateway",
		"/apis/gateway.networking.k8s.io/v1/namespaces/full/grpcroutes/route":                "limpet.dev/gateway",
		"/apis/gateway.networking.x-k8s.io/v1alpha1/namespaces/full/xbackendtrafficpolicies": "limpet.dev/gateway",
		"/api/v1/namespaces/full/events":                                                     "on-failur",
	} {
		process.Eventually(t, want+" in "+path, func() bool {
			body, err := c.Client.Discovery().RESTClient().Get().AbsPath(path).DoRaw(t.Context())
			return err == nil && strings.Contains(string(body), want)
		})
	}

	// A move and an error give every panel something to show.
	pods[0].Crash()
	pods[0].SetReady(false)
	process.Eventually(t, "sessions to move", func() bool { return moved(t, url, host, sessions) > 0 })
	get(url, "unknown.example.com", nil)
	testMonitoring(t, prometheus, func() {
		valkey.stop(t)
		get("https://"+gateway.addr(8443), "secure.example.com", http.Header{"X-Room": {"8"}})
	})
	valkey = runDeployment(t, c, "edge", "limpet-valkey")
	pods[0].Revive()
	pods[0].SetReady(true)
	c.WaitForEndpoints("full", "app", 3)
	gateway.stop(t)
	agent.stop(t)

	// What limpet hold has filled in must outlast an upgrade, or held pods would go meanwhile.
	c.Kubectl("-n", "full", "annotate", "service", "app", "limpet.dev/hold=30m")
	runStatefulSet(t, c, "edge", "limpet-hold").stop(t)
	filledIn := func() string {
		return c.Kubectl("get", "validatingwebhookconfiguration", "limpet-hold", "-o", "jsonpath={.webhooks}") + string(secretData(t, c, "edge", "limpet-hold")["path"])
	}
	before := filledIn()
	helm(t, c, "edge", "upgrade", "limpet", deployPath(t, "chart"), "--reuse-values", "--set", "cookieSecret.keys={next,secret},agent.cleanup=true")
	if after := filledIn(); after != before || !strings.Contains(after, "caBundle") || !strings.Contains(after, `"values":["full"]`) {
		t.Errorf("the webhooks were\n%s\nand after an upgrade\n%s", before, after)
	}
	gateway, agent = runDeployment(t, c, "edge", "limpet"), runDaemonSet(t, c, "edge", "limpet-agent")
	if n := moved(t, "http://"+gateway.addr(8080), host, sessions); n > 0 {
		t.Errorf("an upgrade that added a cookie secret moved %d requests", n)
	}
	if rules := process.Run(t, "nft", "list", "ruleset"); rules != "" {
		t.Errorf("after agent.cleanup:\n%s", rules)
	}
	gateway.stop(t)
	agent.stop(t)
	valkey.stop(t)

	helm(t, c, "edge", "uninstall", "limpet")
	kinds := "deploy,ds,job,svc,sa,pdb,netpol,role,rolebinding,priorityclass,clusterrole,clusterrolebinding,ingressclass,gatewayclass," +
		"sts,validatingwebhookconfiguration,validatingadmissionpolicy,validatingadmissionpolicybinding"
	if left := c.Kubectl("-n", "edge", "get", kinds, "-l", "app.kubernetes.io/name=limpet", "-o", "name"); left != "" {
		t.Errorf("left after uninstalling:\n%s", left)
	}
}
