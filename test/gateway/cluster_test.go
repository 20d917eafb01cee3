//go:build lab

package gateway

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func TestCluster(t *testing.T) {
	c := cluster.Start(t, cluster.Controllers("endpointslice-controller", "deployment-controller", "replicaset-controller"))
	// Limpet starts before the CRDs exist, and must pick them up.
	limpet := process.Start(t, process.Limpet(t), "serve", "--kubeconfig", c.Kubeconfig,
		"--http", "off", "--https", "off", "--admin", "off", "--control", "off", "--state-dir", t.TempDir(),
		"--gateway-addresses", gatewayRange.String(), "--gateway-ports", "5300,8080,8090,8443", "--stream-ports", "5300-9399")
	limpet.WaitFor("msg=ready")

	module := strings.TrimSpace(process.Run(t, goTool(t), "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api"))
	for _, crd := range []string{"gatewayclasses", "gateways", "httproutes", "grpcroutes", "tlsroutes", "tcproutes", "udproutes", "listenersets",
		"referencegrants", "xbackendtrafficpolicies", "backendtlspolicies"} {
		c.ApplyFiles(filepath.Join(module, "config", "crd", "experimental", "*_"+crd+".yaml"))
	}
	t.Run("conformance", func(t *testing.T) { testConformance(t, c.For(t)) })
	limpet.Stop()
	t.Run("replicas", func(t *testing.T) { testReplicas(t, c.For(t)) })
}

func goTool(t *testing.T) string {
	path, err := exec.LookPath("go")
	process.Check(t, err)
	return path
}
