//go:build lab

package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// secretsOf returns the values of the Secrets that the chart makes, by name and key.
func secretsOf(t *testing.T, c *cluster.Cluster, namespace string) map[string]string {
	t.Helper()
	values := map[string]string{}
	for _, name := range []string{"limpet-cookie", "limpet-valkey"} {
		for key, value := range secretData(t, c, namespace, name) {
			values[name+"/"+key] = string(value)
		}
	}
	return values
}

// testSecretsOutliveTheRendering starts from a release whose manifest holds its Secrets, as the
// first chart's did. Helm deletes what leaves a manifest.
func testSecretsOutliveTheRendering(t *testing.T, c *cluster.Cluster) {
	earlier := filepath.Join(t.TempDir(), "chart")
	process.Check(t, os.CopyFS(earlier, os.DirFS(deployPath(t, "chart"))))
	template, err := os.ReadFile("testdata/rendered-secrets.yaml")
	process.Check(t, err)
	process.Check(t, os.WriteFile(filepath.Join(earlier, "templates/secrets.yaml"), template, 0o600))
	helm(t, c, "kept", "install", "limpet", earlier, "--create-namespace", "--set", "image=limpet,singleNamespace=true,valkey.enabled=true")
	before := secretsOf(t, c, "kept")
	expectSame := func(when string) {
		t.Helper()
		if diff := cmp.Diff(before, secretsOf(t, c, "kept")); diff != "" {
			t.Fatalf("%s, the secrets changed:\n%s", when, diff)
		}
	}
	upgrade := func(args ...string) {
		t.Helper()
		helm(t, c, "kept", append([]string{"upgrade", "limpet", deployPath(t, "chart"), "--reuse-values"}, args...)...)
	}

	upgrade()
	expectSame("in an upgrade")
	if strings.Contains(helm(t, c, "kept", "get", "manifest", "limpet"), "kind: Secret") {
		t.Error("the manifest still holds a Secret")
	}
	helm(t, c, "kept", "rollback", "limpet", "1")
	expectSame("in a rollback")

	upgrade("--set", "cookieSecret.keys={next}")
	upgrade("--set", "cookieSecret.keys={next,secret}")
	after := secretsOf(t, c, "kept")
	if again := after["limpet-cookie/secret"]; again == "" || again == before["limpet-cookie/secret"] {
		t.Errorf("a key that was rotated out came back as %q", again)
	}
	helm(t, c, "kept", "uninstall", "limpet")
}
