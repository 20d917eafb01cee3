package clientaddr

import (
	"context"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// logEvery spaces out the log lines for one door and doubt.
const logEvery = time.Minute

var doubtNames = [doubts]string{Overruled: "header-ignored", UntrustedProxy: "untrusted-proxy", NotDirect: "not-direct", Unnamed: "no-client-named"}

// A Reporter counts and logs the times that a door needed a client's address and had
// one in doubt. It keeps nothing for each address, and takes no lock between log lines.
type Reporter struct {
	log     *slog.Logger
	fixes   [doubts]string
	counts  [doubts]prometheus.Counter
	started time.Time
	nextLog [doubts]atomic.Int64 // since started
}

// NewReporter returns the reporter of the door http, stream or dns.
func NewReporter(door string, log *slog.Logger, metrics prometheus.Registerer) *Reporter {
	trust, direct, name := "--trusted-proxies", "--direct-clients", "X-Forwarded-For"
	switch door {
	case "stream":
		name = "a PROXY header (--proxy-protocol)"
	case "dns":
		trust, direct, name = "--dns-trusted-proxies", "--dns-direct-clients", "an EDNS client subnet of one address"
	}
	orClient := "; if it is a client, add its range to " + direct
	r := &Reporter{log: log.With("door", door), started: time.Now(), fixes: [doubts]string{
		Overruled:      "none if it is a client; if it is a proxy of yours, add it to " + trust,
		UntrustedProxy: "if it is a proxy of yours, add it to " + trust + orClient,
		NotDirect:      "if it is a proxy or a node, have it send " + name + " and add it to " + trust + orClient,
		Unnamed:        "have this trusted proxy name its client in " + name + orClient,
	}}
	counts := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "limpet_client_address_doubts_total",
		Help: "Times that affinity or a source range needed the client's address and may have had a proxy's, by reason: " +
			"untrusted-proxy, not-direct, no-client-named, or header-ignored (the address was still taken for the client's).",
		ConstLabels: prometheus.Labels{"door": door},
	}, []string{"reason"})
	for d := Overruled; d < doubts; d++ {
		r.counts[d] = counts.WithLabelValues(doubtNames[d])
	}
	return r
}

// Report notes a doubt, if it is one, about addr. route names what needed the address.
func (r *Reporter) Report(d Doubt, addr netip.Addr, route string) {
	if d == NoDoubt {
		return
	}
	r.counts[d].Inc()
	now, next := time.Since(r.started), r.nextLog[d].Load()
	if int64(now) < next || !r.nextLog[d].CompareAndSwap(next, int64(now+logEvery)) {
		return
	}
	level, text := slog.LevelWarn, "the client's address is not known: all clients behind this address get one pod, and pass no source range"
	if d.Known() {
		level, text = slog.LevelInfo, "a client's address sends forwarding headers, which are ignored"
	}
	r.log.Log(context.Background(), level, text, "reason", doubtNames[d], "address", addr, "route", route, "fix", r.fixes[d])
}
