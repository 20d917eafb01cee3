package observe

import (
	"encoding/hex"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/accesslog"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
)

// An Entry is what a span or a line of the access log says besides what its request does.
type Entry struct {
	Status      int
	Pool, Error string
	Choice      affinity.Choice
	Key         affinity.Key
	// KeyPaths are the patterns whose {key} stays out of the log.
	KeyPaths []string
	// Span is nil unless requests are traced.
	Span trace.Span
}

// AppendHead appends what is known once there is a status, and returns where it starts.
// It leaves the query out, and keys in the path give way to their digests: both
// are often secrets.
func (e *Entry) AppendHead(r *request.Request) int {
	path := redactedPath(r, e.KeyPaths)
	agent, _ := r.Head.Header.Get("User-Agent")
	id, _ := r.Head.Header.Get("X-Request-ID")
	client := text.View(r.ClientText())
	line, start := (*accesslog.Line)(&r.Buf), len(r.Buf)
	line.Begin(r.Start)
	line.Text("client", client)
	line.Text("method", text.View(r.Head.Method))
	line.Text("scheme", r.Scheme())
	line.Text("host", r.Host)
	line.Text("path", path)
	line.Text("proto", r.Head.Proto)
	line.Number("status", int64(e.Status))
	line.Text("route", r.Route)
	line.Choice(e.Pool, e.Choice, e.Key)
	line.Text("error", e.Error)
	line.Text("request_id", text.View(id))
	if e.Span != nil {
		line.Text("trace_id", e.Span.SpanContext().TraceID().String())
	}
	line.Text("user_agent", text.View(agent))
	return start
}

func redactedPath(r *request.Request, keyPaths []string) string {
	if len(keyPaths) == 0 {
		return r.Raw
	}
	type secret struct {
		start, end int
		key        affinity.Key
	}
	secrets := make([]secret, 0, 4)
	for _, pattern := range keyPaths {
		if start, end := r.PathKey(pattern); end > start {
			secrets = append(secrets, secret{start, end, affinity.ValueKey(text.Bytes(r.Decode(r.Raw[start:end], text.Everything)))})
		}
	}
	slices.SortFunc(secrets, func(a, b secret) int { return a.start - b.start })
	start, done := len(r.Buf), 0
	for _, s := range secrets {
		if s.start >= done { // the rest of a path may hold another pattern's key
			r.Join(r.Raw[done:s.start], "{")
			r.Buf = append(hex.AppendEncode(r.Buf, s.key[:]), '}')
		}
		done = max(done, s.end)
	}
	r.Join(r.Raw[done:])
	return text.View(r.Since(start))
}
