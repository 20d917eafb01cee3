package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/internal/app/secretgen"
	"limpet.dev/limpet/internal/kubeapi"
)

func newMakeSecretsCommand() *cobra.Command {
	var (
		source    sourceFlags
		namespace string
		labels    map[string]string
	)
	cmd := &cobra.Command{
		Use:   "make-secrets NAME=KEY[,KEY...]...",
		Short: "Make Secrets with random values, once",
		Long: `Make Secrets with random values, once. The chart runs this as a Job.

A value that exists is never changed. A Secret that has all of --labels loses the keys
that are not listed, and is marked so that Helm and Argo CD do not prune it.`,
		Example: "  limpet make-secrets -n limpet limpet-cookie=secret limpet-valkey=password",
		Args:    cobra.MinimumNArgs(1),
		Hidden:  true,
		RunE: func(cmd *cobra.Command, args []string) error {
			secrets, err := parseSecrets(args, labels)
			if err != nil {
				return exitError{2, err}
			}
			config, err := source.cluster()
			if err != nil {
				return err
			}
			config.Timeout = 30 * time.Second
			client, err := kubeapi.New(config)
			if err != nil {
				return err
			}
			for _, secret := range secrets {
				wrote, err := secretgen.Ensure(cmd.Context(), client.Secrets(namespace), secret)
				if err != nil {
					return fmt.Errorf("making Secret %s/%s: %w", namespace, secret.Name, err)
				}
				fmt.Fprintf(cmd.OutOrStdout(), "secret/%s %s\n", secret.Name, map[bool]string{true: "written", false: "unchanged"}[wrote])
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&source.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's own account)")
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "limpet", "the Secrets' namespace")
	cmd.Flags().StringToStringVar(&labels, "labels", nil, "`KEY=VALUE` labels that mark a Secret as the installation's own")
	return cmd
}

func parseSecrets(args []string, labels map[string]string) (secrets []secretgen.Secret, err error) {
	for _, arg := range args {
		name, keys, _ := strings.Cut(arg, "=")
		secret := secretgen.Secret{Name: name, Keys: strings.Split(keys, ","), Labels: labels}
		problems := validation.IsDNS1123Subdomain(name)
		for _, key := range secret.Keys {
			problems = append(problems, validation.IsConfigMapKey(key)...)
		}
		if len(problems) > 0 {
			return nil, fmt.Errorf("%.80q is not a Secret's NAME=KEY[,KEY...]: %s", arg, problems[0])
		}
		secrets = append(secrets, secret)
	}
	return secrets, nil
}
