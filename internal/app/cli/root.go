// Package cli parses limpet's command line and calls the package that does the work.
package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubeconfigs that name an auth provider
)

// An exitError ends the command with a status other than 1. Without a cause, the
// command has already said all there is to say.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }
func (e exitError) Unwrap() error { return e.cause }

// Main runs the command in os.Args and returns its exit status.
func Main() int {
	ctx, stop := untilSignal()
	defer stop()

	err := newRoot(os.Args[0]).ExecuteContext(ctx)
	flushStderr()
	if err == nil {
		return 0
	}
	exit := exitError{status: 1, cause: err}
	errors.As(err, &exit)
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "limpet:", exit.cause)
	}
	return exit.status
}

func newRoot(program string) *cobra.Command {
	root := &cobra.Command{
		Use:           "limpet",
		Short:         "Keep a client, a session or a room on one Kubernetes pod",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if strings.HasPrefix(filepath.Base(program), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl limpet"}
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{2, fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())}
	})
	root.AddCommand(
		newDemoCommand(), newServeCommand(), newAgentCommand(), newForwardCommand(), newDoctorCommand(),
		newWhereCommand(), newWhyCommand(), newMovesCommand(), newDashboardCommand(), newPinsCommand(),
		newDrainCommand(), newHoldCommand(), newHoldsCommand(), newMakeSecretsCommand(), newVersionCommand(),
	)
	return root
}
