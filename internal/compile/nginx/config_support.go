package nginx

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"limpet.dev/limpet/internal/compile/dialect"
)

// ConfigTable is the keys of the controller's ConfigMap.
var ConfigTable = slices.Concat(configGuards, configSettings)

// configGuards restrict access, or say how.
var configGuards = dialect.Table{
	{Names: []string{"whitelist-source-range", "denylist-source-range"}, Level: dialect.Supported, Note: "For each Ingress without its own."},
	{Names: []string{"block-cidrs"}, Level: dialect.Different, Note: "Also for an Ingress that has ranges of its own."},
	{Names: []string{"global-auth-url"}, Level: dialect.Different, Note: "As `auth-url`, for each Ingress without that or `enable-global-auth: false`."},
	{Names: []string{"global-auth-method", "global-auth-response-headers"}, Level: dialect.Supported},
	{Names: []string{"block-user-agents", "block-referers", "enable-modsecurity", "enable-owasp-modsecurity-crs", "modsecurity-snippet", "plugins"}, Level: dialect.Closes, Note: "Closes every Ingress."},
	{Names: []string{"http-snippet", "server-snippet", "location-snippet", "global-auth-snippet"}, Level: dialect.Closes, Note: "Closes every Ingress."},
}

var configSettings = dialect.Table{
	{Names: []string{"use-forwarded-headers", "enable-real-ip"}, Level: dialect.Different, Note: "Only for the proxies in `proxy-real-ip-cidr` or `--trusted-proxies`, and never for all addresses."},
	{Names: []string{"use-proxy-protocol"}, Level: dialect.Different, Note: "Peers outside `proxy-real-ip-cidr` must send no PROXY header."},
	{Names: []string{"proxy-real-ip-cidr", "compute-full-forwarded-for", "enable-underscores-in-headers", "generate-request-id", "hide-headers"}, Level: dialect.Supported},
	{Names: []string{"hsts", "hsts-max-age", "hsts-include-subdomains", "hsts-preload", "ssl-redirect", "force-ssl-redirect", "no-tls-redirect-locations"}, Level: dialect.Supported},
	{Names: []string{"global-auth-signin", "global-auth-signin-redirect-param", "global-auth-request-redirect", "global-auth-always-set-cookie", "no-auth-locations"}, Level: dialect.Supported},
	{Names: []string{"proxy-connect-timeout", "proxy-read-timeout", "proxy-send-timeout", "proxy-body-size", "limit-req-status-code", "limit-conn-status-code"}, Level: dialect.Supported},
	{Names: []string{"proxy-request-buffering", "proxy-next-upstream", "proxy-next-upstream-tries", "proxy-next-upstream-timeout", "retry-non-idempotent"}, Level: dialect.Different, Note: "As for the annotations."},
	{Names: []string{"allow-snippet-annotations"}, Level: dialect.Different, Note: "Snippets are served unless this is `false`. Then each closes its routes."},

	{Names: []string{"client-header-timeout", "client-body-timeout", "keep-alive", "proxy-protocol-header-timeout", "worker-shutdown-timeout"}, Level: dialect.Unneeded, Note: "Limpet has flags for its [timeouts](http.md#limits)."},
	{Names: []string{
		"access-log-params", "access-log-path", "http-access-log-path", "stream-access-log-path", "error-log-path", "error-log-level", "disable-access-log", "disable-http-access-log",
		"disable-stream-access-log", "enable-access-log-for-default-backend", "enable-auth-access-log", "skip-access-log-urls", "log-format-upstream", "log-format-stream",
		"log-format-escape-json", "log-format-escape-none", "enable-syslog", "syslog-host", "syslog-port", "debug-connections",
	}, Level: dialect.Unneeded, Note: "See `--access-log`."},
	{Names: []string{"annotations-risk-level", "annotation-value-word-blocklist", "allow-cross-namespace-resources", "strict-validate-path-type", "global-allowed-response-headers"},
		Level: dialect.Unneeded, Note: "No annotation can read a file or another namespace's Secret."},
	{Names: []string{
		"ssl-protocols", "ssl-ciphers", "ssl-ecdh-curve", "ssl-dh-param", "ssl-early-data", "ssl-buffer-size", "ssl-session-cache", "ssl-session-cache-size", "ssl-session-tickets",
		"ssl-session-ticket-key", "ssl-session-timeout", "enable-ocsp",
	}, Level: dialect.Unneeded, Note: "Limpet speaks TLS 1.2 and 1.3, with Go's ciphers."},
	{Names: []string{
		"worker-processes", "worker-cpu-affinity", "max-worker-connections", "max-worker-open-files", "enable-multi-accept", "enable-aio-write", "enable-serial-reloads", "reuse-port",
		"lua-shared-dicts", "map-hash-bucket-size", "server-name-hash-max-size", "server-name-hash-bucket-size", "proxy-headers-hash-max-size", "proxy-headers-hash-bucket-size",
		"variables-hash-bucket-size", "variables-hash-max-size", "client-header-buffer-size", "client-body-buffer-size", "large-client-header-buffers", "grpc-buffer-size-kb",
		"http2-max-field-size", "http2-max-header-size", "http2-max-requests", "http2-max-concurrent-streams", "keep-alive-requests", "proxy-buffering", "proxy-buffer-size",
		"proxy-buffers-number", "proxy-busy-buffers-size", "proxy-max-temp-file-size", "proxy-http-version", "upstream-keepalive-connections", "upstream-keepalive-time",
		"upstream-keepalive-timeout", "upstream-keepalive-requests", "load-balance", "service-upstream", "global-auth-cache-key", "global-auth-cache-duration",
	}, Level: dialect.Unneeded, Note: "Limpet sizes its own workers, buffers and connections."},
	{Names: []string{
		"server-tokens", "allow-backend-server-header", "use-http2", "ignore-invalid-headers", "default-type", "disable-ipv6", "disable-ipv6-dns", "preserve-trailing-slash",
		"use-port-in-redirects", "relative-redirects", "disable-proxy-intercept-errors", "proxy-ssl-location-only", "nginx-status-ipv4-whitelist", "nginx-status-ipv6-whitelist",
		"forwarded-for-proxy-protocol-header", "proxy-stream-timeout", "proxy-stream-responses", "proxy-stream-next-upstream", "proxy-stream-next-upstream-timeout", "proxy-stream-next-upstream-tries",
	}, Level: dialect.Unneeded},

	{Names: []string{"forwarded-for-header", "forwarded-host-header", "limit-conn-zone-variable"}, Level: dialect.Unsupported, Note: "Clients are known by `X-Forwarded-For` or a PROXY header."},
	{Names: []string{"use-gzip", "gzip-level", "gzip-types", "gzip-min-length", "gzip-disable", "enable-brotli", "brotli-level", "brotli-types", "brotli-min-length"}, Level: dialect.Unsupported, Note: "Limpet compresses nothing."},
	{Names: []string{
		"upstream-hash-by", "upstream-hash-by-subset", "upstream-hash-by-subset-size", "app-root", "proxy-cookie-domain", "proxy-cookie-path", "proxy-redirect-from", "proxy-redirect-to",
	}, Level: dialect.Unsupported, Note: "Use the annotation of this name."},
	{Names: []string{
		"add-headers", "proxy-set-headers", "proxy-add-original-uri-header", "custom-http-errors", "http-redirect-code", "limit-rate", "limit-rate-after", "ssl-reject-handshake", "bind-address",
		"main-snippet", "stream-snippet", "use-geoip2", "geoip2-autoreload-in-minutes", "enable-opentelemetry", "opentelemetry-config", "opentelemetry-operation-name",
		"opentelemetry-trust-incoming-span", "otlp-collector-host", "otlp-collector-port", "otel-service-name", "otel-sampler", "otel-sampler-ratio", "otel-sampler-parent-based",
		"otel-max-queuesize", "otel-schedule-delay-millis", "otel-max-export-batch-size",
	}, Level: dialect.Unsupported},
}

var (
	configSupportOf, configGuardOf = ConfigTable.ByName(), configGuards.ByName()
	// asInLimpet are the values of unsupported keys that ask for what Limpet does anyway.
	asInLimpet = map[string]string{
		"forwarded-for-header": "X-Forwarded-For", "forwarded-host-header": "X-Forwarded-Host", "limit-conn-zone-variable": "$binary_remote_addr",
		"http-redirect-code": "308", "limit-rate": "0", "limit-rate-after": "0",
	}
)

// A ConfigKey is a key that a ConfigMap sets, with what becomes of it if Limpet is given that ConfigMap.
type ConfigKey struct {
	Key string
	dialect.Support
	// Guard says that access is open if the key is lost.
	Guard bool
}

// ConfigKeys returns, sorted, the keys of a controller's ConfigMap that ask for something.
// Without [Options.ConfigMap] all of them are lost.
func ConfigKeys(m *corev1.ConfigMap) (keys []ConfigKey) {
	for _, key := range slices.Sorted(maps.Keys(m.Data)) {
		value := strings.TrimSpace(m.Data[key])
		s, known := configSupportOf[key]
		_, guard := configGuardOf[key]
		switch {
		case known:
		case guardWords.MatchString(key):
			s, guard = dialect.Support{Level: dialect.Closes, Note: "ingress-nginx has no such key, but it looks like a guard."}, true
		default:
			s = dialect.Support{Level: dialect.Unneeded, Note: "ingress-nginx has no such key."}
		}
		isRead := s.Level == dialect.Supported || s.Level == dialect.Different
		if isRead && (value != "" || strings.HasSuffix(key, "-locations")) || !isOff(value) && !strings.EqualFold(value, asInLimpet[key]) {
			keys = append(keys, ConfigKey{key, s, guard})
		}
	}
	return keys
}
