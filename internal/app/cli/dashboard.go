package cli

import (
	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/app/dashboard"
	"limpet.dev/limpet/internal/app/remote"
)

func newDashboardCommand() *cobra.Command {
	var flags controlFlags
	var options dashboard.Options
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Open the status page for all of Limpet's replicas",
		Example: `  limpet dashboard
  limpet dashboard --context production --port 9093 --open=false`,
		Args: cobra.NoArgs,
	}
	flags.add(cmd)
	for _, unused := range []string{"output", "namespace"} {
		cmd.PersistentFlags().Lookup(unused).Hidden = true
	}
	cmd.Flags().Uint16Var(&options.Port, "port", dashboard.DefaultPort, "`port` of the page on 127.0.0.1; 0 takes any free one")
	cmd.Flags().BoolVar(&options.Open, "open", true, "open the page in a browser")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options.Out = cmd.OutOrStdout()
		if len(flags.addrs) == 0 {
			config, _, err := flags.cluster()
			if err != nil {
				return err
			}
			if options.Whole = config != nil; options.Whole {
				options.Find = remote.Installation{Config: config, Namespace: flags.limpetNamespace, Selector: flags.selector, Port: flags.port}.Follow()
				return dashboard.Run(cmd.Context(), options)
			}
		}
		replicas, err := flags.replicas(cmd.Context())
		if err != nil {
			return err
		}
		options.Find = control.Fixed(replicas)
		return dashboard.Run(cmd.Context(), options)
	}
	return cmd
}
