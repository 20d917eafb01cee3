package relay

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// An exchange is one request and its response. Workers reuse exchanges.
type exchange struct {
	w        *Worker
	timer    eventloop.Timer
	serial   uint64 // tells a late callback that the exchange has been reused
	*request        // nil in a tunnel
	progress
}

// A request is most of an exchange's memory. Tunnels are many and last long, so they give it up.
type request struct {
	head  []byte // what req points into
	req   http1.Request
	rules rules.Exchange
	kept  spool // what progress.spool points to
}

// progress is all that belongs to one request.
type progress struct {
	client  clientEnd
	from    *Client
	pod     podEnd // nil until there is a connection
	home    *pod
	place   int    // in home.active
	counted *share // which has it
	weight  int64  // in the door's limits

	up, down flow
	status   int // of the final head, once that is sent
	interims int
	tunnel   *rules.Tunnel // set once the protocol has switched
	closer   *closer       // set once Limpet has begun to end the tunnel
	events   bool          // the response is a subscription to events
	unnamed  bool          // Limpet has accepted a WebSocket, and waits for its key
	dropRest bool          // of the request, when the response ends
	repeated bool          // the request has been sent again for want of a response
	resends  uint8         // of a request that the pod did not take
	mirrors  bool          // wait for the copy of the request's body
	spool    *spool        // set if the request's body is buffered
	copy     *bodyCopy     // set if it is kept to be sent again
	searched *searchedBody // set if the response's body is searched for keys

	// cancel is set while a blocking step runs, and has the rules to itself.
	cancel  context.CancelFunc
	pending *failure

	timeouts          snapshot.Timeouts
	drainTimeout      time.Duration
	started, hungUpAt time.Duration
	attemptAt         time.Duration
	stopAt            time.Duration // its moment in the worker's stopWindow
	held, overdue     bool
	stalled           bool
}

// A failure ends an exchange, with that status if the client can still be told.
type failure struct {
	status int // zero if the client has left
	err    error
}

var errClientLeft = errors.New("the client closed the connection")

// begin starts an exchange whose request has been read, unless err says otherwise.
func (x *exchange) begin(err error) {
	router := x.from.Router.Load()
	if err != nil {
		x.req = http1.Request{Close: true, Request: message.Request{Method: x.req.Method, Conn: &x.from.Conn}}
		x.rules.Reject(router, x.req.Conn, clientFault(err).status, err)
		x.reply(err)
		return
	}
	x.up.done = x.req.ContentLength == 0
	x.follow(x.rules.Begin(router, &x.req.Request))
}

func (x *exchange) follow(step rules.Step) {
	switch step {
	case rules.Forward:
		x.forward()
	case rules.Reply:
		x.reply(nil)
	case rules.Wait:
		x.decide(x.rules.Resume)
	case rules.Buffer:
		x.buffer()
	case rules.Accept:
		x.accept()
	}
}

// decide follows a step of the rules that blocks.
func (x *exchange) decide(blocking func(context.Context) rules.Step) {
	var step rules.Step
	x.offload(func(ctx context.Context) { step = blocking(ctx) }, func() {
		if !x.failPending() {
			x.follow(step)
		}
	})
}

// offload calls work in a goroutine, and afterwards then on the loop. A failure in
// the meantime cancels the work, and is left for then to act on.
func (x *exchange) offload(work func(context.Context), then func()) {
	ctx, cancel := context.WithCancel(context.Background())
	x.cancel = cancel
	go func() {
		if panics.HTTP.Catch(func() { work(ctx) }) {
			then = x.from.owner.Abandon
		}
		cancel()
		x.w.loop.Post(func() {
			x.cancel = nil
			x.blame()
			then()
		})
	}()
	x.advance()
}

func (x *exchange) failPending() bool {
	f := x.pending
	if f != nil {
		x.fail(*f)
	}
	return f != nil
}

// advance does all that can be done now.
func (x *exchange) advance() {
	if x.closer != nil {
		x.closer.advance()
		return
	}
	x.blame()
	hungUp, err := x.client.gone()
	if err != nil {
		x.fail(failure{0, err})
		return
	}
	if hungUp && x.hungUpAt == 0 {
		x.hungUpAt = x.w.loop.Now()
	}
	switch {
	case x.cancel != nil:
	case x.pod != nil:
		if !x.upload() || x.status == 0 && !x.awaitResponse() || x.status != 0 && !x.download() || x.spool != nil && x.refillSpool() {
			return
		}
	case x.unnamed && !x.awaitFirstMessage(), x.buffering() && !x.fillSpool():
		return
	}
	x.setTimer()
}

// upload, and the other steps of advance, report false if they have taken the
// exchange elsewhere: it may have ended, and must not be touched.
func (x *exchange) upload() bool {
	if x.up.done || x.pod.stoppedReading() {
		return true
	}
	if err := x.up.move(x.requestBody(), x.pod, x.maxBody(), x.w.loop.Now()); err != nil {
		x.fail(clientFault(err))
		return false
	}
	if x.mirrors && x.up.done {
		x.mirror()
	}
	return true
}

// requestBody returns the end that the pod's input comes from.
func (x *exchange) requestBody() end {
	switch {
	case x.copy != nil:
		return x.copy
	case x.spool != nil:
		return x.spool
	}
	return x.client
}

func (x *exchange) responseBody() end {
	if x.searched != nil {
		return x.searched
	}
	return x.pod
}

func (x *exchange) maxBody() int64 {
	if x.tunnel != nil {
		return 0
	}
	return x.rules.MaxBody
}

func (x *exchange) download() bool {
	if err := x.down.move(x.responseBody(), x.client, 0, x.w.loop.Now()); err != nil {
		x.fail(failure{http.StatusBadGateway, fmt.Errorf("reading the pod's response: %w", err)})
		return false
	}
	if x.searched != nil && x.searched.waiting {
		x.commitSearch()
		return false
	}
	if x.down.done && (x.up.done || x.dropRest || x.pod.stoppedReading()) {
		x.leavePod(x.up.done)
		x.end(nil, nil)
		return false
	}
	return true
}

// clientFault explains a request that could not be read.
func clientFault(err error) failure {
	if bad, ok := errors.AsType[*http1.Error](err); ok {
		return failure{bad.Status, err}
	}
	if errors.Is(err, errTooLarge) {
		return failure{http.StatusRequestEntityTooLarge, err}
	}
	return failure{http.StatusBadRequest, fmt.Errorf("reading the request's body: %w", err)}
}

// fail ends the exchange, or has it end when its blocking step returns.
func (x *exchange) fail(f failure) {
	x.blame()
	if x.cancel != nil {
		if x.cancel(); x.pending == nil {
			x.pending = &f
		}
		x.timer.Set(0)
		return
	}
	if x.endGently(f.err) {
		return
	}
	x.leavePod(false)
	switch {
	case x.down.done && f.status != 0:
		x.end(f.err, nil)
	case x.status != 0 || f.status == 0:
		x.end(f.err, f.err)
	default:
		x.req.Close = x.req.Close || f.status < http.StatusInternalServerError
		x.rules.Failed(f.status, f.err)
		x.reply(f.err)
	}
}

// reply sends the rules' own answer.
func (x *exchange) reply(cause error) {
	x.leavePod(false)
	resp, body := &x.w.response, x.rules.Body
	*resp = http1.Response{
		Status: x.rules.Status, ContentLength: int64(len(body)),
		Header: append(append(resp.Header[:0], x.rules.Header...), x.w.dateField()),
		Close:  x.req.Close || !x.skipBody(),
	}
	x.status = resp.Status
	x.client.respond(resp)
	if resp.HasBody(&x.req) && len(body) > 0 {
		x.client.write(body)
		x.down.bytes = int64(len(body))
	}
	x.client.finish(nil)
	x.end(cause, nil)
}

// skipBody drops the rest of the request if it has all come, so that the connection can go on.
func (x *exchange) skipBody() bool {
	f := x.client.wire()
	if f == nil {
		return true
	}
	whole, _ := f.body.Check(f.socket.Input())
	for whole && !f.ended() {
		_, _ = f.read()
	}
	return whole
}

// end is the last step. cause goes to the log, and broken says that the client has no whole response.
func (x *exchange) end(cause, broken error) {
	if x.tunnel != nil {
		x.tunnel.End(x.up.bytes, x.down.bytes, cause)
	} else {
		x.rules.End(x.status, x.up.bytes, x.down.bytes, cause)
	}
	x.freeBodies()
	client := x.client
	x.w.recycle(x)
	client.release(broken)
}

// freeBodies gives back what has been kept of the two bodies.
func (x *exchange) freeBodies() {
	if x.spool != nil {
		x.spool.close()
	}
	if x.copy != nil {
		x.copy.mem.Free(x.w.loop)
	}
	if x.searched != nil {
		x.searched.held.Free(x.w.loop)
	}
}
