package rules

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/trace"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/appheader"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/observe"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/scan"
	"limpet.dev/limpet/internal/door/httpgw/sticky"
	"limpet.dev/limpet/internal/limits/ratelimit"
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
	// Buffer asks for the body, of up to Exchange.MaxBody: each piece goes to [Exchange.ReadBody],
	// and is kept for the pod. [Exchange.Buffered] follows when that has enough, or at the end.
	Buffer
	// Accept asks for a WebSocket's 101 with the exchange's Header, and then for [Exchange.ReadMessages].
	Accept
	// Replay drops the pod's response, and asks for [Exchange.Replay] from a goroutine that may block.
	Replay
	// next goes on to the next stage. The door never sees it.
	next
)

// An Exchange takes one request at a time through its stages, from [Exchange.Begin] to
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

	req request.Request
	state
	scratch cookie.Scratch
	// fields has a finder for each of the rule's bodyFields while the body is read, and claim one for a token.
	fields []scan.Field
	claim  scan.Field
}

// state is what the stages have found out about one request.
type state struct {
	todo []stage
	// waiting is what a stage waits for, and commits what the response does.
	waiting work
	commits []work

	router    *Router
	site      *host
	rule      *rule
	backend   *backend
	anyWeight bool // the backend was chosen whatever its weight
	session   sticky.Session
	source    *source // that gave the session, if any did
	retry     connect.Retry
	choice    affinity.Choice
	podPath   string // if it is not the request's own

	tried   []*affinity.Member // by each attempt that was retried
	mirrors []*mirror          // that wait for the body

	script  scriptState
	cors    corsRequest
	auth    http.Header // of the auth service's answer
	learned []affinity.Key
	body    bodyState
	search  *search           // of the response's body
	wishes  *appheader.Wishes // of the pod that answers
	// ending is a session that ends with the exchange.
	ending *affinity.Request
	// opens says that the request has no key and its response may hand one out, and joined that it has.
	opens, joined bool
	lasting       bool // the response is a WebSocket or an event stream
	replayed      bool

	counted   *ratelimit.Client // among whose open requests this one is
	hold      *affinity.Hold
	closeConn func()

	span trace.Span // nil unless requests are traced

	refused *refusal
	detail  string // of the refusal, for the log alone
}

// A work is the part of a stage that blocks. It returns what the stage would have.
type work func(context.Context) Step

// Begin routes a request, and runs its stages until one has a step for the door. It never blocks.
func (x *Exchange) Begin(router *Router, req *message.Request) Step {
	x.router = router
	step := x.route(req)
	if tracer := router.rules.opts.Tracer; tracer != nil {
		x.span = observe.StartSpan(tracer, &x.req)
	}
	return x.run(step)
}

// run goes on from a stage that has returned step. A stage leaves the list before it runs, so none can run twice.
func (x *Exchange) run(step Step) Step {
	for step == next {
		s := x.todo[0]
		x.todo = x.todo[1:]
		step = s.run(x)
	}
	return step
}

// wait has the rest of a stage run where it may block.
func (x *Exchange) wait(rest work) Step {
	x.waiting = rest
	return Wait
}

// Resume follows Wait, and returns any other step.
func (x *Exchange) Resume(ctx context.Context) Step {
	step := Wait
	for step == Wait {
		rest := x.waiting
		x.waiting = nil
		step = x.run(rest(ctx))
	}
	return step
}

// Response edits the head of the pod's final or 101 response. It returns Forward to pass that
// on, Wait if [Exchange.Commit] must be called first, or Reply.
func (x *Exchange) Response(status int, h *message.Header) Step {
	for _, s := range x.backend.responseStages {
		if s.respond(x, status, h); x.refused != nil {
			return Reply
		}
	}
	if len(x.commits) > 0 {
		return Wait
	}
	return Forward
}

// beforeSending holds the response back until w has run.
func (x *Exchange) beforeSending(w work) { x.commits = append(x.commits, w) }

// Commit does the work that the response waits for. It blocks.
func (x *Exchange) Commit(ctx context.Context) {
	commits := x.commits
	x.commits = nil
	for _, w := range commits {
		w(ctx)
	}
}

// Reject starts an exchange for a request that could not be read, so that it is
// logged and counted like any other, and then does what [Exchange.Failed] does.
func (x *Exchange) Reject(router *Router, conn *message.Conn, status int, err error) {
	x.router = router
	x.req.Begin(&message.Request{Conn: conn}, &router.clients)
	x.Failed(status, err)
}

func (x *Exchange) reset() {
	clear(x.Header)
	x.Member, x.Status, x.Header, x.Body = nil, 0, x.Header[:0], nil
	x.state, x.fields = state{}, x.fields[:0]
	x.req.Reset()
}
