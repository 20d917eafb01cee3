package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/api/control"
)

type pinsFlags struct {
	controlFlags
	key   keyFlags
	query control.Query
}

func newPinsCommand() *cobra.Command {
	f := &pinsFlags{}
	cmd := &cobra.Command{
		Use:   "pins",
		Short: "List, drop or move pins",
		Example: `  limpet pins list myapp --pod myapp-0
  limpet pins drop myapp --key room-7
  limpet pins move myapp --key room-7 --to myapp-2`,
		Args: cobra.NoArgs,
		RunE: f.list,
	}
	f.add(cmd)
	f.key = addKeyFlags(cmd, everyKind...)
	cmd.PersistentFlags().StringVar(&f.query.Pod, "pod", "", "only the pins of this pod")

	list := &cobra.Command{Use: "list [SERVICE]", Short: "List pins", Args: cobra.MaximumNArgs(1), RunE: f.list}
	list.Flags().IntVar(&f.query.Limit, "limit", control.DefaultLimit, "most pins to show")
	drop := &cobra.Command{
		Use: "drop SERVICE", Short: "Drop pins, so that their keys are placed anew",
		Args: cobra.ExactArgs(1), RunE: f.change(control.Replicas.Drop, "dropped"),
	}
	move := &cobra.Command{
		Use: "move SERVICE --to POD", Short: "Move pins to a pod, closing their connections to the old one; a key without a pin gets one",
		Args: cobra.ExactArgs(1), RunE: f.change(control.Replicas.Move, "moved"),
	}
	move.Flags().StringVar(&f.query.To, "to", "", "the `pod` that takes the sessions")
	_ = move.MarkFlagRequired("to") // fails only for a flag that does not exist
	for _, c := range []*cobra.Command{drop, move} {
		c.Flags().BoolVar(&f.query.All, "all", false, "every pin of the Service")
	}
	cmd.AddCommand(list, drop, move)
	return cmd
}

func (f *pinsFlags) prepare(cmd *cobra.Command, args []string) (control.Replicas, error) {
	f.query.Pool = f.pool(args)
	if err := f.key.fill(cmd, &f.query); err != nil {
		return nil, err
	}
	return f.replicas(cmd.Context())
}

func (f *pinsFlags) list(cmd *cobra.Command, args []string) error {
	replicas, err := f.prepare(cmd, args)
	if err != nil {
		return err
	}
	page, err := replicas.List(cmd.Context(), f.query)
	if err != nil {
		return err
	}
	if f.output == "json" {
		return printJSON(cmd.OutOrStdout(), page)
	}
	rows := [][]string{{"POOL", "POD", "DIGEST", "AGE", "EXPIRES IN"}}
	for _, pin := range page.Pins {
		age, left := time.Since(pin.Placed).Round(time.Second), max(time.Until(pin.Expires), 0).Round(time.Second)
		rows = append(rows, []string{pin.Pool, pin.Pod, pin.Key, age.String(), left.String()})
	}
	if page.Total > len(page.Pins) {
		defer fmt.Fprintf(cmd.ErrOrStderr(), "%d of %d pins; raise --limit for more\n", len(page.Pins), page.Total)
	}
	return printTable(cmd.OutOrStdout(), rows)
}

func (f *pinsFlags) change(do func(control.Replicas, context.Context, control.Query) (control.Changed, error), done string) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		replicas, err := f.prepare(cmd, args)
		if err != nil {
			return err
		}
		result, err := do(replicas, cmd.Context(), f.query)
		switch {
		case err != nil:
			return err
		case f.output == "json":
			return printJSON(cmd.OutOrStdout(), result)
		case result.Changed == 0 && f.query.Kind != "":
			return errors.New("that key has no pin; limpet where says which pod it would get")
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "pins %s: %d\n", done, result.Changed)
		return err
	}
}
