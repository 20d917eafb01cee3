package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/display"
)

func newWhyCommand() *cobra.Command {
	var flags lookUpFlags
	cmd := &cobra.Command{
		Use:   "why [SERVICE] KEY",
		Short: "Tell a session's story: where it is, and each move with its cause",
		Long:  "Tell a session's story: where it is, and each move with its cause.\n\n" + aboutKey,
		Example: `  limpet why 7
  limpet why meet 203.0.113.9
  limpet why 'https://meet.example.com/rooms/7' -o json
  pbpaste | limpet why -`,
	}
	flags.add(cmd, fmt.Sprintf("most Services and moves to show (default %d and %d)", control.DefaultLocations, control.DefaultMoves))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		replicas, q, err := flags.prepare(cmd, args)
		if err != nil {
			return err
		}
		story, err := replicas.Why(cmd.Context(), q)
		if err != nil {
			return err
		}
		defer warnOfGaps(cmd, story.Gaps)
		if flags.output == "json" {
			return printJSON(cmd.OutOrStdout(), story)
		}
		defer warnOfOmitted(cmd, story.Omitted)
		defer warnOfCut(cmd, story.Locations)
		if story.TotalMoves > len(story.Moves) {
			defer fmt.Fprintf(cmd.ErrOrStderr(), "These are the last %d of %d moves. Raise --limit for more.\n", len(story.Moves), story.TotalMoves)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), tell(story))
		return err
	}
	return cmd
}

// tell gives each pool a paragraph, with its moves in the order in which they happened.
func tell(story control.Story) string {
	var pools, paragraphs []string
	rows := map[string][][]string{}
	add := func(pool string, row ...string) {
		if rows[pool] == nil {
			pools = append(pools, pool)
		}
		rows[pool] = append(rows[pool], append([]string{""}, row...))
	}
	for _, l := range story.Locations.Locations {
		add(l.Pool, "Now", now(l))
		if l.Key != "" {
			add(l.Pool, "Key", strings.TrimSuffix(l.Key+", from "+l.Source, ", from "))
		}
		if !l.Placed.IsZero() {
			add(l.Pool, "Placed", fmt.Sprintf("%s, on %s", clock(l.Placed), sessionsPod(l)))
		}
		if !l.Expires.IsZero() {
			add(l.Pool, "Expires", clock(l.Expires)+", unless it is used again")
		}
	}
	moved := map[string]bool{}
	for _, m := range slices.Backward(story.Moves) {
		moved[m.Pool] = true
		add(m.Pool, "Move", clock(m.Time)+"  "+m.Why)
	}
	for _, pool := range pools {
		if !moved[pool] && pool != "" && story.TotalMoves == len(story.Moves) {
			add(pool, "Moves", "The journal has none for this session.")
		}
		paragraphs = append(paragraphs, display.Printable(cmp.Or(pool, "No Service"))+"\n"+display.Table(rows[pool], 2))
	}
	return strings.Join(paragraphs, "\n")
}

func now(l control.Location) string {
	if l.Pod == "" {
		return fmt.Sprintf("%s. %s", l.Outcome, explained(l))
	}
	return fmt.Sprintf("%s: %s (%s). %s", l.Outcome, l.Pod, l.State, explained(l))
}

func sessionsPod(l control.Location) string {
	pod := l.Pod
	if l.Outcome == control.OutcomeMoving {
		pod = l.From
	}
	return cmp.Or(pod, "a pod that has gone")
}

// clock writes a time in the reader's zone, as --since and --until read one.
func clock(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }
