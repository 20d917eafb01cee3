package relay

// Exchanges that have no end of their own: tunnels, event streams and gRPC streams.

import (
	"bytes"
	"errors"
	"net/http"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/limits/grace"
)

var stopping = &failure{http.StatusServiceUnavailable, errors.New("this replica of Limpet is stopping")}

// EndLongConnections has each of them end at its own moment of the window. Those that
// are open hear of it when their listener closes. Any goroutine may call it.
func (w *Worker) EndLongConnections(window grace.Window) {
	w.loop.Post(func() { w.stopWindow = &window })
}

// boundByStop is for a worker that has a stopWindow. Other exchanges get all of the grace period.
func (x *exchange) boundByStop(d *deadline) {
	if x.stopAt == 0 {
		switch pick := x.w.loop.Now() + max(time.Until(x.w.stopWindow.Pick()), 0); {
		case x.tunnel != nil || x.events:
			x.stopAt = pick
		case x.status != 0 && isGRPC(&x.req):
			x.stopAt = max(pick, x.w.loop.Now()+longAfter) // a call that is no stream is over by then
		}
	}
	d.bound(0, x.stopAt, stopping)
}

func isGRPC(req *http1.Request) bool {
	kind, _ := req.Header.Get("Content-Type")
	return bytes.HasPrefix(kind, []byte("application/grpc"))
}

// isSubscription reports whether a response is an event stream whose client drops half an event
// and comes back for more. One that answers a POST has an end, and must not seem to have reached it.
func isSubscription(req *http1.Request, resp *http1.Response) bool {
	if string(req.Method) != http.MethodGet || resp.Status != http.StatusOK {
		return false
	}
	kind, _ := resp.Header.Get("Content-Type")
	_, encoded := resp.Header.Get("Content-Encoding")
	return !encoded && bytes.HasPrefix(kind, []byte("text/event-stream"))
}

// endGently takes over a failure that is Limpet's own decision, if the protocol has a proper
// end. It reports whether it has, and then the exchange must not be touched.
func (x *exchange) endGently(cause error) bool {
	switch {
	case !errors.Is(cause, errMoved) && !errors.Is(cause, podLeft.err) && !errors.Is(cause, stopping.err):
		return false
	case x.closer != nil:
	case x.tunnel != nil:
		x.closeTunnel(cause)
	case !x.events || x.down.done:
		return false
	default:
		_ = x.down.move(x.responseBody(), x.client, 0, x.w.loop.Now()) // what has come; the stream ends either way
		if !x.down.done {
			x.client.finish(nil)
		}
		x.leavePod(false)
		x.end(cause, nil)
	}
	return true
}
