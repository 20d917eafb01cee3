package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/display"
	"limpet.dev/limpet/internal/session/journal"
)

func newMovesCommand() *cobra.Command {
	var (
		flags        controlFlags
		q            control.Query
		since, until string
	)
	cmd := &cobra.Command{
		Use:   "moves [SERVICE]",
		Short: "List the moves of sessions, with their causes",
		Example: `  limpet moves myapp --since 2h
  limpet moves --since "yesterday 03:00" --until 03:30
  limpet moves --pod myapp-0 --cause eviction -o json`,
		Args: cobra.MaximumNArgs(1),
	}
	flags.add(cmd)
	key := addKeyFlags(cmd, everyKind...)
	cmd.Flags().StringVar(&q.Pod, "pod", "", "only moves from or to this pod")
	cmd.Flags().StringVar(&q.Cause, "cause", "", "only moves with this `cause`: "+causeNames(nil))
	cmd.Flags().StringVar(&since, "since", "", "only moves from this `time` on, such as 90m, 2d, 03:00, \"yesterday 03:00\" or 2026-12-30T03:00")
	cmd.Flags().StringVar(&until, "until", "", "only moves before this `time`")
	cmd.Flags().StringVar(&q.Search, "search", "", "only moves with this `text` in any field, such as the start of a digest")
	cmd.Flags().IntVar(&q.Limit, "limit", control.DefaultMoves, "most moves to show")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if q.Since, q.Until, err = control.ParsePeriod(since, until, time.Now()); err != nil {
			return exitError{2, err}
		}
		if err := key.fill(cmd, &q); err != nil {
			return err
		}
		q.Pool, q.Pod = flags.pool(args), strings.TrimPrefix(q.Pod, "pod/")
		replicas, err := flags.replicas(cmd.Context())
		if err != nil {
			return err
		}
		moves, err := replicas.Moves(cmd.Context(), q)
		if err != nil {
			return err
		}
		defer warnOfGaps(cmd, moves.Gaps)
		if flags.output == "json" {
			return printJSON(cmd.OutOrStdout(), moves)
		}
		defer warnOfOmitted(cmd, moves.Omitted)
		return printMoves(cmd, moves)
	}
	return cmd
}

func printMoves(cmd *cobra.Command, moves control.Moves) error {
	if moves.Total == 0 {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "The journal has no such moves.")
		return err
	}
	rows := [][]string{{"TIME", "POOL", "DIGEST", "FROM", "TO", "CAUSE", "DETAIL"}}
	for _, m := range moves.Moves {
		rows = append(rows, []string{m.Time.Local().Format(time.RFC3339), m.Pool, m.Key, cmp.Or(m.From, "-"), cmp.Or(m.To, "(ended)"), m.Cause, cmp.Or(m.Detail, "-")})
	}
	if err := printTable(cmd.OutOrStdout(), rows); err != nil {
		return err
	}
	total := fmt.Sprintf("%s: %s.", display.Count(moves.Total, "move"), causeNames(moves.Causes))
	if moves.Total > len(moves.Moves) {
		total += fmt.Sprintf(" These are the last %d; raise --limit for more.", len(moves.Moves))
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), total)
	return err
}

// causeNames lists the causes or, if there are counts, those that have one.
func causeNames(counts map[journal.Cause]int) string {
	var names []string
	for _, c := range journal.Causes {
		if counts == nil {
			names = append(names, string(c))
		} else if counts[c] > 0 {
			names = append(names, fmt.Sprint(counts[c], " ", c))
		}
	}
	return strings.Join(names, ", ")
}

func warnOfOmitted(cmd *cobra.Command, omitted int) {
	if omitted > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "The journal had no room for %s; see --journal-size.\n", display.Count(omitted, "more move"))
	}
}
