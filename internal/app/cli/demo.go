package cli

import (
	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/app/demo"
)

func newDemoCommand() *cobra.Command {
	var stay bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show each problem without and with Limpet; needs no cluster and no root",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return demo.Run(cmd.Context(), cmd.OutOrStdout(), stay) },
	}
	cmd.Flags().BoolVar(&stay, "serve", false, "stay up afterwards, and print curl lines to try")
	return cmd
}
