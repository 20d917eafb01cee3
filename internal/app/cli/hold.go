package cli

import (
	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/app/hold"
)

func newHoldCommand() *cobra.Command {
	var (
		source        sourceFlags
		logs          logFlags
		opts          hold.Options
		peers, secret string
		cleanup       bool
	)
	cmd := &cobra.Command{
		Use:   "hold",
		Short: "Make rollouts, scale-downs and node drains wait for sessions",
		Long: `Make rollouts, scale-downs and node drains wait for sessions.

This is the webhook and the controller behind the annotation limpet.dev/hold. The chart
runs it. To see or release held pods, use limpet holds.`,
		Example: "  limpet hold --cleanup   # before removing Limpet by other means than Helm",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.Log, err = logs.logger(); err != nil {
				return exitError{2, err}
			}
			if opts.Peers.Namespace, opts.Peers.Name, err = splitName("--peers", peers); err != nil {
				return exitError{2, err}
			}
			if opts.Secret.Namespace, opts.Secret.Name, err = splitName("--secret", secret); err != nil {
				return exitError{2, err}
			}
			if opts.Cluster, err = kubeconfigLoader(source.kubeconfig, source.context).ClientConfig(); err != nil {
				return noClusterError(err)
			}
			if cleanup {
				return hold.Cleanup(cmd.Context(), opts)
			}
			return hold.Run(cmd.Context(), opts)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&source.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's own account)")
	flags.StringVar(&source.context, "context", "", "kubeconfig context")
	flags.StringVar(&opts.Configuration, "configuration", "limpet-hold", "`name` of the ValidatingWebhookConfiguration")
	flags.StringVar(&secret, "secret", "limpet/limpet-hold", "Secret in which the webhook's certificate is kept, as `namespace/name`")
	flags.StringVar(&peers, "peers", "limpet/limpet-admin", "Service of the gateways' admin ports, as `namespace/name`")
	flags.StringVar(&opts.Webhook, "webhook", ":9443", "`address` of the webhook")
	flags.StringVar(&opts.Admin, "admin", ":9090", "`address` of the probes and metrics")
	flags.BoolVar(&cleanup, "cleanup", false, "delete the ValidatingWebhookConfiguration, end every hold, take Limpet's marks off all pods, and exit")
	logs.add(flags)
	return cmd
}
