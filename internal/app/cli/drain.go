package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/api/drain"
	"limpet.dev/limpet/internal/app/remote"
	"limpet.dev/limpet/internal/compile/native"
)

type drainFlags struct {
	controlFlags
	timeout, quiet time.Duration
	undo           bool
}

func newDrainCommand() *cobra.Command {
	f := &drainFlags{}
	cmd := &cobra.Command{
		Use:   "drain POD",
		Short: "Give a pod no new sessions, and wait for its own to end",
		Example: `  limpet drain myapp-2 --quiet-for 1m --timeout 30m
  limpet drain myapp-2 --undo`,
		Args: cobra.ExactArgs(1),
		RunE: f.run,
	}
	f.add(cmd)
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "give up, with status 1, after this long (default: never)")
	cmd.Flags().DurationVar(&f.quiet, "quiet-for", 0, "return once no session has used the pod for this long, rather than when none is left")
	cmd.Flags().BoolVar(&f.undo, "undo", false, "let the pod take new sessions again")
	return cmd
}

func (f *drainFlags) run(cmd *cobra.Command, args []string) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	config, namespace, err := f.cluster()
	if err != nil {
		return err
	}
	name := strings.TrimPrefix(args[0], "pod/")
	if before, after, qualified := strings.Cut(name, "/"); qualified {
		namespace, name = before, after
	}
	pod := namespace + "/" + name
	noCluster := fmt.Errorf("there is no cluster in which to mark %s; give --kubeconfig, or with serve -f set %s on the Pod in the files", pod, native.AnnotationDrain)
	if f.undo {
		if config == nil {
			return noCluster
		}
		if err := remote.Mark(ctx, config, namespace, name, false); err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "%s takes new sessions again\n", pod)
		return nil
	}

	// Nothing is marked until it is clear that the sessions can be watched.
	ask, err := f.asker(ctx, pod)
	if err != nil {
		return err
	}
	switch load, err := ask(ctx); {
	case err != nil:
		return err
	case config != nil:
		if err := remote.Mark(ctx, config, namespace, name, true); err != nil {
			return err
		}
	case load.State == affinity.Ready.String() || load.State == drain.Gone:
		return noCluster
	}
	err = drain.Watch(ctx, ask, f.quiet, f.timeout, func(l drain.Load) {
		if f.output == "json" {
			_ = printJSON(out, l) // a closed pipe ends the process
		} else {
			fmt.Fprintf(out, "%s  %s  %s  sessions: %d  connections: %d\n", time.Now().Format(time.TimeOnly), l.Pod, l.State, l.Sessions, l.Connections)
		}
	})
	switch {
	case errors.Is(err, drain.ErrTimeout):
		return fmt.Errorf("%s is not empty after %s; it stays marked until limpet drain --undo", pod, f.timeout)
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted; %s stays marked until limpet drain --undo", pod)
	case err == nil:
		fmt.Fprintf(cmd.ErrOrStderr(), "%s is drained\n", pod)
	}
	return err
}

// asker looks for the replicas again when one fails, since a drain can outlast them.
func (f *drainFlags) asker(ctx context.Context, pod string) (func(context.Context) (drain.Load, error), error) {
	replicas, err := f.replicas(ctx)
	return func(ctx context.Context) (drain.Load, error) {
		load, err := replicas.Load(ctx, pod)
		if err != nil {
			if fresh, _ := f.replicas(ctx); fresh != nil {
				replicas = fresh
			}
		}
		return load, err
	}, err
}
