//go:build lab

package install

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// testRequestRules is given a default install, which is behind a proxy and has a read-only root.
func testRequestRules(t *testing.T, c *cluster.Cluster, url string) {
	for name, annotation := range map[string]string{"private": "allowlist-source-range: 0.0.0.0/0", "uploads": "proxy-body-size: '0'"} {
		c.Apply(strings.Replace(ingress("plain", name, "limpet", name), "namespace:", "annotations: {nginx.ingress.kubernetes.io/"+annotation+"}, namespace:", 1))
	}
	process.Eventually(t, "the allow list to close its route", func() bool { return strings.Contains(get(url, "private", nil).body, "misconfigured") })
	process.Eventually(t, "an Event that names the value to set", func() bool {
		return strings.Contains(c.Kubectl("-n", "plain", "get", "events"), "trustedProxies")
	})
	process.Eventually(t, "the route for uploads", func() bool { return get(url, "uploads", nil).pod != "" })

	req, err := http.NewRequest(http.MethodPost, url, io.MultiReader(strings.NewReader(strings.Repeat("x", 8<<20))))
	process.Check(t, err)
	req.Host, req.Close = "uploads", true
	resp, err := http.DefaultClient.Do(req)
	process.Check(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		t.Errorf("a large chunked upload got %s", resp.Status)
	}
}

func TestWhichPeersTheChartTakesForClients(t *testing.T) {
	for set, want := range map[string]string{
		"service.type=ClusterIP":    "--direct-clients=none",
		"service.type=LoadBalancer": "--direct-clients=public",
		"service.type=LoadBalancer,service.externalTrafficPolicy=Cluster": "--direct-clients=none",
		"directClients={public,10.8.0.0/16}":                              "--direct-clients=public,10.8.0.0/16",
		"dns.enabled=true":                                                "--dns-direct-clients=none",
		"dns.enabled=true,dns.upstreams={10.96.0.10}":                     "--dns-direct-clients=all",
	} {
		if out := process.Run(t, "helm", "template", deployPath(t, "chart"), "--set", "image=limpet", "--set", set); !strings.Contains(out, want+`"`) {
			t.Errorf("--set %s does not give %s", set, want)
		}
	}
}
