package compile

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	noBuffers = "Responses are streamed, and Limpet sizes its own buffers."
	noCache   = "Each request is checked."
	keptAlive = "Connections to the auth service are always kept alive."
	noRetry   = "Failed dials follow `limpet.dev/on-failure`."
	noLimits  = "Limit rates in front of Limpet or in the application."
)

// nginxSupport is every annotation of ingress-nginx 1.15, without its prefix.
var nginxSupport = []Support{
	{Names: []string{"affinity"}, Level: Supported, Affinity: true, Note: "`cookie`. It outranks `upstream-hash-by`."},
	{Names: []string{"affinity-mode"}, Level: Different, Affinity: true, Note: "Sessions stay on their pod in both modes. `persistent` cookies can be adopted."},
	{Names: []string{"affinity-canary-behavior"}, Level: Supported, Affinity: true, Note: "With `legacy`, the canary rules outrank the cookie."},
	{Names: []string{"session-cookie-name"}, Level: Different, Affinity: true, Note: "Where two Services would share a name on one host and path, the second gets a suffix."},
	{Names: []string{"session-cookie-path"}, Level: Supported, Affinity: true, Note: "For a regular expression, the default is the fixed start of the path."},
	{Names: []string{"session-cookie-domain", "session-cookie-secure", "session-cookie-samesite", "session-cookie-conditional-samesite-none"}, Level: Supported, Affinity: true},
	{Names: []string{"session-cookie-max-age", "session-cookie-expires"}, Level: Different, Affinity: true, Note: "Slides while the session is in use."},
	{Names: []string{"session-cookie-change-on-failure"}, Level: Supported, Affinity: true},
	{Names: []string{"upstream-hash-by"}, Level: Different, Affinity: true, Note: "Keys are pinned, so a scale-up moves none. A request without its key is balanced."},
	{Names: []string{"canary", "canary-by-header", "canary-by-header-value", "canary-by-header-pattern", "canary-by-cookie", "canary-weight", "canary-weight-total"}, Level: Supported},
	{Names: []string{"ssl-redirect", "force-ssl-redirect"}, Level: Different, Note: "The redirect keeps a trailing slash."},
	{Names: []string{"ssl-passthrough"}, Level: Different, Note: "Needs no flag. The host is closed if any of its routes has a guard."},
	{Names: []string{"use-regex"}, Level: Different, Note: "RE2 syntax: no lookaround or backreferences. `Exact` paths of the host's other Ingresses stay exact."},
	{Names: []string{"rewrite-target"}, Level: Different, Note: "Groups keep the client's percent-escapes."},
	{Names: []string{"x-forwarded-prefix", "app-root", "upstream-vhost"}, Level: Supported},
	{Names: []string{"permanent-redirect", "permanent-redirect-code", "temporal-redirect", "temporal-redirect-code"}, Level: Supported},
	{Names: []string{"proxy-connect-timeout", "proxy-read-timeout", "proxy-send-timeout", "proxy-body-size"}, Level: Supported},
	{Names: []string{"proxy-request-buffering"}, Level: Different, Note: "Buffers only bodies of unknown length, to HTTP/1 pods. The others have their length, and are streamed."},
	{Names: []string{"backend-protocol"}, Level: Different, Note: "`HTTP`, `HTTPS`, `GRPC` and `GRPCS`. `AUTO_HTTP` is `HTTP`; `FCGI` answers 503."},
	{Names: []string{"proxy-ssl-secret"}, Level: Different, Note: "From the Ingress's own namespace only. `ca.crt` and the key pair are each optional."},
	{Names: []string{"proxy-ssl-verify", "proxy-ssl-name"}, Level: Different, Note: "See [TLS to pods](pod-tls.md#ingress-nginx-annotations). A name must be a subject alternative name."},
	{Names: []string{"proxy-ssl-verify-depth", "proxy-ssl-server-name"}, Level: Supported},
	{Names: []string{"proxy-ssl-protocols"}, Level: Different, Note: "Never below TLS 1.2."},
	{Names: []string{"allowlist-source-range", "whitelist-source-range", "denylist-source-range", "satisfy"}, Level: Supported},
	{Names: []string{"enable-cors", "cors-allow-origin", "cors-allow-methods", "cors-allow-headers", "cors-expose-headers", "cors-allow-credentials", "cors-max-age"}, Level: Supported},
	{Names: []string{"auth-type"}, Level: Different, Note: "`basic`; `digest` answers 503."},
	{Names: []string{"auth-secret"}, Level: Different, Note: "From the Ingress's own namespace only. No DES hashes."},
	{Names: []string{"auth-secret-type", "auth-realm"}, Level: Supported},
	{Names: []string{"auth-url"}, Level: Different, Note: "Never reaches link-local addresses nor, in a cluster, loopback. Services are reached at their pods. The certificate is [verified](pod-tls.md#auth-services)."},
	{Names: []string{"auth-method", "auth-signin", "auth-signin-redirect-param", "auth-response-headers", "auth-request-redirect", "auth-always-set-cookie"}, Level: Supported},

	{Names: []string{"auth-cache-key", "auth-cache-duration"}, Level: Unneeded, Note: noCache},
	{Names: []string{"auth-keepalive", "auth-keepalive-requests", "auth-keepalive-share-vars", "auth-keepalive-timeout"}, Level: Unneeded, Note: keptAlive},
	{Names: []string{"client-body-buffer-size", "proxy-buffering", "proxy-buffer-size", "proxy-buffers-number", "proxy-busy-buffers-size", "proxy-max-temp-file-size"}, Level: Unneeded, Note: noBuffers},
	{Names: []string{"proxy-next-upstream", "proxy-next-upstream-timeout", "proxy-next-upstream-tries"}, Level: Unneeded, Note: noRetry},
	{Names: []string{"proxy-http-version", "connection-proxy-header"}, Level: Unneeded, Note: "Limpet keeps its own connections to pods."},
	{Names: []string{"load-balance"}, Level: Unneeded, Note: "Requests without a session take the pods in turn."},
	{Names: []string{"service-upstream"}, Level: Unneeded, Note: "Traffic always goes straight to pods."},
	{Names: []string{"preserve-trailing-slash", "use-port-in-redirects", "relative-redirects"}, Level: Unneeded, Note: "Redirects are absolute and keep the path."},
	{Names: []string{"enable-access-log", "enable-rewrite-log"}, Level: Unneeded, Note: "See `--access-log`."},
	{Names: []string{"http2-push-preload", "ssl-prefer-server-ciphers", "disable-proxy-intercept-errors", "modsecurity-transaction-id", "limit-allowlist", "limit-whitelist"}, Level: Unneeded},

	{Names: []string{"server-alias", "from-to-www-redirect"}, Level: Unsupported, Note: "Add a rule for the other host."},
	{Names: []string{"default-backend", "custom-http-errors"}, Level: Unsupported, Note: "Errors reach the client as they are."},
	{Names: []string{"custom-headers"}, Level: Unsupported, Note: "An HTTPRoute can edit headers."},
	{Names: []string{"proxy-cookie-domain", "proxy-cookie-path", "proxy-redirect-from", "proxy-redirect-to"}, Level: Unsupported, Note: "The pod's cookies and redirects pass unchanged."},
	{Names: []string{"limit-rps", "limit-rpm", "limit-connections", "limit-burst-multiplier", "limit-rate", "limit-rate-after"}, Level: Unsupported, Note: noLimits},
	{Names: []string{"upstream-hash-by-subset", "upstream-hash-by-subset-size"}, Level: Unsupported, Note: "A key has one pod."},
	{Names: []string{"ssl-ciphers", "proxy-ssl-ciphers", "mirror-target", "mirror-host", "mirror-request-body", "fastcgi-index", "fastcgi-params-configmap"}, Level: Unsupported},
	{Names: []string{"enable-opentelemetry", "opentelemetry-operation-name", "opentelemetry-trust-incoming-span"}, Level: Unsupported, Note: "Trace headers pass unchanged."},

	{Names: []string{"configuration-snippet", "auth-snippet", "stream-snippet", "auth-proxy-set-headers"}, Level: Closes},
	{Names: []string{"server-snippet"}, Level: Closes, ClosesHost: true},
	{Names: []string{"auth-tls-secret", "auth-tls-verify-client", "auth-tls-verify-depth", "auth-tls-match-cn", "auth-tls-error-page", "auth-tls-pass-certificate-to-upstream"}, Level: Closes, ClosesHost: true, Note: "Not if `auth-tls-verify-client` is `off`."},
	{Names: []string{"enable-modsecurity", "enable-owasp-core-rules", "modsecurity-snippet", "enable-global-auth"}, Level: Closes, Note: "Not if it is `false`."},
}

var nginxAnnotations = func() map[string]Support {
	byName := map[string]Support{}
	for _, s := range nginxSupport {
		for _, name := range s.Names {
			byName[name] = s
		}
	}
	return byName
}()

var (
	// guardWords mark an annotation as one that may restrict access.
	guardWords = regexp.MustCompile(`(?i)auth|snippet|(allow|deny|white|black|block)-?list|source-?range|inbound-cidrs|jwt|modsecurity|waf|middlewares|proxy-ssl-(v|secret|name)|verify-ca|server-ca`)
	// otherControllers are prefixes whose guards close a route too, though their other annotations are not read.
	otherControllers = regexp.MustCompile(`^((alb\.|traefik\.)?ingress\.kubernetes\.io|nginx\.(org|com)|haproxy\.org|haproxy-ingress\.github\.io)/`)
)

func isOff(value string) bool {
	return slices.Contains([]string{"", "false", "off", "none"}, strings.ToLower(strings.TrimSpace(value)))
}

// checkNames reports each annotation that will not be acted on, and closes the
// routes if it may be a guard.
func (x *nginxIngress) checkNames() {
	for _, key := range slices.Sorted(maps.Keys(x.values)) {
		name, ours := strings.CutPrefix(key, nginxPrefix)
		s, known := nginxAnnotations[name]
		switch {
		case !ours:
			x.checkForeign(key)
		case !known:
			nearest, edits := x.unknownAnnotation(x.notes, key, nginxPrefix, nginxNames, "ingress-nginx")
			if (guardWords.MatchString(name) || edits <= 2 && guardWords.MatchString(nearest)) && !isOff(x.values[key]) {
				x.close(key, "this looks like a misspelt guard", "correct its name, or remove it")
			}
		case s.Level != Closes:
			x.unsupported(x.field(key), s)
		case isOff(x.values[key]) && !strings.HasPrefix(name, "auth-tls-"), strings.HasPrefix(name, "auth-tls-") && !x.wantsClientCertificates():
		default:
			x.closesHost = x.closesHost || s.ClosesHost
			x.close(key, "Limpet cannot enforce this, and it may restrict access", "enforce it elsewhere, or use other annotations for it; then remove it")
		}
	}
}

func (x *nginxIngress) wantsClientCertificates() bool {
	return cmp.Or(x.text("auth-tls-verify-client"), "on") != "off" && (x.given("auth-tls-secret") || x.given("auth-tls-verify-client"))
}

func (x *nginxIngress) checkForeign(key string) {
	prefix := otherControllers.FindString(key)
	name, fix := key[len(prefix):], "enforce it elsewhere, then remove it"
	_, known := nginxAnnotations[name]
	if known {
		fix = "use " + nginxPrefix + name
	}
	switch {
	case prefix == "":
	case guardWords.MatchString(name) && !isOff(x.values[key]) && !x.given(name):
		x.close(key, "this belongs to another controller, and may restrict access", fix)
	case known && !x.given(name):
		x.fail(CodeUnsupported, x.field(key), "Limpet does not read annotations with the prefix "+prefix, fix)
	}
}
