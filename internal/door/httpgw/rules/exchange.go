package rules

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/upstream/connect"
)

// A Step is what the door must do next.
type Step uint8

const (
	// Forward sends the request, which has been edited in place, to Exchange.Member.
	Forward Step = iota
	// Reply answers with the exchange's Status, Header and Body.
	Reply
	// Wait asks for a call of [Exchange.Resume] from a goroutine that may block.
	Wait
	// Buffer asks for the whole body, of up to Exchange.MaxBody, and then a call of [Exchange.Buffered].
	Buffer
)

// maxKept is the largest buffer that an exchange keeps for its next request.
const maxKept = 2048

// An Exchange follows one request at a time, from [Exchange.Begin] to
// [Exchange.End]. The zero value is ready. Its methods must not run at once, and
// the bytes of the request must stay valid until End. The bytes that it puts in
// a message are valid until then too, and must not be written to.
type Exchange struct {
	// These say where and how to forward.
	Member       *affinity.Member
	Port         string
	Protocol     snapshot.BackendProtocol
	Timeouts     snapshot.Timeouts
	MaxBody      int64
	DrainTimeout time.Duration

	// These are Limpet's own answer.
	Status int
	Header message.Header
	Body   []byte

	state
	buf       []byte
	learned   []affinity.Key
	scratch   cookie.Scratch
	formatted struct {
		addr netip.Addr
		text []byte
	}
}

// state is all that belongs to one request.
type state struct {
	router *Router
	req    *message.Request
	start  time.Time
	// ctx is set once the exchange may block.
	ctx context.Context

	client  netip.Addr
	trusted bool // the peer is a trusted proxy
	secure  bool // the client used TLS, to us or to a trusted proxy
	// saysSecure is an untrusted peer's word for that.
	saysSecure bool
	sender

	// authority is the Host header as sent, and host and port are its parts.
	authority, host, port string
	// raw is the path as sent, without dot segments, and path is its decoded form.
	raw, path string
	query     string // as sent, with its question mark

	site    *host
	rule    *rule
	backend *backend
	session claim
	retry   connect.Retry
	choice  affinity.Choice

	dials int

	// authAnswer is the header of the auth service's consent, and authCookies
	// are the Set-Cookie values of any answer.
	authAnswer  http.Header
	authCookies []string
	basicPassed bool
	// origin and preflight are as the client sent them, before any edit.
	origin    string
	preflight bool

	hold      *affinity.Hold
	closeConn func()

	refused *refusal
	detail  string // of the refusal, for the log alone
}

// Begin routes a request. It never blocks.
func (x *Exchange) Begin(router *Router, req *message.Request) Step {
	x.router, x.req, x.start = router, req, time.Now()
	x.identify()
	var ok bool
	x.authority, x.query = view(req.Host), view(req.Query)
	if x.host, x.port, ok = x.splitHost(x.authority); !ok {
		x.host = ""
		return x.refuse(badHost, nil)
	}
	if view(req.Path) == "*" && view(req.Method) == http.MethodOptions {
		return x.reply(http.StatusOK)
	}
	x.site = router.hosts.find(x.host)
	if refused := x.route(); refused != nil {
		return x.refuse(refused, nil)
	}
	x.filterHeader()
	switch f := &x.rule.Filters; {
	case x.rule.Status != 0:
		return x.closed(x.rule.Status, x.rule.Cause)
	case !x.secure && (f.RequireTLS || f.PreferTLS && !x.saysSecure):
		return x.redirect(&toTLS)
	case f.AppRoot != "" && x.path == "/":
		return x.redirectTo(http.StatusFound, x.join(x.scheme(), "://", x.authority, f.AppRoot))
	case f.CORS != nil && x.isPreflight(f.CORS):
		return x.reply(http.StatusNoContent)
	case f.Redirect != nil:
		return x.redirect(f.Redirect)
	case f.MaxBody > 0 && req.ContentLength > f.MaxBody:
		return x.refuse(bodyTooLarge, nil)
	case f.Guard != nil:
		return x.guard()
	}
	return x.admit()
}

// Resume does what made [Exchange.Begin] return Wait, and returns any other step.
func (x *Exchange) Resume(ctx context.Context) Step {
	if x.ctx = ctx; x.backend == nil {
		return x.guard()
	}
	return x.pick()
}

// forward edits the request for its pod. A per-pod route has used up the first
// strip bytes of the path.
func (x *Exchange) forward(strip int) Step {
	r, b := x.rule, x.backend
	if !x.rewrite(strip) {
		return x.refuse(ambiguousPath, nil)
	}
	x.addForwarded()
	if r.Filters.Host != "" {
		x.req.Host = bytesOf(r.Filters.Host)
	}
	edit(&x.req.Header, &r.Filters.RequestHeaders)
	edit(&x.req.Header, &b.RequestHeaders)
	x.Member, x.Port, x.Protocol, x.DrainTimeout = x.choice.Member, b.Port, b.Protocol, b.DrainTimeout
	x.Timeouts, x.MaxBody = r.Timeouts, r.Filters.MaxBody
	return Forward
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

// Response edits the head of the pod's final or 101 response. If it returns true,
// [Exchange.Commit] must be called before the client sees the response.
func (x *Exchange) Response(status int, h *message.Header) (wait bool) {
	b := x.backend
	if b.learns {
		x.findLearned(*h)
	}
	x.addCORS(h)
	x.addAuthCookies(status, h)
	edit(h, &x.rule.Filters.ResponseHeaders)
	edit(h, &b.ResponseHeaders)
	if x.session.issued {
		x.issue(status, h)
	}
	return len(x.learned) > 0
}

// Hold marks a forwarded exchange as long-lived: it keeps its session alive, and
// if the session moves closeConn is called, from any goroutine. It must not block.
func (x *Exchange) Hold(closeConn func()) {
	x.closeConn = closeConn
	x.rehold()
}

func (x *Exchange) rehold() {
	if x.release(); x.closeConn != nil && x.Member != nil {
		x.hold = x.backend.pool.Hold(x.retry.Request, x.Member, x.closeConn)
	}
}

func (x *Exchange) release() {
	if x.hold != nil {
		x.hold.Release()
		x.hold = nil
	}
}

// End logs and counts the exchange, and readies it for the next request. status
// is what the client was sent, or zero if it left before that; received and sent
// count bytes; err is what cut the exchange short, if anything did.
func (x *Exchange) End(status int, received, sent int64, err error) {
	x.release()
	if x.router != nil {
		if status == 0 {
			status = statusClientLeft
		}
		took, rules := time.Since(x.start), x.router.rules
		m := rules.meters.none
		if x.backend != nil {
			m = x.backend.meter
		}
		m.count(status, x.choice.Reason, x.refused, took, received, sent)
		if x.refused != nil && status != statusClientLeft {
			x.logFault()
		}
		if rules.access != nil {
			rules.access.write(x.logLine(status, took, received, sent, err))
		}
	}
	x.reset()
}

func (x *Exchange) reset() {
	clear(x.Header)
	x.Member, x.Status, x.Header, x.Body = nil, 0, x.Header[:0], nil
	x.state, x.buf, x.learned = state{}, x.buf[:0], x.learned[:0]
	if cap(x.buf) > maxKept {
		x.buf = nil
	}
}

// Reject starts an exchange for a request that could not be read, so that it is
// logged and counted like any other, and then does what [Exchange.Failed] does.
func (x *Exchange) Reject(router *Router, conn *message.Conn, status int, err error) {
	x.router, x.req, x.start = router, &message.Request{Conn: conn}, time.Now()
	x.identify()
	x.Failed(status, err)
}
