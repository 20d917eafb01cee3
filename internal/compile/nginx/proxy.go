package nginx

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

var proxySupport = dialect.Table{
	{Names: []string{"ssl-passthrough"}, Level: dialect.Different, Note: "Needs no flag. The host is closed if any of its routes has a guard."},
	{Names: []string{"upstream-vhost"}, Level: dialect.Supported},
	{Names: []string{"proxy-connect-timeout", "proxy-read-timeout", "proxy-send-timeout", "proxy-body-size"}, Level: dialect.Supported},
	{Names: []string{"proxy-request-buffering"}, Level: dialect.Different, Note: "Buffers only bodies of unknown length, to HTTP/1 pods. The others have their length, and are streamed."},
	{Names: []string{"backend-protocol"}, Level: dialect.Different, Note: "`HTTP`, `HTTPS`, `GRPC` and `GRPCS`. `AUTO_HTTP` is `HTTP`; `FCGI` answers 503."},
	{Names: []string{"client-body-buffer-size", "proxy-buffering", "proxy-buffer-size", "proxy-buffers-number", "proxy-busy-buffers-size", "proxy-max-temp-file-size"}, Level: dialect.Unneeded, Note: "Responses are streamed, and Limpet sizes its own buffers."},
	{Names: []string{"proxy-http-version", "connection-proxy-header"}, Level: dialect.Unneeded, Note: "Limpet keeps its own connections to pods."},
	{Names: []string{"service-upstream"}, Level: dialect.Unneeded, Note: "Traffic always goes straight to pods."},
}

// proxySettings are those that the ConfigMap has defaults for.
type proxySettings struct {
	timeouts snapshot.Timeouts
	maxBody  int64
	buffer   bool
}

func (x *reader) proxySettings(otherwise proxySettings) proxySettings {
	return proxySettings{
		timeouts: snapshot.Timeouts{
			Connect: setting(x, "proxy-connect-timeout", otherwise.timeouts.Connect, dialect.ParseTimeout),
			Read:    setting(x, "proxy-read-timeout", otherwise.timeouts.Read, dialect.ParseTimeout),
			Send:    setting(x, "proxy-send-timeout", otherwise.timeouts.Send, dialect.ParseTimeout),
		},
		maxBody: setting(x, "proxy-body-size", otherwise.maxBody, parseBodySize),
		buffer:  setting(x, "proxy-request-buffering", otherwise.buffer, dialect.OneOf(map[string]bool{"on": true, "off": false})),
	}
}

func (x *reader) proxy() {
	s := x.proxySettings(x.config.proxy)
	host := setting(x, "upstream-vhost", "", parseVirtualHost)
	passthrough := x.enabled("ssl-passthrough", false)
	protocol, named := dialect.Parse(x.Reporter, x.Annotations, Prefix+"backend-protocol", parseBackendProtocol)
	if strings.EqualFold(x.text("backend-protocol"), "FCGI") {
		x.closed = cmp.Or(x.closed, x.Object.String()+" asks for FastCGI")
	}
	for _, r := range x.routes {
		s.timeouts.Total = r.Rule.Timeouts.Total
		r.Rule.Timeouts, r.Rule.Filters.MaxBody, r.Rule.Filters.Host, r.Passthrough = s.timeouts, s.maxBody, host, passthrough
		if named {
			r.Rule.Backends[0].Protocol = protocol
		}
		// HTTP/2 needs no length, and a gRPC stream would never end.
		toPods := r.Rule.Backends[0].Protocol
		r.Rule.Filters.BufferBody = s.buffer && toPods != snapshot.H2C && toPods != snapshot.H2TLS
	}
}

func (x *reader) defaultHeaders() {
	for _, r := range x.routes {
		f := &r.Rule.Filters
		f.RequestID, f.SchemeHeaders, f.HSTS = x.config.requestID, true, x.config.hsts
		f.PlainHeaderNames, f.OneForwardedFor = !x.config.underscores, !x.config.allHops
		f.ResponseHeaders.Remove = append(f.ResponseHeaders.Remove, x.config.hidden...)
	}
}

func parseBackendProtocol(text string) (snapshot.BackendProtocol, *dialect.Problem) {
	return dialect.OneOf(map[string]snapshot.BackendProtocol{
		"HTTP": snapshot.HTTP1, "AUTO_HTTP": snapshot.HTTP1, "HTTPS": snapshot.HTTP1TLS, "GRPC": snapshot.H2C, "GRPCS": snapshot.H2TLS,
	})(strings.ToUpper(text))
}

// parseBodySize reads nginx's sizes, where 0 is no limit.
func parseBodySize(text string) (int64, *dialect.Problem) {
	digits, shift := text, 0
	if i := strings.IndexAny(text, "kKmMgG"); i >= 0 && i == len(text)-1 {
		digits, shift = text[:i], 10*(1+strings.Index("kmg", strings.ToLower(text[i:])))
	}
	n, err := strconv.ParseUint(digits, 10, 63-shift)
	if err != nil {
		return 0, dialect.Bad(fmt.Sprintf("%.60q is not a size", text), "write one such as 512k, 8m or 1g, or 0 for no limit")
	}
	return int64(n) << shift, nil
}

func parseVirtualHost(text string) (string, *dialect.Problem) {
	if text == "$host" || text == "$http_host" {
		return "", nil
	}
	if text == "" || !httpguts.ValidHostHeader(text) || strings.Contains(text, "$") {
		return "", dialect.Bad(fmt.Sprintf("%.60q is not a host", text), "write a name, with a port if need be and without variables")
	}
	return text, nil
}
