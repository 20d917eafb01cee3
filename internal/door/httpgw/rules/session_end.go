package rules

// The ways in which a protocol says that its session is over.

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/scan"
	"limpet.dev/limpet/internal/model/snapshot"
)

// sessionEnd ends the session of a request that asks for it. It takes the pod's acceptance,
// so that a client can end no session that the pod would not let it.
type sessionEnd struct{}

func newSessionEnd(b *backend) responseStage {
	return whenResponding(slices.ContainsFunc(b.sources, func(s source) bool { return s.End != snapshot.EndsUnsaid }), sessionEnd{})
}

func (sessionEnd) respond(x *Exchange, status int, _ *message.Header) {
	deletes := x.source != nil && x.source.End == snapshot.EndsOnDelete && x.req.Method() == http.MethodDelete
	closes := x.followsEngineIO() && x.body.close.Found()
	if status/100 == 2 && (deletes || closes) {
		x.beforeSending(x.endSession)
	}
}

func (x *Exchange) endSession(ctx context.Context) Step {
	x.backend.pool.End(ctx, x.retry.Request, x.Member)
	return next
}

// engineIOSilence is how long a session outlives its last poll. By default its server gives up after 45 seconds.
const engineIOSilence = 5 * time.Minute

func (b *backend) engineIOTimeout() time.Duration {
	return min(cmp.Or(b.Policy.Timeout, affinity.DefaultTimeout), engineIOSilence)
}

func (b *backend) servesEngineIO() bool {
	return slices.ContainsFunc(b.sources, func(s source) bool { return s.End == snapshot.EndsOnEngineIO })
}

func (x *Exchange) isEngineIO() bool {
	_, ok := x.req.Parameter("EIO")
	return ok
}

// followsEngineIO reports whether the request's key is the id of an Engine.IO session.
func (x *Exchange) followsEngineIO() bool {
	return x.source != nil && x.source.End == snapshot.EndsOnEngineIO
}

// A closeFinder has a value if a poll's response ends with the server's close packet.
type closeFinder struct{ scan.EngineIOClose }

func (f *closeFinder) Value() []byte {
	if !f.Found() {
		return nil
	}
	return []byte("close")
}
