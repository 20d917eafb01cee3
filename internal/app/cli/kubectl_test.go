package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/test/process"
)

func TestKubectlFlagsOverrideTheKubeconfig(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config")
	process.Check(t, os.WriteFile(file, []byte(`
current-context: c
contexts: [{name: c, context: {cluster: c, user: u, namespace: first}}]
clusters: [{name: c, cluster: {server: "https://first.test"}}]
users: [{name: u, user: {token: first, as: first, as-user-extra: {a: [first]}}}]
`), 0o600))
	type settings struct {
		Host, Token, Namespace string
		As                     rest.ImpersonationConfig
	}
	read := func(args ...string) settings {
		var k kubectlFlags
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		k.add(flags)
		process.Check(t, flags.Parse(append(args, "--kubeconfig", file)))
		config, err := k.config()
		process.Check(t, err)
		namespace, _, err := k.loader().Namespace()
		process.Check(t, err)
		return settings{config.Host, config.BearerToken, namespace, config.Impersonate}
	}
	if diff := cmp.Diff(settings{"https://first.test", "first", "first", rest.ImpersonationConfig{UserName: "first", Extra: map[string][]string{"a": {"first"}}}}, read()); diff != "" {
		t.Errorf("without flags:\n%s", diff)
	}
	got := read("-s", "https://second.test", "--token=second", "-n", "second", "--as=second", "--as-group=g", "--as-user-extra=a=1", "--as-user-extra=a=2=3", "--cache-dir=x")
	as := rest.ImpersonationConfig{UserName: "second", Groups: []string{"g"}, Extra: map[string][]string{"a": {"1", "2=3"}}}
	if diff := cmp.Diff(settings{"https://second.test", "second", "second", as}, got); diff != "" {
		t.Errorf("with flags:\n%s", diff)
	}
}
