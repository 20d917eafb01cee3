package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"limpet.dev/limpet/internal/app/daemon"
	"limpet.dev/limpet/internal/compile/nodeagent"
	"limpet.dev/limpet/internal/display"
	"limpet.dev/limpet/internal/door/agent"
	"limpet.dev/limpet/internal/kubeapi"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/source/cluster"
	"limpet.dev/limpet/internal/source/files"
)

type agentFlags struct {
	source                          sourceFlags
	log                             logFlags
	options                         daemon.Options
	clusterCIDRs, nodePortAddresses []string
	daemonSet                       string
	dryRun, cleanup, stay           bool
}

func newAgentCommand() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Give each client one pod on all of a Service's ports, in this node's kernel",
		Long: `Give each client one pod on all of a Service's ports, in this node's kernel.

The agent serves the Services annotated limpet.dev/affinity: client-ip, from the
nftables table "inet limpet", just ahead of kube-proxy. It needs CAP_NET_ADMIN.
When it exits, the table stays and goes on serving; --cleanup removes it.
With --daemonset, an agent that no other will follow removes it as it stops.`,
		Example: `  limpet agent --node-name node-1 --cluster-cidr 10.244.0.0/16
  limpet agent -f service.yaml --dry-run
  limpet agent --cleanup`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	f.source.add(flags)
	f.log.add(flags)
	flags.StringVar(&f.options.Node.Name, "node-name", "", "this Node's `name` (default: $NODE_NAME, or the host name)")
	flags.StringSliceVar(&f.clusterCIDRs, "cluster-cidr", nil, "the pods' `CIDRs`, as given to kube-proxy: other clients of a cluster IP are masqueraded")
	flags.BoolVar(&f.options.Node.MasqueradeAll, "masquerade-all", false, "masquerade every client of a cluster IP")
	flags.StringSliceVar(&f.nodePortAddresses, "nodeport-addresses", nil, "serve node ports only on these `addresses` or CIDRs (default: all but loopback)")
	flags.StringVar(&f.options.Admin, "admin", "127.0.0.1:9465", "`address` of /healthz, /readyz and /metrics, or off")
	flags.StringVar(&f.daemonSet, "daemonset", "", "the agent's own DaemonSet, as `namespace/name`: the table is removed when that is, or leaves this node")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the ruleset, change nothing, and exit")
	flags.BoolVar(&f.cleanup, "cleanup", false, "remove the table with its pins, and exit")
	flags.BoolVar(&f.stay, "stay", false, "after --cleanup, answer probes until stopped, as a DaemonSet must")
	return cmd
}

func (f *agentFlags) run(cmd *cobra.Command) (err error) {
	if f.options.Log, err = f.log.logger(); err != nil {
		return exitError{2, err}
	}
	if err := f.check(); err != nil {
		return exitError{2, err}
	}
	switch {
	case f.cleanup:
		if err := agent.Cleanup(); err != nil || !f.stay {
			return err
		}
		return daemon.Idle(cmd.Context(), f.options)
	case f.dryRun:
		return f.printRuleset(cmd)
	}
	source, err := f.openSource()
	if err != nil {
		return err
	}
	owner, err := f.owner()
	if err != nil {
		return exitError{2, err}
	}
	if err = daemon.Run(cmd.Context(), source, f.options); owner != nil && cmd.Context().Err() != nil {
		err = errors.Join(err, owner.Leave(context.WithoutCancel(cmd.Context()), f.options.Log))
	}
	return err
}

// owner returns nil without --daemonset.
func (f *agentFlags) owner() (d *daemon.DaemonSet, err error) {
	if f.daemonSet == "" {
		return nil, nil
	}
	d = &daemon.DaemonSet{Node: f.options.Node.Name}
	if d.Namespace, d.Name, err = splitName("--daemonset", f.daemonSet); err != nil {
		return nil, err
	}
	config, err := f.source.cluster()
	if err != nil {
		return nil, err
	}
	if config == nil {
		return nil, errors.New("-f reads files, but --daemonset is for a cluster; give one or the other")
	}
	d.Client, err = kubeapi.New(config)
	return d, err
}

func (f *agentFlags) check() (err error) {
	node := &f.options.Node
	if f.dryRun && f.cleanup {
		return errors.New("--dry-run prints the table and --cleanup removes it; give one or the other")
	}
	if f.stay && !f.cleanup {
		return errors.New("--stay is only for --cleanup")
	}
	if f.options.Admin == "" { // would listen on every address, at a random port
		return errors.New("--admin is empty; give HOST:PORT, or off")
	}
	if node.ClusterCIDRs, err = parseAgentRanges("--cluster-cidr", f.clusterCIDRs); err != nil {
		return err
	}
	if node.NodePortAddresses, err = parseAgentRanges("--nodeport-addresses", f.nodePortAddresses); err != nil {
		return err
	}
	if node.Name == "" {
		node.Name = os.Getenv("NODE_NAME")
	}
	if node.Name == "" {
		if node.Name, err = os.Hostname(); err != nil {
			return fmt.Errorf("%w; give --node-name", err)
		}
		node.Name = strings.ToLower(node.Name)
	}
	return nil
}

// maxAgentRanges keeps a rule that names them all within the kernel's 128 expressions.
const maxAgentRanges = 32

func parseAgentRanges(flag string, texts []string) (ranges []netip.Prefix, err error) {
	if len(texts) > maxAgentRanges {
		return nil, fmt.Errorf("%s: there are %d ranges; give at most %d", flag, len(texts), maxAgentRanges)
	}
	for _, text := range texts {
		prefix, err := clientaddr.ParseRange(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		ranges = append(ranges, prefix)
	}
	return ranges, nil
}

func (f *agentFlags) clusterOptions() cluster.Options {
	return cluster.Options{Namespace: f.source.namespace, Kinds: daemon.Kinds, PodsOf: nodeagent.Takes, Log: f.options.Log}
}

func (f *agentFlags) openSource() (objects.Source, error) {
	config, err := f.source.cluster()
	if err != nil {
		return nil, err
	}
	if config == nil {
		return files.New(f.source.files, files.Options{Log: f.options.Log}), nil
	}
	return cluster.New(cluster.WithBackoff(config), f.clusterOptions())
}

func (f *agentFlags) load(ctx context.Context) (objects.Batch, error) {
	config, err := f.source.cluster()
	if err != nil {
		return objects.Batch{}, err
	}
	if config == nil {
		return files.Load(f.source.files, os.Stdin)
	}
	return cluster.Load(ctx, config, f.clusterOptions())
}

// printRuleset prints what can be served even when something else cannot, but then fails.
func (f *agentFlags) printRuleset(cmd *cobra.Command) error {
	batch, err := f.load(cmd.Context())
	if err != nil {
		return err
	}
	ruleset, findings := daemon.DryRun(batch, f.options.Node)
	for _, found := range findings {
		cmd.PrintErrf("%s: %s\n", found.Severity, display.Printable(found.String()))
	}
	if _, err := fmt.Fprint(cmd.OutOrStdout(), ruleset); err != nil {
		return err
	}
	if slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Severity == finding.Error }) {
		return exitError{status: 1}
	}
	return nil
}
