//go:build lab

package install

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// testAdoption follows "Behind the ingress that you have" in docs/install.md.
func testAdoption(t *testing.T, c *cluster.Cluster) {
	host, _ := addApp(c, "shop")
	restrict(c, "shop")
	c.Apply(ingress("shop", "app", "traefik", host))
	addr := fmt.Sprint("127.0.0.1:", cluster.FreePort())
	url := "http://" + addr
	traefik := process.Command(t, "traefik", "--entryPoints.web.address="+addr, "--providers.providersThrottleDuration=100ms",
		"--providers.kubernetesIngress.namespaces=shop", "--global.checkNewVersion=false")
	traefik.Env = append(traefik.Env, "KUBECONFIG="+c.Kubeconfig)
	c.Apply(`{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: traefik}, spec: {controller: traefik.io/ingress-controller}}`)
	process.StartCmd(t, traefik)
	process.Eventually(t, "Traefik to serve the app", func() bool { return get(url, host, nil).pod != "" })

	done := make(chan struct{})
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer close(done)
	traffic.Go(func() {
		for range 100_000 {
			if a := get(url, host, nil); a.status != http.StatusOK {
				t.Errorf("a request failed on the way in or out: %+v", a)
				return
			}
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	})

	helm(t, c, "shop", "install", "limpet", deployPath(t, "chart"),
		"--set", "image=limpet,singleNamespace=true,service.publish=false,trustedProxies={10.240.0.0/16}")
	if manifest := helm(t, c, "shop", "get", "manifest", "limpet"); strings.Contains(manifest, "ClusterRole") || strings.Contains(manifest, "Class\n") {
		t.Errorf("a release for one namespace made something cluster-wide:\n%s", manifest)
	}
	if !allowed(t, c, "shop:limpet", "shop", "get secrets") || allowed(t, c, "shop:limpet", "default", "get secrets") {
		t.Error("the account should read Secrets in its own namespace, and only there")
	}
	valkey := runDeployment(t, c, "shop", "limpet-valkey")
	limpet := runDeployment(t, c, "shop", "limpet")
	c.WaitForEndpoints("shop", "limpet", 1)
	if strings.Contains(limpet.Output(), "allow get on the Namespace") {
		t.Error("the account should read its own Namespace, whose UID keeps its pins apart")
	}
	point := func(service string) {
		c.Kubectl("-n", "shop", "patch", "ingress", "app", "--type=json", "-p",
			`[{"op": "replace", "path": "/spec/rules/0/http/paths/0/backend/service", "value": {"name": "`+service+`", "port": {"number": 80}}}]`)
	}

	point("limpet")
	sessions := beginSessions(t, url, host)
	if n := moved(t, url, host, sessions); n > 0 {
		t.Errorf("behind Traefik, %d requests left their pod", n)
	}

	point("app")
	process.Eventually(t, "Traefik to balance by itself again", func() bool { return moved(t, url, host, sessions) > 0 })
	limpet.stop(t)
	valkey.stop(t)
	helm(t, c, "shop", "uninstall", "limpet")
}
