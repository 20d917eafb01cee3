package cli

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/app/serve"
	"limpet.dev/limpet/internal/door/dns"
	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/session/journal"
)

const (
	off                = "off"
	defaultControlPort = 9091
)

func newServeCommand() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the HTTP gateway, the TCP/UDP proxy and DNS",
		Example: `  limpet serve -f examples/cookie
  limpet serve --kubeconfig ~/.kube/config --pins valkey://valkey:6379`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := refuseNegatives(cmd.Flags()); err != nil {
				return err
			}
			config, err := flags.config()
			if err != nil {
				return err
			}
			if err := budget.AdoptContainerLimit(); err != nil {
				config.Log.Warn("the container's memory limit is unknown; if it has one, set GOMEMLIMIT", "cause", err)
			}
			server, err := serve.New(config)
			if err != nil {
				return err
			}
			return server.Run(cmd.Context())
		},
	}
	flags.add(cmd.Flags())
	return cmd
}

// serveFlags write into c where a value needs no parsing.
type serveFlags struct {
	c       serve.Config
	source  sourceFlags
	log     logFlags
	compile compileFlags
	gateway gatewayFlags

	listen                 map[string]*string
	secretFiles            []string
	streamBind, accessLog  string
	stateDir, passwordFile string
}

func (f *serveFlags) add(flags *pflag.FlagSet) {
	flags.SortFlags = false
	f.source.add(flags)
	f.listen = map[string]*string{}
	for _, socket := range []struct{ name, addr, usage string }{
		{serve.HTTP, ":8000", "HTTP"},
		{serve.HTTPS, ":8443", "HTTPS and TLS passthrough"},
		{serve.DNS, off, "DNS, over UDP and TCP"},
		{serve.Admin, ":9090", "/healthz, /readyz, /metrics and the preStop hook"},
		{serve.Control, fmt.Sprintf("127.0.0.1:%d", defaultControlPort), "the control API and the status page"},
	} {
		f.listen[socket.name] = flags.String(socket.name, socket.addr, "`address` for "+socket.usage+", or off")
	}
	flags.StringVar(&f.streamBind, "stream-bind", "", "`IP` address for the ports of limpet.dev/listen (default: all)")
	flags.StringVar(&f.c.ClusterDomain, "cluster-domain", dns.DefaultClusterDomain, "the cluster's DNS `domain`")
	flags.StringSliceVar(&f.c.DNSUpstreams, "dns-upstream", nil, "name `servers` for other domains (default: refuse them)")

	flags.StringVar(&f.c.Pins, "pins", "memory", "where pins live: memory, file:PATH, valkey://HOST:PORT or valkeys://HOST:PORT")
	flags.StringVar(&f.passwordFile, "pins-password-file", "", "`file` with Valkey's password")
	flags.IntVar(&f.c.MaxPins, "max-pins", affinity.DefaultMaxPins, "most pins in one pool; 0 turns pins off")
	flags.IntVar(&f.c.MaxWaiting, "max-waiting", affinity.DefaultMaxWaiting, "most requests of one pool that wait for their pod")
	flags.DurationVar(&f.c.JournalAge, "journal-age", journal.DefaultAge, "how long the journal keeps a move")
	flags.IntVar(&f.c.JournalSize, "journal-size", journal.DefaultSize, "most moves that the journal keeps")
	flags.StringArrayVar(&f.secretFiles, "cookie-secret-file", nil, "`file` with a cookie secret (repeatable; the first seals, all open)")
	flags.StringVar(&f.stateDir, "state-dir", "", "`directory` for the cookie secret that is made if none is given, and with -f for --owners (default: ~/.local/state/limpet)")
	flags.StringVar(&f.c.Peers, "peers", "", "Service of Limpet's replicas, as `namespace/name`, so that they share pins without the store and the preStop hook counts their sessions")

	f.compile.add(flags)
	f.gateway.add(flags)
	flags.StringSliceVar(&f.c.PublishAddresses, "publish-address", nil, "`addresses` for the status of Ingresses and Gateways")
	flags.StringVar(&f.c.PublishService, "publish-service", "", "Service, as `namespace/name`, whose addresses go in that status")

	addLimitFlags(flags, &f.c.Limits)
	flags.DurationVar(&f.c.ShutdownDelay, "shutdown-delay", 0, "how long to go on accepting traffic after /readyz has begun to fail")
	flags.DurationVar(&f.c.GracePeriod, "grace-period", 20*time.Second, "how long open connections then have; WebSockets and other long ones are ended one by one in its last part")
	flags.StringVar(&f.accessLog, "access-log", off, "off, or json for a line per request, TCP connection and UDP flow on standard output")
	flags.StringVar(&f.c.TraceEndpoint, "trace-endpoint", "", "`URL` of an OpenTelemetry collector (OTLP/HTTP), which gets a span for each request (default: none)")
	f.log.add(flags)
}

func (f *serveFlags) config() (c serve.Config, err error) {
	c = f.c
	if c.Log, err = f.log.logger(); err != nil {
		return c, err
	}
	if c.Compile, err = f.compile.options(); err != nil {
		return c, err
	}
	if c.Compile.Gateway, err = f.gateway.options(*f.listen[serve.HTTP], *f.listen[serve.HTTPS], c.PublishAddresses); err != nil {
		return c, err
	}
	for _, step := range []func(*serve.Config) error{f.sockets, f.sessions} {
		if err := step(&c); err != nil {
			return c, err
		}
	}
	c.Files, c.Namespace = f.source.files, f.source.namespace
	if c.Cluster, err = f.source.cluster(); err != nil {
		return c, err
	}
	if c.Owners, err = f.source.ownersStore(c.Cluster, c.Compile, f.compile.owners, f.stateDir); err != nil {
		return c, err
	}
	c.Cookies, err = f.cookieKeys(c.Log)
	return c, err
}

func (f *serveFlags) sockets(c *serve.Config) (err error) {
	c.Listen = map[string]string{}
	for name, addr := range f.listen {
		if *addr == "" { // would listen on every address, at a random port
			return fmt.Errorf("--%s is empty; give HOST:PORT, or off", name)
		}
		if *addr != off {
			c.Listen[name] = *addr
		}
	}
	if f.streamBind != "" {
		if c.StreamBind, err = netip.ParseAddr(f.streamBind); err != nil {
			return fmt.Errorf("--stream-bind: %q is not an IP address; give one without a port", f.streamBind)
		}
	}
	c.ProxyProtocol = f.compile.clients.proxyProtocol
	switch f.accessLog {
	case "json":
		c.AccessLog = os.Stdout
	case off:
	default:
		return fmt.Errorf("--access-log: %q is not off or json", f.accessLog)
	}
	return nil
}

func (f *serveFlags) sessions(c *serve.Config) error {
	if c.MaxPins == 0 {
		c.MaxPins = -1
	}
	if c.MaxWaiting < 1 {
		return fmt.Errorf("--max-waiting: %d is not positive", c.MaxWaiting)
	}
	if c.JournalAge <= 0 {
		return fmt.Errorf("--journal-age: %s is not positive", c.JournalAge)
	}
	if c.JournalSize < 1 || c.JournalSize > journal.MaxSize {
		return fmt.Errorf("--journal-size: %d is not between 1 and %d", c.JournalSize, journal.MaxSize)
	}
	if c.Peers != "" {
		if _, _, err := splitName("--peers", c.Peers); err != nil {
			return err
		}
	}
	if f.passwordFile != "" {
		password, err := os.ReadFile(f.passwordFile)
		if err != nil {
			return fmt.Errorf("--pins-password-file: %w", err)
		}
		c.PinsPassword = strings.TrimRight(string(password), "\r\n")
	}
	return nil
}

// cookieKeys fails if what the operator named cannot be used, but not for want
// of a home directory: most uses of Limpet issue no cookie.
func (f *serveFlags) cookieKeys(log *slog.Logger) (*cookie.Keys, error) {
	if len(f.secretFiles) > 0 || f.stateDir != "" {
		return cookie.Load(f.secretFiles, f.stateDir)
	}
	keys, err := cookie.Load(nil, defaultStateDir())
	if err != nil {
		log.Warn("cookies will not survive a restart; give --cookie-secret-file or --state-dir", "cause", err)
		return cookie.Random(), nil
	}
	return keys, nil
}
