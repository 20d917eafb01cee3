package observe

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/accesslog"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
)

// StartSpan starts a request's span, as a child of the client's if that sent one, and makes it
// the parent of what the pod will record.
func StartSpan(tracer trace.Tracer, r *request.Request) trace.Span {
	var w3c propagation.TraceContext
	ctx := w3c.Extract(context.Background(), carrier{r})
	if !trace.SpanContextFromContext(ctx).IsValid() {
		r.Head.Header.Del("tracestate") // it belongs to a trace that does not go on
	}
	ctx, span := tracer.Start(ctx, "HTTP", trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(r.Start))
	w3c.Inject(ctx, carrier{r})
	return span
}

// A carrier is a request's header, as a propagator wants it.
type carrier struct{ *request.Request }

func (c carrier) Get(name string) string {
	value, _ := c.FieldList(name)
	return strings.Clone(value) // a span outlives the request's bytes
}

func (c carrier) Set(name, value string) { c.Head.Header.Set(name, []byte(value)) }
func (carrier) Keys() []string           { return nil }

// methods are those that may name a span: the number of names must not be a client's choice.
var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}

// EndSpan gives the span what the access log would say of the request, and ends it.
func (e *Entry) EndSpan(r *request.Request) {
	span := e.Span
	defer span.End()
	if !span.IsRecording() {
		return
	}
	method, name := "_OTHER", "HTTP"
	if i := slices.Index(methods, r.Method()); i >= 0 {
		method, name = methods[i], methods[i]
	}
	span.SetName(strings.TrimSpace(name + " " + e.Pool))
	attributes := []attribute.KeyValue{attribute.String("http.request.method", method), attribute.Int("http.response.status_code", e.Status)}
	add := func(key, value string) {
		if value != "" { // one text that is not UTF-8 would fail a whole batch of spans
			attributes = append(attributes, attribute.String(key, strings.Clone(strings.ToValidUTF8(value[:min(len(value), accesslog.MaxText)], "\ufffd"))))
		}
	}
	add("url.scheme", r.Scheme())
	add("url.path", redactedPath(r, e.KeyPaths))
	add("server.address", r.Host)
	add("client.address", text.View(r.ClientText()))
	add("limpet.route", r.Route)
	add("limpet.pool", e.Pool)
	if m := e.Choice.Member; m != nil {
		add("limpet.pod", m.Name())
		add("limpet.reason", string(e.Choice.Reason))
	}
	if e.Key != (affinity.Key{}) {
		add("limpet.key", e.Key.String())
	}
	if e.Status >= http.StatusInternalServerError {
		add("error.type", cmp.Or(e.Error, strconv.Itoa(e.Status)))
		span.SetStatus(codes.Error, "")
	}
	add("limpet.error", e.Error)
	span.SetAttributes(attributes...)
}
