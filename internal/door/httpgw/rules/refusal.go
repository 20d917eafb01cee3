package rules

import (
	"context"
	"errors"
	"net"
	"strconv"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/upstream"
)

// statusClientLeft is nginx's status for a client that left before its answer.
const statusClientLeft = 499

// A refusal is an error that Limpet itself answers. Its text goes to the client,
// so it names nothing in the cluster; its code goes to the log and the metrics.
type refusal struct {
	status     int
	code, text string
}

var (
	badHost       = &refusal{400, "bad-host", "the Host header is not a host name"}
	badPath       = &refusal{400, "bad-path", "the path has a broken percent-escape or a forbidden character"}
	ambiguousPath = &refusal{400, "ambiguous-path", "servers would read this path in different ways"}
	keyTooLong    = &refusal{400, "key-too-long", "the session key is longer than " + strconv.Itoa(request.MaxKey) + " bytes"}
	missingKey    = &refusal{400, "missing-key", "this route needs a session key, and the request has none"}
	badRequest    = &refusal{400, "bad-request", "the request cannot be served"}
	unauthorized  = &refusal{401, "unauthorized", "this route needs credentials"}
	forbidden     = &refusal{403, "forbidden", "this route is not open to this client"}
	noRoute       = &refusal{404, "no-route", "no rule matches this host and path"}
	unknownPod    = &refusal{404, "unknown-pod", "there is no such pod"}
	slowClient    = &refusal{408, "client-timeout", "the request did not arrive in time"}
	bodyTooLarge  = &refusal{413, "body-too-large", "the request body is larger than this route allows"}
	clientLeft    = &refusal{statusClientLeft, "client-left", "the request was cancelled"}

	authFailed     = &refusal{500, "auth-failed", "the auth service did not give a verdict"}
	podFailed      = &refusal{502, "pod-failed", "the pod did not give a valid response"}
	podUnreachable = &refusal{502, "pod-unreachable", "the pod does not take connections"}
	podTLS         = &refusal{502, "pod-tls", "the pod and the gateway did not agree on TLS"}
	podSlow        = &refusal{504, "pod-timeout", "the pod did not answer in time"}

	routeClosed        = &refusal{503, "route-closed", "this route is misconfigured; its owner can see why with limpet doctor"}
	podNotReady        = &refusal{503, "pod-not-ready", "the pod is not ready"}
	noPod              = &refusal{503, "no-pod", "the service has no ready pod"}
	podsFull           = &refusal{503, "pods-full", "every pod has its maximum of sessions"}
	sessionUnavailable = &refusal{503, "session-unavailable", "the session's pod cannot serve now, and the session may not move"}
	sessionLost        = &refusal{503, "session-lost", "the session's pod has gone; the next request starts a new session"}
	replicaBehind      = &refusal{503, "replica-behind", "this gateway has not yet heard of the session's pod"}
	poolCrowded        = &refusal{503, "pool-crowded", "this service has its share of the gateway's connections"}
	tooManyWaiting     = &refusal{503, "too-many-waiting", "too many requests are waiting for a pod"}
)

// refusalOf explains the error of routing, a pick or a dial.
func refusalOf(err error) *refusal {
	var timeout net.Error
	switch {
	case errors.Is(err, route.ErrNoRule):
		return noRoute
	case errors.Is(err, route.ErrBadPath):
		return badPath
	case errors.Is(err, route.ErrAmbiguous):
		return ambiguousPath
	case errors.Is(err, affinity.ErrNoPod):
		return noPod
	case errors.Is(err, affinity.ErrFull):
		return podsFull
	case errors.Is(err, affinity.ErrUnavailable):
		return sessionUnavailable
	case errors.Is(err, affinity.ErrLost):
		return sessionLost
	case errors.Is(err, affinity.ErrBehind):
		return replicaBehind
	case errors.Is(err, affinity.ErrBusy):
		return tooManyWaiting
	case errors.Is(err, upstream.ErrTLS):
		return podTLS
	case errors.Is(err, context.Canceled):
		return clientLeft
	case errors.As(err, &timeout) && timeout.Timeout():
		return podSlow
	}
	return podUnreachable
}

// Failed fills in the answer to an error of the door's own, before any response
// head. Where the request itself is at fault, the client is shown err.
func (x *Exchange) Failed(status int, err error) {
	r := badRequest
	for _, known := range [...]*refusal{slowClient, bodyTooLarge, podFailed, tooManyWaiting, podSlow} {
		if status == known.status {
			r = known
		}
	}
	x.refuseWith(status, r, err)
	if network := net.Error(nil); r == badRequest && err != nil && !errors.As(err, &network) { // those name addresses
		x.Body = x.req.Join("limpet: ", r.text, ": ", x.detail, "\n")
	}
}

// Crowded fills in the answer to a forwarded exchange whose pool may hold no more of the door.
func (x *Exchange) Crowded() { x.refuse(poolCrowded, nil) }

func (x *Exchange) refuse(r *refusal, err error) Step { return x.refuseWith(r.status, r, err) }

func (x *Exchange) refuseWith(status int, r *refusal, err error) Step {
	if x.refused = r; err != nil {
		x.detail = err.Error()
	}
	x.reply(status)
	x.addReplyField("Content-Type", "text/plain; charset=utf-8")
	x.addReplyField("Cache-Control", "no-store")
	x.addReplyField("Limpet-Error", r.code)
	switch r {
	case sessionLost:
		x.session.Withdraw(&x.Header)
	case podNotReady, noPod, podsFull, sessionUnavailable, replicaBehind, poolCrowded, tooManyWaiting, noBufferRoom, tooFast, tooManyOpen, replayFailed, replayTooLarge:
		x.addReplyField("Retry-After", "1")
	}
	x.Body = x.req.Join("limpet: ", r.text, "\n")
	return Reply
}

func (x *Exchange) reply(status int) Step {
	x.Status, x.Header, x.Body = status, x.Header[:0], nil
	if x.rule != nil {
		marks{x.rule}.respond(x, status, &x.Header)
	}
	return Reply
}

func (x *Exchange) addReplyField(name, value string) {
	x.Header.Add(text.Bytes(name), text.Bytes(value))
}

// marks are those of a rule's stages that edit every response, whoever makes it.
type marks struct{ *rule }

func newMarks(b *backend) responseStage { return whenResponding(len(b.rule.marks) > 0, marks{b.rule}) }

func (m marks) respond(x *Exchange, status int, h *message.Header) {
	for _, s := range m.marks {
		s.respond(x, status, h)
	}
}
