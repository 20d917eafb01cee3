package cli

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// kubectlFlags are kubectl's connection flags, as client-go binds them. The package
// cli-runtime has them too, but links kustomize, whose plugins double the size of a binary built with cgo.
type kubectlFlags struct {
	file      string
	overrides clientcmd.ConfigOverrides
}

func (k *kubectlFlags) add(flags *pflag.FlagSet) {
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.AuthOverrideFlags.Username.LongName, names.AuthOverrideFlags.Password.LongName = "", "" // API servers take neither
	clientcmd.BindOverrideFlags(&k.overrides, flags, names)
	flags.StringVar(&k.file, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's own account)")
	flags.String("cache-dir", "", "has no effect: nothing is cached")
	extra := map[string][]string{}
	k.overrides.AuthInfo.ImpersonateUserExtra = extra
	flags.Func("as-user-extra", "`KEY=VALUE` of the user to impersonate (repeatable)", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("write it as KEY=VALUE")
		}
		extra[key] = append(extra[key], value)
		return nil
	})
	for _, rare := range []string{
		"as-group", "as-uid", "as-user-extra", "cache-dir", "certificate-authority", "client-certificate", "client-key",
		"disable-compression", "insecure-skip-tls-verify", "proxy-url", "request-timeout", "tls-server-name",
	} {
		_ = flags.MarkHidden(rare)
	}
}

// loader reads the kubeconfig anew.
func (k *kubectlFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.file
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &k.overrides)
}

func (k *kubectlFlags) config() (*rest.Config, error) { return k.loader().ClientConfig() }

func kubeconfigLoader(file, context string) clientcmd.ClientConfig {
	return (&kubectlFlags{file, clientcmd.ConfigOverrides{CurrentContext: context}}).loader()
}
