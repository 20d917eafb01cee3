package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"limpet.dev/limpet/internal/app/hold"
)

type holdsFlags struct{ controlFlags }

func newHoldsCommand() *cobra.Command {
	f := &holdsFlags{}
	cmd := &cobra.Command{
		Use:   "holds",
		Short: "List the pods that are held for their sessions, or release one",
		Example: `  limpet holds                # in all namespaces
  limpet holds release myapp-2 -n shop`,
		Args: cobra.NoArgs,
		RunE: f.list,
	}
	f.add(cmd)
	cmd.AddCommand(&cobra.Command{
		Use: "release POD", Short: "Move a held pod's sessions now, as at its cap, and let it go",
		Args: cobra.ExactArgs(1), RunE: f.release,
	})
	return cmd
}

func noClusterError(err error) error {
	if err == nil || clientcmd.IsEmptyConfig(err) {
		return errors.New("pods are held only in a cluster, and there is none; give --kubeconfig FILE")
	}
	return err
}

func (f *holdsFlags) list(cmd *cobra.Command, _ []string) error {
	config, _, err := f.cluster()
	if config == nil {
		return noClusterError(err)
	}
	holds, err := hold.List(cmd.Context(), config, f.namespace)
	if err != nil {
		return err
	}
	if err := f.count(cmd.Context(), holds); err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "limpet: sessions are not shown:", err)
	}
	if f.output == "json" {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(hold.Holds{Holds: holds})
	}
	if len(holds) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "no pod is held")
		return nil
	}
	number := func(n *int) string {
		if n == nil {
			return "?"
		}
		return strconv.Itoa(*n)
	}
	rows := [][]string{{"POD", "POOL", "BY", "STATE", "SESSIONS", "CONNECTIONS", "LEFT"}}
	for _, h := range holds {
		left := time.Duration(h.SecondsLeft) * time.Second
		rows = append(rows, []string{h.Pod, h.Pool, string(h.By), h.State, number(h.Sessions), number(h.Connections), left.String()})
	}
	return printTable(cmd.OutOrStdout(), rows)
}

// count fills in what the gateways say of each pod.
func (f *holdsFlags) count(ctx context.Context, holds []hold.Hold) error {
	if len(holds) == 0 {
		return nil
	}
	replicas, err := f.replicas(ctx)
	if err != nil {
		return err
	}
	for i := range holds {
		load, err := replicas.Load(ctx, holds[i].Pod)
		if err != nil {
			return err
		}
		holds[i].Sessions, holds[i].Connections = &load.Sessions, &load.Connections
	}
	return nil
}

func (f *holdsFlags) release(cmd *cobra.Command, args []string) error {
	config, namespace, err := f.cluster()
	if config == nil {
		return noClusterError(err)
	}
	name := strings.TrimPrefix(args[0], "pod/")
	if before, after, qualified := strings.Cut(name, "/"); qualified {
		namespace, name = before, after
	}
	released, err := hold.Release(cmd.Context(), config, namespace, name)
	if err != nil {
		return err
	}
	if f.output == "json" {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(released)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s is released: its sessions move within 30s, and then it goes\n", released.Pod)
	return nil
}
