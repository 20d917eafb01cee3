// Package tracing sends spans to an OpenTelemetry collector.
package tracing

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
)

const (
	exportTimeout = 10 * time.Second
	maxAnswer     = 64 << 10
)

// New returns a provider that posts its spans to an OTLP/HTTP endpoint in the background, and drops
// them when it is behind. The SDK's own environment variables set its sampler and resource.
func New(endpoint string, log *slog.Logger) (*sdk.TracerProvider, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, errors.New("it is not an http or https URL; give the collector's OTLP/HTTP address, such as http://collector:4318")
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = "/v1/traces"
	}
	ctx := context.Background()
	self, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "limpet")), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w; write it as KEY=VALUE,KEY=VALUE", err)
	}
	exporter, err := otlptrace.New(ctx, &client{url: u, log: log, logged: rate.Sometimes{Interval: time.Minute}})
	if err != nil {
		return nil, err
	}
	return sdk.NewTracerProvider(sdk.WithResource(self), sdk.WithBatcher(exporter, sdk.WithExportTimeout(exportTimeout))), nil
}

// A client takes the place of the library's otlptracehttp, which links gRPC, and with it
// html/template: that keeps the linker from dropping unused methods anywhere in the binary.
type client struct {
	url    *url.URL
	http   http.Client
	log    *slog.Logger
	logged rate.Sometimes
}

func (*client) Start(context.Context) error { return nil }

func (c *client) Stop(context.Context) error {
	c.http.CloseIdleConnections()
	return nil
}

// UploadTraces logs its own failure, since the SDK would print every one, and not in Limpet's format.
func (c *client) UploadTraces(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	if err := c.post(ctx, spans); err != nil {
		c.logged.Do(func() { c.log.Warn("spans are lost; check --trace-endpoint", "url", c.url.Redacted(), "cause", err) })
	}
	return nil
}

func (c *client) post(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	body, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: spans}) // the same bytes as an export request
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-protobuf")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, maxAnswer)) // so that the connection is used again
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the collector answered %s", response.Status)
	}
	return nil
}
