//go:build lab

package tenants

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func TestAHostStaysInACluster(t *testing.T) {
	c := cluster.Start(t)
	for _, namespace := range []string{"early", "shop", "limpet"} {
		c.AddNamespace(namespace)
	}
	inCluster := func(t *testing.T, namespace, kubeconfig string, flags ...string) site {
		c := c.For(t)
		return site{
			t: t, home: t.TempDir(), serve: append([]string{"--kubeconfig", kubeconfig}, flags...), doctor: []string{"--kubeconfig", c.Kubeconfig},
			apply: func(_, manifest string) { c.Apply(manifest) },
			record: func() string {
				return c.Kubectl("-n", namespace, "get", "configmap", "limpet-owners", "--ignore-not-found", "-o", "jsonpath={.data.owners}")
			},
		}
	}
	t.Run("with no flags", func(t *testing.T) { inCluster(t, "kube-system", c.Kubeconfig).testHostStays() })
	c.Kubectl("-n", "kube-system", "delete", "configmap", "limpet-owners")

	manifest, err := os.ReadFile(filepath.Join(process.Root(t), "deploy", "limpet.yaml"))
	process.Check(t, err)
	const flag = "--owners=limpet/limpet-owners"
	if !strings.Contains(string(manifest), flag) {
		t.Fatalf("the chart does not give %s", flag)
	}
	c.Apply(string(manifest))
	account := c.WriteKubeconfig(c.As("limpet", "limpet"))
	// Doctor finds the record by the Deployment's arguments.
	t.Run("with the chart's rights", func(t *testing.T) { inCluster(t, "limpet", account, flag).testHostStays() })
	t.Run("without the right to write it", func(t *testing.T) {
		inCluster(t, "", account).contest().WaitFor("cannot write the record of owners.*no right to create configmaps in namespace kube-system")
	})
	t.Run("without the right to read it", func(t *testing.T) {
		reader := c.For(t).Account("reader", rbacv1.PolicyRule{
			APIGroups: []string{"", "discovery.k8s.io", "networking.k8s.io"}, Verbs: []string{"get", "list", "watch"},
			Resources: []string{"services", "pods", "namespaces", "endpointslices", "ingresses", "ingressclasses"},
		})
		inCluster(t, "", c.For(t).WriteKubeconfig(reader)).contest().WaitFor("cannot read the record of owners.*configmaps in namespace kube-system")
	})
}
