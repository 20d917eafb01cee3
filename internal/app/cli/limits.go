package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"limpet.dev/limpet/internal/app/serve"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/door/stream"
)

func addLimitFlags(flags *pflag.FlagSet, l *serve.Limits) {
	flags.IntVar(&l.Connections, "max-connections", 0, "most HTTP client connections (default: its share of memory and descriptors)")
	flags.DurationVar(&l.HeaderTimeout, "header-timeout", httpgw.DefaultHeaderTimeout, "how long a client may take over a TLS handshake or a request's head")
	flags.DurationVar(&l.IdleTimeout, "idle-timeout", httpgw.DefaultIdleTimeout, "how long an HTTP connection is kept between requests")
	flags.DurationVar(&l.StallTimeout, "stall-timeout", httpgw.DefaultStallTimeout, "how long an HTTP client may stall a body that is under way")
	flags.StringVar(&l.BodyDir, "body-buffer-dir", "", "`directory` for buffered request bodies that outgrow memory (default: the system's temporary one)")
	flags.IntVar(&l.BodyMiB, "body-buffer-limit", httpgw.DefaultBodyLimit>>20, "most `MiB` of request bodies in that directory")
	flags.IntVar(&l.StreamConnections, "stream-max-connections", 0, "most TCP connections of the stream door (default: 32768, or less by its share of memory and descriptors)")
	flags.IntVar(&l.Flows, "stream-max-flows", 0, "most UDP flows of the stream door (default: 16384, or less by its share of memory and descriptors)")
	flags.DurationVar(&l.FlowTimeout, "stream-flow-timeout", stream.DefaultFlowTimeout, "how long a silent UDP flow is kept")
}

// refuseNegatives covers every count and duration, none of which has a meaning below zero.
func refuseNegatives(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(f *pflag.Flag) {
		if kind := f.Value.Type(); (kind == "int" || kind == "duration") && strings.HasPrefix(f.Value.String(), "-") {
			err = exitError{2, fmt.Errorf("--%s: %s is negative", f.Name, f.Value)}
		}
	})
	return err
}
