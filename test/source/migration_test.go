//go:build lab

package source

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// TestMigration runs Limpet beside a stand-in for another controller: the test writes its status.
func TestMigration(t *testing.T) {
	c := cluster.Start(t)
	const theirs, ours = "203.0.113.9|", "192.0.2.7|"
	class := `{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: nginx}, spec: {controller: k8s.io/ingress-nginx}}`
	service := func(kind string) {
		c.Apply(`{apiVersion: v1, kind: Service, metadata: {name: beside}, spec: {type: ` + kind + `, ports: [{port: 80}]}}`)
	}
	c.Apply(class)
	for _, name := range []string{"reclassed", "cleared", "abandoned"} {
		c.Apply(ingress(name, "nginx"))
		setStatus(t, c, name, `{"ip":"203.0.113.9"}`)
	}
	service("LoadBalancer")
	c.Kubectl("patch", "service", "beside", "--subresource=status", "--type=merge", "-p", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.7"}]}}}`)
	limpet := process.Start(t, process.Limpet(t), "serve", "--kubeconfig", c.Kubeconfig, "--http", "off", "--https", "off", "--admin", "off", "--control", "off",
		"--state-dir", t.TempDir(), "--ingress-class", "nginx,limpet", "--publish-service", "default/beside")
	limpet.WaitFor("leaving another controller's addresses")
	for i := range 2 { // two more passes
		c.Apply(ingress(fmt.Sprint("new-", i), "nginx"))
		awaitStatus(t, c, fmt.Sprint("new-", i), ours)
	}
	for _, name := range []string{"reclassed", "cleared", "abandoned"} {
		awaitStatus(t, c, name, theirs)
	}

	// The three ways in which a migration ends.
	c.Apply(ingress("reclassed", "limpet"))
	awaitStatus(t, c, "reclassed", ours)
	setStatus(t, c, "cleared", "")
	awaitStatus(t, c, "cleared", ours)
	awaitStatus(t, c, "abandoned", theirs)
	c.Delete(class)
	awaitStatus(t, c, "abandoned", ours)

	// With only a cluster IP, Limpet takes its own address back, and publishes none.
	setStatus(t, c, "abandoned", `{"ip":"203.0.113.9"}`)
	service("ClusterIP")
	for _, name := range []string{"reclassed", "cleared", "new-0", "new-1"} {
		awaitStatus(t, c, name, "")
	}
	awaitStatus(t, c, "abandoned", theirs)
	if ip := c.Kubectl("get", "service", "beside", "-o", "jsonpath={.spec.clusterIP}"); strings.Contains(c.Kubectl("get", "ingress"), ip) {
		t.Errorf("the cluster IP %s was published", ip)
	}
}
