package cli

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/api/control"
)

func newWhereCommand() *cobra.Command {
	var flags controlFlags
	cmd := &cobra.Command{
		Use:   "where [SERVICE] (--key VALUE | --client ADDRESS | --cookie VALUE | --digest HEX)",
		Short: "Say which pod has a key or a cookie, and why",
		Example: `  limpet where myapp --key room-7
  limpet where --client 203.0.113.9 -o json`,
		Args: cobra.MaximumNArgs(1),
	}
	flags.add(cmd)
	key := addKeyFlags(cmd, control.KindKey, control.KindClient, control.KindCookie, control.KindDigest)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		q := control.Query{Pool: flags.pool(args)}
		if err := key.fill(cmd, &q); err != nil {
			return err
		}
		if q.Kind == "" {
			return exitError{2, errors.New("say what to look for, with --key, --client, --cookie or --digest")}
		}
		replicas, err := flags.replicas(cmd.Context())
		if err != nil {
			return err
		}
		found, err := replicas.Where(cmd.Context(), q)
		if err != nil {
			return err
		}
		if flags.output == "json" {
			return printJSON(cmd.OutOrStdout(), found)
		}
		rows := [][]string{{"POOL", "POD", "STATE", "WHY"}}
		for _, l := range found.Locations {
			if l.Replica != "" {
				l.Why += " (says " + l.Replica + ")"
			}
			rows = append(rows, []string{l.Pool, cmp.Or(l.Pod, "-"), cmp.Or(l.State, "-"), l.Why})
		}
		return printTable(cmd.OutOrStdout(), rows)
	}
	return cmd
}
