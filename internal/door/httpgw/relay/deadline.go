package relay

import (
	"errors"
	"net/http"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/limits/connlimit"
)

const (
	// longAfter is the age at which an exchange holds its session, and counts as
	// overdue if it has no response.
	longAfter = time.Second
	// hangUpGrace is how long a client that has stopped sending waits for a silent
	// pod. Only a write could tell whether it has left, or has shut down one direction.
	hangUpGrace = time.Second
	// halfOpenTimeout bounds the silence of a tunnel that one side has ended.
	halfOpenTimeout = 30 * time.Second
)

var (
	clientLeft     = &failure{0, errClientLeft}
	clientSilent   = &failure{http.StatusRequestTimeout, errors.New("the client stopped sending the body")}
	slowKey        = &failure{http.StatusRequestTimeout, errors.New("the body's key did not arrive in time")}
	clientBlocked  = &failure{0, errors.New("the client stopped reading")}
	podSilent      = &failure{http.StatusGatewayTimeout, errors.New("the pod was silent for the read timeout")}
	podBlocked     = &failure{http.StatusGatewayTimeout, errors.New("the pod took nothing for the send timeout")}
	tookTooLong    = &failure{http.StatusGatewayTimeout, errors.New("the exchange outlasted its timeout")}
	attemptTooLong = &failure{http.StatusGatewayTimeout, errors.New("the pod outlasted the timeout of one attempt")}
	podLeft        = &failure{http.StatusBadGateway, errors.New("the pod left the pool, and the drain timeout passed")}
	halfOpen       = &failure{0, errors.New("one side closed the tunnel, and the other was silent")}
)

// A deadline is the first of the times at which an exchange would fail.
type deadline struct {
	at  time.Duration
	why *failure
}

// bound adds a timeout, unless it is zero.
func (d *deadline) bound(since, timeout time.Duration, why *failure) {
	if timeout > 0 && (d.at == 0 || since+timeout < d.at) {
		*d = deadline{since + timeout, why}
	}
}

// deadline blames whichever side the exchange waits for. stalled says that it is the client.
func (x *exchange) deadline() (d deadline, stalled bool) {
	moved, limits := max(x.up.moved, x.down.moved), &x.w.limits
	if x.tunnel == nil {
		d.bound(x.started, x.timeouts.Total, tookTooLong)
	}
	if x.home != nil && x.home.endedAt != 0 {
		d.bound(x.home.endedAt, max(x.drainTimeout, 1), podLeft)
	}
	if x.w.stopWindow != nil {
		x.boundByStop(&d)
	}
	if x.hungUpAt != 0 && x.tunnel == nil && !x.down.blocked && !x.down.done {
		d.bound(max(x.hungUpAt, x.active()), hangUpGrace, clientLeft)
	}
	if x.unnamed {
		d.bound(moved, limits.Head, noFirstMessage)
		return d, true
	}
	if x.buffering() && x.cancel == nil {
		if d.bound(moved, limits.Stall, clientSilent); x.rules.AwaitsKey() {
			d.bound(x.started, 2*limits.Stall, slowKey)
		}
		return d, true
	}
	if x.pod == nil || x.cancel != nil {
		return d, false
	}
	if x.tunnel == nil {
		d.bound(x.attemptAt, x.timeouts.Attempt, attemptTooLong)
	}
	if x.up.blocked {
		d.bound(max(moved, x.pod.sentAt()), x.timeouts.Send, podBlocked)
	}
	switch {
	case x.down.blocked:
		d.bound(max(x.down.moved, x.client.sentAt()), limits.Stall, clientBlocked)
		return d, true
	case x.awaitsBody():
		d.bound(x.active(), limits.Stall, clientSilent)
		return d, true
	case x.tunnel != nil && (x.up.done || x.down.done):
		d.bound(x.active(), halfOpenTimeout, halfOpen)
	}
	if x.timeouts.Read > 0 {
		d.bound(x.active(), x.timeouts.Read, podSilent)
	}
	return d, false
}

// active returns when a byte of the exchange last moved, within Limpet or on to either side.
func (x *exchange) active() time.Duration {
	at := max(x.up.moved, x.down.moved)
	if f := x.client.wire(); f != nil && x.down.bytes > 0 {
		at = max(at, f.sentAt())
	}
	if x.pod != nil && x.pod.wire() != nil && x.up.bytes > 0 {
		at = max(at, x.pod.sentAt())
	}
	return at
}

// awaitsBody reports whether the client owes the next bytes. One that streams to
// an HTTP/2 pod owes none: a gRPC stream may be quiet for hours.
func (x *exchange) awaitsBody() bool {
	switch {
	case x.up.done || x.up.blocked || x.tunnel != nil || x.pod.stoppedReading():
		return false
	case x.req.ContentLength < 0 && x.pod.wire() == nil:
		return false
	}
	return x.down.done || x.status == 0 && (!x.req.Continue || x.up.bytes > 0)
}

func (x *exchange) setTimer() {
	if x.pending != nil || x.closer != nil {
		return
	}
	d, stalled := x.deadline()
	if stalled {
		x.setOverdue(false)
	} else if x.mayFallOverdue() {
		d.bound(x.up.moved, longAfter, nil)
	}
	if !x.held && x.pod != nil && x.cancel == nil {
		d.bound(x.started, longAfter, nil)
	}
	since := max(x.up.moved, x.down.moved)
	if stalled && x.down.blocked {
		// A slow reader is not stalled: it keeps its connection, and so counts in its pool's share.
		sentAt := x.client.sentAt()
		if since = max(since, sentAt); sentAt > x.down.moved && x.w.reading(sentAt) {
			stalled = false
			d.bound(sentAt, connlimit.StallPatience, nil)
		}
	}
	x.timer.Set(d.at)
	if stalled || x.stalled {
		x.stalled = stalled
		x.recount()
		x.client.stall(stalled, since)
	}
}

func (x *exchange) expire() {
	x.blame()
	now := x.w.loop.Now()
	d, stalled := x.deadline()
	if d.at != 0 && d.at <= now || x.down.blocked {
		x.checkDelivery()
		d, stalled = x.deadline()
	}
	if d.at != 0 && d.at <= now {
		if slow := d.why == podSilent || d.why == podBlocked || d.why == attemptTooLong; !slow || x.status != 0 || !x.retry(rules.TimedOut) {
			x.fail(*d.why)
		}
		return
	}
	if x.pod != nil && x.cancel == nil && now >= x.started+longAfter {
		x.hold()
	}
	if x.mayFallOverdue() && !stalled && now >= x.up.moved+longAfter {
		if x.home.overloaded() {
			x.shed()
			return
		}
		x.setOverdue(true)
	}
	x.setTimer()
}

func (x *exchange) mayFallOverdue() bool { return x.home != nil && x.status == 0 && !x.overdue }

func (x *exchange) setOverdue(overdue bool) {
	if x.overdue == overdue {
		return
	}
	change := int64(-1)
	if x.overdue = overdue; overdue {
		change = 1
	}
	x.home.overdue.Add(change)
}
