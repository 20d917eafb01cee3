//go:build lab

package gateway

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const shop = `
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: second}
spec: {controllerName: example.com/second}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: second
  listeners: [{name: http, port: 80, protocol: HTTP}]
---
{apiVersion: v1, kind: Service, metadata: {name: blue}, spec: {selector: {app: blue}, ports: [{port: 80, targetPort: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: green}, spec: {selector: {app: green}, ports: [{port: 80, targetPort: 8080}]}}
---
apiVersion: gateway.networking.x-k8s.io/v1alpha1
kind: XBackendTrafficPolicy
metadata: {name: sticky}
spec:
  targetRefs: [{group: "", kind: Service, name: blue}]
  sessionPersistence: {sessionName: "%s"}
`

const shopRoute = `
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: theirs}, {name: %s}]
  rules: [{backendRefs: [{name: blue, port: 80, weight: %d}, {name: green, port: 80, weight: %d}]}]
`

const theirStatus = `{"status": {"parents": [{"parentRef": {"name": "theirs"}, "controllerName": "example.com/other", "conditions":
[{"type": "Accepted", "status": "True", "reason": "Accepted", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}]}}`

// testReplicas runs two replicas as they are deployed: on --http, behind one
// address, with no more rights than the manual asks for.
func testReplicas(t *testing.T, c *cluster.Cluster) {
	c.Apply(fmt.Sprintf(shop, "shop"))
	c.Apply(fmt.Sprintf(shopRoute, "edge", 1, 0))
	c.Kubectl("patch", "httproute", "shop", "--subresource=status", "--type=merge", "-p", theirStatus)
	c.AddPods("blue", 0, 3)
	c.AddPods("green", 0, 2)
	c.WaitForEndpoints("default", "blue", 3)
	c.WaitForEndpoints("default", "green", 2)

	groups := []string{"gateway.networking.k8s.io", "gateway.networking.x-k8s.io"}
	account := c.WriteKubeconfig(c.Account("limpet",
		rbacv1.PolicyRule{APIGroups: slices.Concat(groups, []string{"", "discovery.k8s.io", "networking.k8s.io"}), Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}},
		rbacv1.PolicyRule{APIGroups: groups, Resources: []string{"*/status"}, Verbs: []string{"update"}},
		rbacv1.PolicyRule{APIGroups: []string{"", "events.k8s.io"}, Resources: []string{"events"}, Verbs: []string{"create", "update", "patch"}},
	))
	secret := secretFile(t)
	start := func() string {
		return serve(t, "--kubeconfig", account, "--cookie-secret-file", secret,
			"--gateway-controller", "example.com/second", "--publish-address", "192.0.2.1")
	}
	get := func(object, path string) string { return c.Kubectl("get", object, "-o", "jsonpath="+path) }
	await := func(object, path, want string) {
		t.Helper()
		process.Eventually(t, object+" to have "+want, func() bool { return strings.Contains(get(object, path), want) })
	}
	const parents = `{range .status.parents[*]}{.controllerName}:{.conditions[0].status}:{.conditions[0].observedGeneration} {end}.`

	replicas := []string{start()}
	await("gateway/edge", `{.status.addresses[0].value} {.status.conditions[*].status} {.status.listeners[0].attachedRoutes}`, "192.0.2.1 True True True 1")
	await("httproute/shop", parents, "example.com/other:True: example.com/second:True:1 .")
	await("xbackendtrafficpolicy/sticky", `{.status.ancestors[*].ancestorRef.name} {.status.ancestors[*].conditions[*].reason}`, "edge Accepted")
	version := get("gateway/edge", "{.metadata.resourceVersion}")
	replicas = append(replicas, start())

	sessions := open(t, replicas, "/", 30)
	c.Apply(fmt.Sprintf(shopRoute, "edge", 0, 1))
	for _, replica := range replicas {
		awaitPod(t, replica, "/", "green")
	}
	await("httproute/shop", parents, "example.com/other:True: example.com/second:True:2 .")
	sessions.mustHold(t, replicas)
	if now := get("gateway/edge", "{.metadata.resourceVersion}"); now != version {
		t.Errorf("the Gateway went from version %s to %s, though nothing about it changed", version, now)
	}

	c.Apply(fmt.Sprintf(shop, "my shop"))
	await("xbackendtrafficpolicy/sticky", `{.status.ancestors[*].conditions[*].message}`, `"my shop" is not a valid name; fix: `)
	await("events", `{range .items[*]}{.involvedObject.name} {.message}{end}`, `"my shop" is not a valid name`)

	c.Apply(`{apiVersion: gateway.networking.k8s.io/v1, kind: BackendTLSPolicy, metadata: {name: verified},
  spec: {targetRefs: [{group: "", kind: Service, name: green}], validation: {hostname: green.test, wellKnownCACertificates: System}}}`)
	await("backendtlspolicy/verified", `{.status.ancestors[*].ancestorRef.name} {.status.ancestors[*].conditions[*].reason}`, "edge Accepted ResolvedRefs")

	c.Apply(fmt.Sprintf(shopRoute, "elsewhere", 0, 1))
	await("httproute/shop", parents, "example.com/other:True: .")
	await("xbackendtrafficpolicy/sticky", `{.status.ancestors}`, "[]")
}
