package compile

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"limpet.dev/limpet/internal/model/snapshot"
)

func (x *nginxIngress) proxy() {
	timeouts := snapshot.Timeouts{
		Connect: nginxValue(x, "proxy-connect-timeout", 5*time.Second, parseTimeout),
		Read:    nginxValue(x, "proxy-read-timeout", time.Minute, parseTimeout),
		Send:    nginxValue(x, "proxy-send-timeout", time.Minute, parseTimeout),
	}
	maxBody := nginxValue(x, "proxy-body-size", 1<<20, parseBodySize)
	buffer := nginxValue(x, "proxy-request-buffering", true, oneOf(map[string]bool{"on": true, "off": false}))
	host := nginxValue(x, "upstream-vhost", "", parseVirtualHost)
	passthrough := x.enabled("ssl-passthrough", false)
	protocol, named := annotation(&x.reporter, x.notes, nginxPrefix+"backend-protocol", parseBackendProtocol)
	if strings.EqualFold(x.text("backend-protocol"), "FCGI") {
		x.closed = cmp.Or(x.closed, x.object.String()+" asks for FastCGI")
	}
	for _, r := range x.routes {
		timeouts.Total = r.rule.Timeouts.Total
		r.rule.Timeouts, r.rule.Filters.MaxBody, r.rule.Filters.Host, r.passthrough = timeouts, maxBody, host, passthrough
		if named {
			r.rule.Backends[0].Protocol = protocol
		}
		// HTTP/2 needs no length, and a gRPC stream would never end.
		toPods := r.rule.Backends[0].Protocol
		r.rule.Filters.BufferBody = buffer && toPods != snapshot.H2C && toPods != snapshot.H2TLS
	}
}

func parseBackendProtocol(text string) (snapshot.BackendProtocol, *problem) {
	return oneOf(map[string]snapshot.BackendProtocol{
		"HTTP": snapshot.HTTP1, "AUTO_HTTP": snapshot.HTTP1, "HTTPS": snapshot.HTTP1TLS, "GRPC": snapshot.H2C, "GRPCS": snapshot.H2TLS,
	})(strings.ToUpper(text))
}

// parseBodySize reads nginx's sizes, where 0 is no limit.
func parseBodySize(text string) (int64, *problem) {
	digits, shift := text, 0
	if i := strings.IndexAny(text, "kKmMgG"); i >= 0 && i == len(text)-1 {
		digits, shift = text[:i], 10*(1+strings.Index("kmg", strings.ToLower(text[i:])))
	}
	n, err := strconv.ParseUint(digits, 10, 63-shift)
	if err != nil {
		return 0, badValue(fmt.Sprintf("%.60q is not a size", text), "write one such as 512k, 8m or 1g, or 0 for no limit")
	}
	return int64(n) << shift, nil
}

func parseVirtualHost(text string) (string, *problem) {
	if text == "$host" || text == "$http_host" {
		return "", nil
	}
	if text == "" || !httpguts.ValidHostHeader(text) || strings.Contains(text, "$") {
		return "", badValue(fmt.Sprintf("%.60q is not a host", text), "write a name, with a port if need be and without variables")
	}
	return text, nil
}
