//go:build lab

package install

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// testRollout runs a release with pins in memory behind a load balancer.
func testRollout(t *testing.T, c *cluster.Cluster) {
	host, pods := addApp(c, "rollout")
	helm(t, c, "rollout", "install", "limpet", deployPath(t, "chart"), "--set",
		"image=limpet,singleNamespace=true,service.type=LoadBalancer,pins.store=memory,shutdownDelaySeconds=12")
	gateway := runDeployment(t, c, "rollout", "limpet")
	hasEvent := func(words ...string) func() bool {
		return func() bool {
			events, err := c.Client.CoreV1().Events("rollout").List(t.Context(), metav1.ListOptions{})
			process.Check(t, err)
			text := fmt.Sprint(events.Items)
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
		}
	}

	t.Run("no stream port is open", func(t *testing.T) {
		c.For(t).Kubectl("-n", "rollout", "annotate", "service", "app", "limpet.dev/listen=2000:80")
		process.Eventually(t, "an Event about the port", hasEvent("port 2000 is outside"))
		if a := get("http://"+gateway.addr(2000), "", nil); a.status != 0 {
			t.Errorf("the port answered %+v", a)
		}
	})

	t.Run("a second replica needs a store", func(t *testing.T) {
		c := c.For(t)
		c.Kubectl("-n", "rollout", "annotate", "ingress", "app-sticky", "limpet.dev/affinity=header:X-Room")
		other := c.AddPod(cluster.PodSpec{Name: "other-replica", Namespace: "rollout", Labels: gateway.pod.Labels, NoEcho: true})
		process.Eventually(t, "an Event about the route", hasEvent("app-sticky", "each keep their own pins"))
		other.Remove()
	})

	t.Run("the drain hook", func(t *testing.T) {
		pods[1].Terminate()
		for path, want := range map[string]string{
			"rollout/app-9": "404 Limpet serves no pod",
			"default/app-0": "404 Limpet serves no pod",
			"rollout/app-0": "200 restart",
			"rollout/app-1": "200 deadline",
		} {
			a := get("http://"+gateway.addr(9090)+"/drain/"+path+"?quiet=1h&timeout=1s", "", nil)
			if got := fmt.Sprint(a.status, " ", a.body); !strings.HasPrefix(got, want) {
				t.Errorf("for %s the hook said %q, want %q", path, got, want)
			}
		}
	})

	// The test stands in for a cloud balancer that sends to the node for some time more, and for
	// kube-proxy there, which has no pod to give a connection to unless the last one is serving.
	t.Run("a slow balancer loses no connection", func(t *testing.T) {
		const lag = 8 * time.Second // longer than three readiness probes
		serving := func() bool {
			list, err := c.Client.DiscoveryV1().EndpointSlices("rollout").List(t.Context(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=limpet"})
			process.Check(t, err)
			return slices.ContainsFunc(list.Items, func(slice discoveryv1.EndpointSlice) bool {
				return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return *e.Conditions.Serving })
			})
		}
		c.WaitForEndpoints("rollout", "limpet", 1)
		sent, lost := 0, 0
		gateway.terminate(t, func(since time.Duration) {
			if since < lag {
				if sent++; !serving() || get("http://"+gateway.addr(8080), host, nil).status != http.StatusOK {
					lost++
				}
			}
		})
		if lost > 0 || sent == 0 {
			t.Errorf("%d of %d connections were lost", lost, sent)
		}
	})
	helm(t, c, "rollout", "uninstall", "limpet")
}
