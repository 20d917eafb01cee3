package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/display"
)

const aboutKey = `KEY is a session's key, a client's address, a URL, a Cookie header or a digest; Limpet works out which.
Give - to read it from the standard input, or use a flag to say what it is.`

// maxPasted bounds what is read from the standard input. The control API's own limit is lower.
const maxPasted = 1 << 20

var everyKind = []control.Kind{control.KindKey, control.KindClient, control.KindCookie, control.KindURL, control.KindDigest}

// lookUpFlags are those of the commands that look for one session.
type lookUpFlags struct {
	controlFlags
	key   keyFlags
	limit int
}

func (f *lookUpFlags) add(cmd *cobra.Command, limitUsage string) {
	f.controlFlags.add(cmd)
	f.key = addKeyFlags(cmd, everyKind...)
	cmd.Flags().IntVar(&f.limit, "limit", 0, limitUsage)
	cmd.Args = cobra.MaximumNArgs(2)
}

// prepare reads [SERVICE] KEY, or [SERVICE] and a flag.
func (f *lookUpFlags) prepare(cmd *cobra.Command, args []string) (replicas control.Replicas, q control.Query, err error) {
	if err := f.key.fill(cmd, &q); err != nil {
		return nil, q, err
	}
	switch {
	case q.Kind == "" && len(args) == 0:
		return nil, q, exitError{2, errors.New("say what to look for: a key, an address, a URL or a Cookie header")}
	case q.Kind == "":
		q.Value, args = args[len(args)-1], args[:len(args)-1]
	case len(args) > 1:
		return nil, q, exitError{2, errors.New("name the session in one way only")}
	}
	if q.Kind == "" && q.Value == "-" {
		pasted, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxPasted))
		if err != nil {
			return nil, q, fmt.Errorf("reading the key from the standard input: %w", err)
		}
		q.Value = string(pasted)
	}
	q.Pool, q.Limit = f.pool(args), f.limit
	replicas, err = f.replicas(cmd.Context())
	return replicas, q, err
}

func newWhereCommand() *cobra.Command {
	var flags lookUpFlags
	cmd := &cobra.Command{
		Use:   "where [SERVICE] KEY",
		Short: "Say which pod a session's next request goes to",
		Long:  "Say which pod a session's next request goes to, without sending one.\n\n" + aboutKey,
		Example: `  limpet where myapp room-7
  limpet where https://meet.example.com/rooms/7
  limpet where --client 203.0.113.9 -o json`,
	}
	flags.add(cmd, fmt.Sprintf("most answers to show (default %d)", control.DefaultLocations))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		replicas, q, err := flags.prepare(cmd, args)
		if err != nil {
			return err
		}
		found, err := replicas.Where(cmd.Context(), q)
		if err != nil {
			return err
		}
		defer warnOfGaps(cmd, found.Gaps)
		if flags.output == "json" {
			return printJSON(cmd.OutOrStdout(), found)
		}
		defer warnOfCut(cmd, found)
		rows := [][]string{{"POOL", "POD", "STATE", "OUTCOME", "WHY"}}
		for _, l := range found.Locations {
			rows = append(rows, []string{cmp.Or(l.Pool, "-"), cmp.Or(l.Pod, "-"), cmp.Or(l.State, "-"), cmp.Or(string(l.Outcome), "-"), explained(l)})
		}
		return printTable(cmd.OutOrStdout(), rows)
	}
	return cmd
}

func explained(l control.Location) string {
	if l.Replica != "" {
		return l.Why + " (says " + l.Replica + ")"
	}
	return l.Why
}

func warnOfCut(cmd *cobra.Command, found control.Locations) {
	if shown := len(found.Locations); shown == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "Limpet sends traffic to no Service.")
	} else if found.Total > shown {
		fmt.Fprintf(cmd.ErrOrStderr(), "These are %d of %d answers. Name a Service, or raise --limit.\n", shown, found.Total)
	}
}

func warnOfGaps(cmd *cobra.Command, gaps control.Gaps) {
	for _, u := range gaps.Unreachable {
		fmt.Fprintln(cmd.ErrOrStderr(), display.Printable(fmt.Sprintf("Replica %s gave no answer, so what only it knows is missing: %s", u.Replica, u.Error)))
	}
}
