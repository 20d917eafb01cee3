package relay

import (
	"errors"
	"fmt"
	"net/http"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/http2"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/netio/eventloop"
	"limpet.dev/limpet/internal/upstream"
)

// maxInterims bounds the 1xx responses to one request.
const maxInterims = 16

var (
	errInterims = errors.New("more than 16 interim responses")
	errUpgrade  = errors.New("a switch to a protocol that the client did not ask for")
	errOverdue  = errors.New("too many requests have waited for this pod for over a second")
)

// forward sends the request to the member that the rules have chosen.
func (x *exchange) forward() {
	x.timeouts, x.drainTimeout = x.rules.Timeouts, x.rules.DrainTimeout
	x.followLogin()
	p := x.w.podOf(x.rules.Member, x.rules.Pool())
	if p.overloaded() {
		x.shed()
		return
	}
	if !p.share.admits(x) {
		x.req.Close = true
		x.rules.Crowded()
		x.reply(nil)
		return
	}
	p.add(x)
	if x.req.ContentLength != 0 {
		x.copyBody()
	}
	if x.up.plainNames = x.rules.PlainHeaderNames(); x.rules.BuffersBodies() {
		x.askForBody() // WSGI servers, for one, never do
	}
	port := p.port(x.rules.Port, x.rules.Protocol, x.rules.TLS(), len(x.req.Upgrade) > 0)
	if len(x.req.Host) == 0 { // from HTTP/1.0
		x.req.Host = port.addr.AppendTo(nil)
	}
	if c := x.muxWithRoom(port); c != nil {
		x.attach(c.send(x))
		return
	}
	if !x.repeated {
		if c := port.takeIdle(x); c != nil {
			x.attach(c.send(x))
			return
		}
	}
	x.dial(port)
}

func (x *exchange) shed() {
	x.req.Close = true
	x.fail(failure{http.StatusServiceUnavailable, errOverdue})
}

func (x *exchange) attach(pod podEnd) {
	now := x.w.loop.Now()
	x.pod, x.up.moved, x.attemptAt = pod, now, now
	x.advance()
}

// muxWithRoom returns a connection of HTTP/2 that the request may share, or nil.
// That protocol has no login of a connection, but a pod may not know it.
func (x *exchange) muxWithRoom(port *port) *podMux {
	if len(port.muxes) == 0 || rules.LogsIn(x.req.Header) {
		return nil
	}
	return port.muxWithRoom()
}

func (x *exchange) leavePod(whole bool) {
	if x.pod != nil {
		x.pod.release(whole)
		x.pod, x.up.blocked = nil, false
	}
	if x.home != nil {
		x.setOverdue(false)
		x.home.remove(x)
	}
}

// awaitResponse passes on the heads that have come.
func (x *exchange) awaitResponse() bool {
	for resp := &x.w.response; ; {
		err := x.pod.response(resp)
		switch {
		case eventloop.IsAgain(err):
			return true
		case err != nil:
		case !resp.Interim():
			return x.takeResponse(resp)
		case x.interims == maxInterims:
			err = errInterims
		}
		if err != nil {
			x.noResponse(err)
			return false
		}
		x.interims++
		x.down.moved = x.w.loop.Now()
		if resp.Status == http.StatusContinue {
			if !x.req.Continue {
				continue
			}
			x.req.Continue = false
		}
		x.client.respond(resp)
	}
}

// noResponse repeats the request only if its rule says so, or else if that is harmless and only once: it may
// be what brought the pod down.
func (x *exchange) noResponse(err error) {
	_, garbled := errors.AsType[*http1.Error](err)
	untouched := x.req.ContentLength == 0 || x.up.bytes == 0 && !x.up.done
	switch {
	case untouched && errors.Is(err, http2.ErrUnprocessed) && x.resends < upstream.MaxResends:
		x.resends++
	case x.retry(rules.Broken):
		return
	case garbled || x.repeated || x.interims > 0 || !untouched || !x.req.Idempotent():
		x.fail(failure{http.StatusBadGateway, fmt.Errorf("awaiting the pod's response: %w", err)})
		return
	default:
		x.repeated = true
	}
	x.leavePod(false)
	x.forward()
}

func (x *exchange) takeResponse(resp *http1.Response) bool {
	if resp.Status == http.StatusSwitchingProtocols && !x.req.Offers(resp.Upgrade) {
		x.fail(failure{http.StatusBadGateway, errUpgrade})
		return false
	}
	if len(resp.ForLimpet) > 0 && !x.obey(resp.ForLimpet) {
		return false
	}
	if x.retry(rules.Outcome(resp.Status)) {
		return false
	}
	if x.copy != nil && !x.mirrors {
		x.copy.drop()
	}
	switch x.rules.Response(resp.Status, &resp.Header) {
	case rules.Forward:
		return x.respond(resp)
	case rules.Reply:
		x.reply(nil)
		return false
	}
	kept := resp.Clone()
	x.offload(x.rules.Commit, func() {
		if !x.failPending() && x.respond(kept) {
			x.advance()
		}
	})
	return false
}

func (x *exchange) respond(resp *http1.Response) bool {
	if c, accepted := x.client.(*acceptedClient); accepted && !c.passes(resp) {
		return false
	}
	// A pod may accept a request and read on. One that refuses it, or never asked
	// for the body, leaves the connection in the middle of a message.
	x.dropRest = !x.up.done && (resp.Status >= http.StatusMultipleChoices || x.req.Continue && x.up.bytes == 0)
	x.status, x.down.moved = resp.Status, x.w.loop.Now()
	x.setOverdue(false)
	switches := resp.Status == http.StatusSwitchingProtocols
	if switches || resp.ContentLength < 0 && resp.HasBody(&x.req) {
		// An answer that merely comes in chunks must not pass for a session's last connection.
		if x.events = isSubscription(&x.req, resp); switches || x.events || !x.rules.EndsWithConnections() {
			x.hold()
		}
	}
	if x.rules.Searches() {
		x.searched = &searchedBody{end: x.pod, x: x, left: resp.ContentLength}
	}
	resp.Close = x.req.Close || x.dropRest && x.client.wire() != nil
	x.client.respond(resp)
	if !switches {
		return true
	}
	x.client.wire().tunnel(resp.Upgrade)
	x.pod.wire().tunnel(resp.Upgrade)
	x.up.done = false
	x.tunnel = x.rules.Detach()
	x.w.recycleRequest(x)
	return x.upload()
}

var errMoved = errors.New("the session has moved to another pod")

// hold ties the exchange to its session, which stays alive while it is open.
func (x *exchange) hold() {
	if x.held {
		return
	}
	x.held = true
	x.recount()
	serial := x.serial
	x.rules.Hold(func() {
		x.w.loop.Post(func() {
			if x.serial == serial {
				x.fail(failure{http.StatusBadGateway, errMoved})
			}
		})
	})
}
