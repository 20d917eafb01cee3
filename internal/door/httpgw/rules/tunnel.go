package rules

import (
	"io"
	"net/http"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/accesslog"
	"limpet.dev/limpet/internal/door/httpgw/observe"
	"limpet.dev/limpet/internal/limits/ratelimit"
)

// A Tunnel is the little that an upgraded connection keeps of its exchange.
type Tunnel struct {
	hold    *affinity.Hold
	counted *ratelimit.Client
	meter   *observe.Meter
	reason  affinity.Reason
	start   time.Time
	access  io.Writer
	head    []byte // of its line in the log
}

// Detach takes the place of [Exchange.End] for a forwarded exchange that has been
// held and answered with 101. The exchange and the request's bytes are free again.
func (x *Exchange) Detach() *Tunnel {
	t := &Tunnel{hold: x.hold, counted: x.counted, meter: x.backend.meter, reason: x.choice.Reason, start: x.req.Start, access: x.router.rules.opts.AccessLog}
	if t.access != nil {
		t.head = slices.Clone(x.req.Since(x.logHead(http.StatusSwitchingProtocols)))
	}
	x.endSpan(http.StatusSwitchingProtocols) // a span of hours would reach the collector long after its trace
	x.finish()
	x.reset()
	return t
}

// End releases the session, and logs and counts the tunnel. Call it once.
func (t *Tunnel) End(received, sent int64, err error) {
	if t.hold != nil {
		t.hold.Release()
		t.hold = nil // a panic below leads to a second call
	}
	uncount(&t.counted)
	took := time.Since(t.start)
	t.meter.Count(http.StatusSwitchingProtocols, t.reason, "", took, received, sent)
	if t.access != nil {
		line := accesslog.Line(t.head)
		line.End(textOf(err), took, received, sent)
		_, _ = t.access.Write(line)
	}
}
