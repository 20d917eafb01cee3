package nginx

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
)

// Table is every annotation of ingress-nginx 1.15, without its prefix.
var Table = slices.Concat(affinitySupport, canarySupport, redirectSupport, pathSupport, aliasSupport, proxySupport, podTLSSupport, guardSupport, clientAuthSupport, limitSupport, retrySupport, corsSupport, authSupport, responseSupport, snippetSupport, otherSupport)

var (
	supportOf = Table.ByName()
	names     = slices.Sorted(maps.Keys(supportOf))
)

// otherSupport has the annotations that no file has a part in.
var otherSupport = dialect.Table{
	{Names: []string{"enable-access-log", "enable-rewrite-log"}, Level: dialect.Unneeded, Note: "See `--access-log`."},
	{Names: []string{"http2-push-preload", "ssl-prefer-server-ciphers", "disable-proxy-intercept-errors", "modsecurity-transaction-id"}, Level: dialect.Unneeded},
	{Names: []string{
		"session-cookie-hash", "send-timeout", "body-size", "enable-websocket", "add-base-url", "base-url-scheme", "upstream-max-fails", "upstream-fail-timeout", "enable-influxdb", "enable-opentracing",
	}, Level: dialect.Retired},
	{Names: []string{"secure-backends", "grpc-backend"}, Level: dialect.Retired, Note: "Use `backend-protocol`."},
	{Names: []string{"from-to-www-redirect"}, Level: dialect.Unsupported, Note: "Add a rule for the other host."},
	{Names: []string{"default-backend", "custom-http-errors"}, Level: dialect.Unsupported, Note: "Errors reach the client as they are."},
	{Names: []string{"custom-headers"}, Level: dialect.Unsupported, Note: "An HTTPRoute can edit headers."},
	{Names: []string{"ssl-ciphers", "proxy-ssl-ciphers", "mirror-target", "mirror-host", "mirror-request-body", "fastcgi-index", "fastcgi-params-configmap"}, Level: dialect.Unsupported},
	{Names: []string{"enable-opentelemetry", "opentelemetry-operation-name", "opentelemetry-trust-incoming-span"}, Level: dialect.Unsupported, Note: "Trace headers pass unchanged."},
	{Names: []string{"auth-snippet", "stream-snippet", "auth-proxy-set-headers"}, Level: dialect.Closes},
	{Names: []string{"enable-modsecurity", "enable-owasp-core-rules", "modsecurity-snippet"}, Level: dialect.Closes, Note: "Not if it is `false`."},
}

// DecidesReach reports whether an annotation, without its prefix, has a say in which requests an Ingress gets or guards.
func DecidesReach(name string) bool {
	return slices.Contains([]string{"canary", "use-regex", "rewrite-target", "ssl-passthrough", "server-alias", serverSnippet}, name) ||
		strings.HasPrefix(name, "auth-tls-")
}

var (
	// guardWords mark an annotation as one that may restrict access.
	guardWords = regexp.MustCompile(`(?i)auth|snippet|(allow|deny|white|black|block)-?list|source-?range|inbound-cidrs|jwt|modsecurity|waf|middlewares|proxy-ssl-(v|secret|name)|verify-ca|server-ca`)
)

func isOff(value string) bool {
	return slices.Contains([]string{"", "false", "off", "none"}, strings.ToLower(strings.TrimSpace(value)))
}

// checkNames reports each annotation that will not be acted on, and closes the
// routes if it may be a guard.
func (x *reader) checkNames() {
	for _, key := range slices.Sorted(maps.Keys(x.Values)) {
		name, ours := strings.CutPrefix(key, Prefix)
		s, known := supportOf[name]
		switch {
		case !ours:
		case !known:
			nearest, edits := x.UnknownAnnotation(x.Annotations, key, Prefix, names, "ingress-nginx")
			if (guardWords.MatchString(name) || edits <= 2 && guardWords.MatchString(nearest)) && !isOff(x.Values[key]) {
				x.close(key, "this looks like a misspelt guard", "correct its name, or remove it")
			}
		case s.Level != dialect.Closes:
			x.Unsupported(x.Field(key), s)
		case isOff(x.Values[key]):
		default:
			x.close(key, "Limpet cannot enforce this, and it may restrict access", "enforce it elsewhere, or use other annotations for it; then remove it")
		}
	}
}
