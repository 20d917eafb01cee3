package cli

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"limpet.dev/limpet/internal/display"
	"limpet.dev/limpet/internal/door/forward"
	"limpet.dev/limpet/internal/door/forward/kube"
)

var errInterrupted = errors.New("interrupted before anything was forwarded")

type forwardFlags struct {
	door      forward.Options
	kubectl   kubectlFlags
	domain    string
	plain     bool
	verbosity int
}

func newForwardCommand() *cobra.Command {
	f := &forwardFlags{}
	cmd := &cobra.Command{
		Use:     "forward TYPE/NAME [[LOCAL]:REMOTE...] [TYPE/NAME ...]",
		Aliases: []string{"port-forward"},
		Short:   "Port-forward that balances, sticks and heals",
		Long: `Forward local ports to the pods of a service, deployment or statefulset, or to one pod.

It takes kubectl port-forward's arguments and all of kubectl's connection flags, and needs
the same rights. Without ports it forwards every TCP port. The local ports stay open while
pods, tunnels and the API server come and go.`,
		Example: `  limpet forward service/mongodb-headless 27017:27017 -n mongodb
  limpet forward svc/web 8080:http --balance round-robin
  limpet forward svc/chat :80 --key room-7
  limpet forward svc/kafka-headless --each-pod
  limpet forward svc/web 8080:80 deploy/api 9090 pod/db-0 5432`,
		RunE: func(cmd *cobra.Command, args []string) error {
			requests, err := kube.ParseArgs(args)
			if err == nil {
				err = f.check(cmd)
			}
			if err != nil {
				return exitError{2, err}
			}
			if err := f.run(cmd, requests); err != nil {
				return errors.New(display.Printable(err.Error()))
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&f.door.Balance), "balance", string(forward.Sticky), "sticky (one pod until it cannot serve), round-robin or least-conn")
	flags.StringVar(&f.door.Key, "key", "", "use the pod on which the gateway places this `value`")
	flags.BoolVar(&f.door.EachPod, "each-pod", false, "give every pod a local address of its own")
	flags.StringVar(&f.door.HostsFile, "hosts-file", "", "with --each-pod, keep the pods' names in this `file` until the command ends")
	flags.StringVar(&f.domain, "cluster-domain", "cluster.local", "with --each-pod, the `domain` of the pods' names")
	flags.StringSliceVar(&f.door.Addresses, "address", nil, "IP `addresses` to listen on, or localhost (the default)")
	flags.DurationVar(&f.door.Wait, "wait", forward.DefaultWait, "how long a new connection waits for a pod")
	flags.DurationVar(&f.door.StartTimeout, "pod-running-timeout", forward.DefaultStartTimeout, "how long to wait for the first pod")
	flags.BoolVar(&f.plain, "plain", false, "print lines, not a live table, on a terminal too")
	flags.IntVarP(&f.verbosity, "v", "v", 0, "verbosity of the Kubernetes client's log")
	f.kubectl.add(flags)
	return cmd
}

func (f *forwardFlags) check(cmd *cobra.Command) error {
	switch {
	case cmd.Flags().Changed("key") && f.door.Key == "":
		return errors.New("--key is empty; give the value that clients send, or drop the flag")
	case f.door.Wait <= 0 || f.door.StartTimeout <= 0:
		return errors.New("--wait and --pod-running-timeout must be above zero, such as 30s")
	case len(validation.IsDNS1123Subdomain(f.domain)) > 0:
		return fmt.Errorf("--cluster-domain: %.80q is not a domain such as cluster.local", f.domain)
	}
	return f.door.Check()
}

func (f *forwardFlags) run(cmd *cobra.Command, requests []kube.Request) error {
	// A closed terminal must still restore the hosts file, and a script that has
	// read its line and closed the pipe must not end the forward.
	ctx := cmd.Context()
	if !signal.Ignored(syscall.SIGHUP) {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	signal.Ignore(syscall.SIGPIPE)
	f.setClientLog()

	cluster, err := f.connect()
	if err != nil {
		return err
	}
	defer cluster.Close()
	f.door.Dialer, f.door.Out, f.door.Err = cluster, cmd.OutOrStdout(), cmd.ErrOrStderr()
	if !f.plain && f.door.Out == os.Stdout {
		f.door.Screen = forward.Screen()
	}
	for _, request := range requests {
		target, err := cluster.Resolve(ctx, request)
		if ctx.Err() != nil {
			return errInterrupted
		} else if err != nil {
			return err
		}
		f.door.Targets = append(f.door.Targets, target)
	}
	door, err := forward.Start(ctx, f.door)
	if errors.Is(err, context.Canceled) {
		return errInterrupted
	} else if err != nil {
		return err
	}
	<-ctx.Done()
	return door.Close()
}

func (f *forwardFlags) setClientLog() {
	if f.verbosity == 0 {
		klog.SetSlogLogger(slog.New(slog.DiscardHandler))
		return
	}
	var flags flag.FlagSet
	klog.InitFlags(&flags)
	_ = flags.Set("v", strconv.Itoa(f.verbosity))
}

func (f *forwardFlags) connect() (*kube.Cluster, error) {
	loader := f.kubectl.loader()
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	// The kubeconfig is read again after a login, and by then its current context may be another.
	name := cmp.Or(f.kubectl.overrides.CurrentContext, raw.CurrentContext)
	if f.kubectl.overrides.CurrentContext = name; name != "" && raw.Contexts[name] == nil {
		return nil, fmt.Errorf("the kubeconfig has no context %.80q; it has %s", name, cmp.Or(display.List(slices.Sorted(maps.Keys(raw.Contexts))), "none"))
	}
	namespace, _, err := loader.Namespace()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no cluster to forward to; give --kubeconfig FILE, or set KUBECONFIG")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, fmt.Errorf("%.80q is not a namespace's name, which has lower-case letters, digits and - only", namespace)
	}
	return kube.Connect(kube.Options{
		Load: f.kubectl.config, Context: name, Namespace: namespace,
		ClusterDomain: f.domain, AnyRunning: f.door.EachPod,
	})
}
