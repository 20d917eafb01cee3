package rules

// The ways in which a protocol says that its session is over.

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/scan"
	"limpet.dev/limpet/internal/model/snapshot"
)

// sessionEnd ends a session by the status of its pod's answer, so that a client can end
// none that the pod would not let it.
type sessionEnd struct{}

func newSessionEnd(b *backend) responseStage {
	return whenResponding(slices.ContainsFunc(b.sources, func(s source) bool { return s.End != snapshot.EndsUnsaid }), sessionEnd{})
}

func (sessionEnd) respond(x *Exchange, status int, _ *message.Header) {
	deletes := x.source != nil && x.source.End == snapshot.EndsOnDelete && x.req.Method() == http.MethodDelete
	closes := x.followsEngineIO() && x.body.close.Found()
	switch {
	case status/100 == 2 && (deletes || closes):
	case status == http.StatusNotFound && deletes:
	case x.mayBeUnknown(status) && x.choice.Reason == affinity.ReasonMoved: // it has died with its pod
	default:
		return
	}
	x.beforeSending(x.endSession)
}

// mayBeUnknown reports whether the status is one by which a protocol's server says that it has no such
// session. A wrong path or a bad request gets the same, so that alone must end nothing.
func (x *Exchange) mayBeUnknown(status int) bool {
	return (status == http.StatusNotFound || status == http.StatusBadRequest) &&
		x.Established() && x.retry.Request.Handshake && (x.source.End != snapshot.EndsOnEngineIO || x.isEngineIO())
}

// endFinder returns a finder that has a value if the response's body says that the request's session is over, or nil.
func (x *Exchange) endFinder(status int) scan.Finder {
	switch {
	case x.mayBeUnknown(status):
		return new(unknownFinder)
	case status == http.StatusOK && x.followsEngineIO() && x.req.Method() == http.MethodGet:
		return new(closeFinder)
	}
	return nil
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

// followsEngineIO reports whether the request is one of an Engine.IO session. Another may name it too.
func (x *Exchange) followsEngineIO() bool {
	return x.source != nil && x.source.End == snapshot.EndsOnEngineIO && x.isEngineIO()
}

// A closeFinder has a value if a poll's response ends with the server's close packet.
type closeFinder struct{ scan.EngineIOClose }

func (f *closeFinder) Value() []byte {
	if !f.Found() {
		return nil
	}
	return []byte("close")
}

// An unknownFinder has a value if a refusal says that the pod has no such session: it has
// restarted, or has let the session expire.
type unknownFinder struct{ start []byte }

const maxRefusal = 512

// unknownTexts are the words of MCP's SDKs and of Engine.IO's server, in lower case.
var unknownTexts = []string{"session not found", "could not find session", "session id unknown"}

func (f *unknownFinder) Feed(piece []byte) (done bool) {
	f.start = append(f.start, piece[:min(len(piece), maxRefusal-len(f.start))]...)
	return len(f.start) == maxRefusal
}

func (f *unknownFinder) Value() []byte {
	start := strings.ToLower(string(f.start))
	if !slices.ContainsFunc(unknownTexts, func(text string) bool { return strings.Contains(start, text) }) {
		return nil
	}
	return f.start
}
