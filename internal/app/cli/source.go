package cli

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

// sourceFlags choose between manifest files and a cluster.
type sourceFlags struct {
	files                          []string
	kubeconfig, context, namespace string
}

func (s *sourceFlags) add(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&s.files, "filename", "f", nil, "read this manifest `file` or directory instead of a cluster (repeatable)")
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG, ~/.kube/config, or the pod's own account)")
	flags.StringVar(&s.context, "context", "", "kubeconfig context")
	flags.StringVarP(&s.namespace, "namespace", "n", "", "read only this namespace of the cluster (default: all)")
}

// cluster returns nil if files are to be read.
func (s *sourceFlags) cluster() (*rest.Config, error) {
	if len(s.files) > 0 {
		if s.kubeconfig != "" || s.context != "" || s.namespace != "" {
			return nil, errors.New("-f reads files, but --kubeconfig, --context and --namespace are for a cluster; give one or the other")
		}
		return nil, nil
	}
	config, err := kubeconfigLoader(s.kubeconfig, s.context).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no cluster to read; give --kubeconfig FILE, or -f FILE for manifests")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	return config, nil
}

// logFlags configure the log on standard error.
type logFlags struct{ level, format string }

func (l *logFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&l.level, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&l.format, "log-format", "text", "text or json")
}

// logger also takes over client-go's log, and the default one, which gets panics.
func (l *logFlags) logger() (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(l.level)); err != nil {
		return nil, fmt.Errorf("--log-level: %q is not debug, info, warn or error", l.level)
	}
	var log *slog.Logger
	switch options := (&slog.HandlerOptions{Level: level}); l.format {
	case "text":
		log = slog.New(slog.NewTextHandler(stderr, options))
	case "json":
		log = slog.New(slog.NewJSONHandler(stderr, options))
	default:
		return nil, fmt.Errorf("--log-format: %q is not text or json", l.format)
	}
	klog.SetSlogLogger(log)
	slog.SetDefault(log)
	return log, nil
}
