package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"limpet.dev/limpet/internal/api/control"
	"limpet.dev/limpet/internal/api/drain"
	"limpet.dev/limpet/internal/app/remote"
	"limpet.dev/limpet/internal/display"
)

// controlFlags say how to reach Limpet's replicas, and how to print their answer.
type controlFlags struct {
	addrs                          []string
	kubeconfig, context, namespace string
	limpetNamespace, selector      string
	port                           uint16
	output                         string
}

func (f *controlFlags) add(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringSliceVar(&f.addrs, "control", nil, "`address` of a replica's control API (default: a port-forward to each in the cluster; without one, loopback)")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file`")
	flags.StringVar(&f.context, "context", "", "kubeconfig context")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "namespace of the Service or pod")
	flags.StringVar(&f.limpetNamespace, "limpet-namespace", remote.DefaultNamespace, "`namespace` that Limpet runs in")
	flags.StringVar(&f.selector, "limpet-selector", remote.DefaultSelector, "`labels` of Limpet's pods")
	flags.Uint16Var(&f.port, "control-port", defaultControlPort, "`port` of --control in Limpet's pods")
	flags.StringVarP(&f.output, "output", "o", "table", "table or json")
	cmd.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if f.output != "table" && f.output != "json" {
			return exitError{2, fmt.Errorf("-o: %q is not table or json", f.output)}
		}
		return refuseNegatives(cmd.Flags())
	}
}

// cluster returns a nil config if there is no kubeconfig, and the namespace to use.
func (f *controlFlags) cluster() (*rest.Config, string, error) {
	loader := kubeconfigLoader(f.kubeconfig, f.context)
	config, err := loader.ClientConfig()
	if err != nil && !clientcmd.IsEmptyConfig(err) {
		return nil, "", fmt.Errorf("reading the kubeconfig: %w", err)
	}
	namespace := f.namespace
	if namespace == "" {
		if namespace, _, err = loader.Namespace(); err != nil {
			namespace = "default"
		}
	}
	return config, namespace, nil
}

func (f *controlFlags) replicas(ctx context.Context) (replicas control.Replicas, err error) {
	for _, addr := range f.addrs {
		replicas = append(replicas, control.At(addr))
	}
	if len(replicas) > 0 {
		return replicas, nil
	}
	config, _, err := f.cluster()
	if err != nil {
		return nil, err
	}
	if config == nil {
		return control.Replicas{control.At(fmt.Sprintf("127.0.0.1:%d", f.port))}, nil
	}
	return remote.Find(ctx, config, f.limpetNamespace, f.selector, f.port)
}

// pool reads the optional SERVICE argument.
func (f *controlFlags) pool(args []string) string {
	if len(args) == 0 {
		return ""
	}
	name := strings.TrimPrefix(strings.TrimPrefix(args[0], "service/"), "svc/")
	if f.namespace != "" && !strings.Contains(name, "/") {
		return f.namespace + "/" + name
	}
	return name
}

// keyFlags name one session.
type keyFlags map[control.Kind]*string

func addKeyFlags(cmd *cobra.Command, kinds ...control.Kind) keyFlags {
	usage := map[control.Kind]string{
		control.KindKey:    "the `value` of a header, query parameter, path segment or application cookie",
		control.KindClient: "a client's `address`",
		control.KindCookie: "a cookie's `VALUE`, NAME=VALUE or a whole Cookie header",
		control.KindURL:    "the `URL` of a request",
		control.KindDigest: "a key's `digest`, as limpet pins and the access log show it",
	}
	flags := keyFlags{}
	for _, kind := range kinds {
		flags[kind] = cmd.PersistentFlags().String(string(kind), "", usage[kind])
	}
	return flags
}

func (k keyFlags) fill(cmd *cobra.Command, q *control.Query) error {
	for kind, value := range k {
		if !cmd.Flags().Changed(string(kind)) {
			continue
		}
		if q.Kind != "" {
			return exitError{2, errors.New("name the session in one way only")}
		}
		q.Kind, q.Value = kind, *value
	}
	return nil
}

func printJSON[T control.Locations | control.Story | control.Moves | control.Pins | control.Changed | drain.Load](w io.Writer, value T) error {
	return json.NewEncoder(w).Encode(value)
}

func printTable(w io.Writer, rows [][]string) error {
	_, err := io.WriteString(w, display.Table(rows, 3))
	return err
}
