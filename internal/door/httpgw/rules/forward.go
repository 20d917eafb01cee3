package rules

import (
	"cmp"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// forward edits the request for its pod. It is the last stage.
type forward struct {
	*backend
	edits bool
}

func newForward(b *backend) stage {
	s := &forward{b, !isEmpty(&b.rule.Filters.RequestHeaders) || !isEmpty(&b.RequestHeaders)}
	if b.rule.Filters.Script != nil {
		return scriptedForward{s}
	}
	if len(b.rule.mirrors) > 0 {
		return mirrored{s}
	}
	return s
}

func (b *forward) run(x *Exchange) Step {
	head, filters := x.req.Head, &b.rule.Filters
	head.Path = text.Bytes(cmp.Or(x.podPath, x.req.Raw))
	x.req.AddForwarded()
	if filters.Host != "" {
		head.Host = text.Bytes(filters.Host)
	}
	if b.edits {
		x.edit(&head.Header, &filters.RequestHeaders)
		x.edit(&head.Header, &b.RequestHeaders)
	}
	x.Member, x.Port, x.Protocol, x.DrainTimeout = x.choice.Member, b.Port, b.Protocol, b.DrainTimeout
	if x.Timeouts, x.MaxBody = b.rule.Timeouts, filters.MaxBody; b.AppHeaders {
		x.tellPod()
	}
	return Forward
}

// turnTo sends a forwarded request to another choice.
func (x *Exchange) turnTo(c affinity.Choice) {
	if x.choice, x.Member = c, c.Member; x.backend.AppHeaders {
		x.tellPod()
	}
	x.rehold()
}

// Pool returns the pool of a forwarded exchange's Member.
func (x *Exchange) Pool() *affinity.Pool { return x.backend.pool }

// TLS returns a forwarded exchange's settings for a Protocol that has TLS.
func (x *Exchange) TLS() *snapshot.ClientTLS { return x.backend.TLS }

// Established reports whether a forwarded exchange belongs to a session that began before it.
func (x *Exchange) Established() bool {
	r := x.choice.Reason
	return r == affinity.ReasonPinned || r == affinity.ReasonTicket || r == affinity.ReasonMoved
}

// Hold marks a forwarded exchange as long-lived: it keeps its session alive, and
// if the session moves closeConn is called, from any goroutine. It must not block.
func (x *Exchange) Hold(closeConn func()) {
	x.closeConn = closeConn
	x.rehold()
}

// EndsWithConnections reports whether a [Exchange.Hold] would make the session end soon after it.
func (x *Exchange) EndsWithConnections() bool { return x.retry.Request.Linger > 0 }

func (x *Exchange) rehold() {
	if x.release(); x.closeConn == nil || x.Member == nil {
		return
	}
	r := x.retry.Request
	switch upgrades := len(x.req.Head.Upgrade) > 0; {
	case upgrades && x.opens: // no key names this session, as with Socket.IO over a WebSocket alone
		defer x.backend.pool.Finish(r)
		r.Mode = affinity.Direct
	case !upgrades && x.followsEngineIO(): // another poll follows
		r.Linger = 0
	}
	x.hold = x.backend.pool.Hold(r, x.Member, x.closeConn)
}

func (x *Exchange) release() {
	if x.hold != nil {
		x.hold.Release()
		x.hold = nil
	}
}
