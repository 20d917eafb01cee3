// Package serve runs the HTTP, stream and DNS doors in one process.
package serve

import (
	"io"
	"log/slog"
	"net/netip"
	"time"

	"k8s.io/client-go/rest"

	"limpet.dev/limpet/internal/compile"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/session/cookie"
)

// The sockets of a [Server], as its log and [Server.Addr] name them.
const (
	HTTP    = "http"
	HTTPS   = "https"
	DNS     = "dns"
	Admin   = "admin"
	Control = "control"
	// Stream names the stream door in Config.ProxyProtocol; it has no one socket.
	Stream = "stream"
)

// A Config is everything that limpet serve can be told.
type Config struct {
	// Files are read if Cluster is nil.
	Files   []string
	Cluster *rest.Config
	// Namespace, if set, is the only one of the cluster that is read.
	Namespace string
	// PublishAddresses or PublishService give Ingresses and Gateways their status.
	PublishAddresses []string
	PublishService   string
	Compile          compile.Options
	// Owners, if set, shares with other replicas who serves each host and port.
	Owners ownership.Store

	// Listen has the address of each socket that is open.
	Listen     map[string]string
	StreamBind netip.Addr
	// ProxyProtocol names the doors at which trusted peers send a PROXY header.
	ProxyProtocol []string
	ClusterDomain string
	DNSUpstreams  []string
	Limits        Limits

	// Pins is memory, file:PATH or a Valkey address.
	Pins, PinsPassword  string
	MaxPins, MaxWaiting int
	Cookies             *cookie.Keys
	// JournalAge and JournalSize bound the journal. Zero is the default.
	JournalAge  time.Duration
	JournalSize int
	// Peers, as namespace/name, is the Service of Limpet's own replicas.
	Peers string

	// ShutdownDelay is how long traffic is still accepted once /readyz fails, and
	// GracePeriod how long open connections then have.
	ShutdownDelay, GracePeriod time.Duration

	// AccessLog, if set, gets a line for each request, connection and flow.
	AccessLog io.Writer
	// TraceEndpoint, if set, is the URL of an OpenTelemetry collector.
	TraceEndpoint string
	Log           *slog.Logger
}

// Limits are those of the doors, whose own options describe them. Zero is the default.
type Limits struct {
	Connections                              int
	HeaderTimeout, IdleTimeout, StallTimeout time.Duration
	BodyDir                                  string
	BodyMiB                                  int
	StreamConnections, Flows                 int
	FlowTimeout                              time.Duration
}
