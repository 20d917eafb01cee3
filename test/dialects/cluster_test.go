//go:build lab

package dialects

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

const inCluster = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: backendconfigs.cloud.google.com}
spec:
  group: cloud.google.com
  scope: Namespaced
  names: {kind: BackendConfig, plural: backendconfigs}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web, annotations: {cloud.google.com/backend-config: '{"default": "c"}'}}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: http}]}
---
{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {auth: "ali:{PLAIN}open sesame"}}
`

func TestOnACluster(t *testing.T) {
	c := cluster.Start(t)
	c.Apply(inCluster)
	ours := notes{"kubernetes.io/ingress.class": "limpet"}
	c.Apply(ingress("gke", ours, "gke / web") +
		ingress("bad", ours.with(byCookie).with(notes{"session-cookie-name": "my cookie"}), "bad / web") +
		ingress("guarded", ours.with(notes{"auth-type": "basic", "auth-secret": "users", "auth-url": "http://web.default.svc", "auth-response-headers": echo.Header}), "guarded / web"))
	c.AddPods("web", 0, 3)
	c.WaitForEndpoints("default", "web", 3)
	secret := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secret, []byte("a secret for one test"), 0o600); err != nil {
		t.Fatal(err)
	}
	limpet := process.Start(t, process.Limpet(t), "serve", "--kubeconfig", c.Kubeconfig,
		"--http", "127.0.0.1:0", "--https", "off", "--admin", "off", "--control", "off", "--cookie-secret-file", secret)
	s := &site{t: t, plain: limpet.Listening("http"), client: http.DefaultClient}

	process.Eventually(t, "each finding is an Event on its object", func() bool {
		events := c.Kubectl("get", "events", "-o", `jsonpath={range .items[*]}{.involvedObject.kind} {.involvedObject.name}: {.message}{"\n"}{end}`)
		return regexp.MustCompile(`Ingress bad: .*not a valid cookie name.*use up to`).MatchString(events) &&
			regexp.MustCompile(`Service web: .*no BackendConfig "c".*create it`).MatchString(events)
	})
	equal(t, "without the BackendConfig", s.get("gke/").status, http.StatusServiceUnavailable)
	c.Apply(backendConfig("c", generated))
	process.Eventually(t, "the BackendConfig is read", func() bool { return s.get("gke/").status == http.StatusOK })

	first := s.get("gke/")
	equal(t, "cookie", attributes(t, first), "GCLB=; Path=/; HttpOnly")
	for range 10 {
		equal(t, "pod", s.get("gke/", first.cookie()).header.Get(echo.Header), first.header.Get(echo.Header))
	}
	equal(t, "the default name stands in", strings.HasPrefix(attributes(t, s.get("bad/")), "INGRESSCOOKIE="), true)
	equal(t, "without a password", s.get("guarded/").status, http.StatusUnauthorized)
	equal(t, "with it, and the auth service's consent", s.get("guarded/", basic("ali:open sesame")).status, http.StatusOK)
}
