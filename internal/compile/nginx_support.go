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
	wholeHost = "Closes every Ingress path that its namespace has on the hosts of its rules."
)

// nginxSupport is every annotation of ingress-nginx 1.15, without its prefix.
// Names that share a row are separated by spaces.
var nginxSupport = []Support{
	{"affinity", Supported, "`cookie`. It outranks `upstream-hash-by`."},
	{"affinity-mode", Different, "Sessions stay on their pod in both modes. `persistent` cookies can be adopted."},
	{"affinity-canary-behavior", Supported, "With `legacy`, the canary rules outrank the cookie."},
	{"session-cookie-name", Different, "Where two Services would share a name on one host and path, the second gets a suffix."},
	{"session-cookie-path", Supported, "For a regular expression, the default is the fixed start of the path."},
	{"session-cookie-domain session-cookie-secure session-cookie-samesite session-cookie-conditional-samesite-none", Supported, ""},
	{"session-cookie-max-age session-cookie-expires", Different, "Slides while the session is in use."},
	{"session-cookie-change-on-failure", Supported, ""},
	{"upstream-hash-by", Different, "Keys are pinned, so a scale-up moves none. A request without its key is balanced."},
	{"canary canary-by-header canary-by-header-value canary-by-header-pattern canary-by-cookie canary-weight canary-weight-total", Supported, ""},
	{"ssl-redirect force-ssl-redirect", Different, "The redirect keeps a trailing slash."},
	{"ssl-passthrough", Different, "Needs no flag. The host is closed if any of its routes has a guard."},
	{"use-regex", Different, "RE2 syntax: no lookaround or backreferences. `Exact` paths of the host's other Ingresses stay exact."},
	{"rewrite-target", Different, "Groups keep the client's percent-escapes."},
	{"x-forwarded-prefix app-root upstream-vhost", Supported, ""},
	{"permanent-redirect permanent-redirect-code temporal-redirect temporal-redirect-code", Supported, ""},
	{"proxy-connect-timeout proxy-read-timeout proxy-send-timeout proxy-body-size", Supported, ""},
	{"proxy-request-buffering", Different, "Buffers only bodies of unknown length, to HTTP/1 pods. The others have their length, and are streamed."},
	{"backend-protocol", Different, "`HTTP`, `HTTPS`, `GRPC` and `GRPCS`. `AUTO_HTTP` is `HTTP`; `FCGI` answers 503."},
	{"proxy-ssl-secret", Different, "From the Ingress's own namespace only. `ca.crt` and the key pair are each optional."},
	{"proxy-ssl-verify proxy-ssl-name", Different, "See [TLS to pods](pod-tls.md#ingress-nginx-annotations). A name must be a subject alternative name."},
	{"proxy-ssl-verify-depth proxy-ssl-server-name", Supported, ""},
	{"proxy-ssl-protocols", Different, "Never below TLS 1.2."},
	{"allowlist-source-range whitelist-source-range denylist-source-range satisfy", Supported, ""},
	{"enable-cors cors-allow-origin cors-allow-methods cors-allow-headers cors-expose-headers cors-allow-credentials cors-max-age", Supported, ""},
	{"auth-type", Different, "`basic`; `digest` answers 503."},
	{"auth-secret", Different, "From the Ingress's own namespace only. No DES hashes."},
	{"auth-secret-type auth-realm", Supported, ""},
	{"auth-url", Different, "Never reaches link-local addresses nor, in a cluster, loopback. Services are reached at their pods. The certificate is [verified](pod-tls.md#auth-services)."},
	{"auth-method auth-signin auth-signin-redirect-param auth-response-headers auth-request-redirect auth-always-set-cookie", Supported, ""},

	{"auth-cache-key auth-cache-duration", Unneeded, noCache},
	{"auth-keepalive auth-keepalive-requests auth-keepalive-share-vars auth-keepalive-timeout", Unneeded, keptAlive},
	{"client-body-buffer-size proxy-buffering proxy-buffer-size proxy-buffers-number proxy-busy-buffers-size proxy-max-temp-file-size", Unneeded, noBuffers},
	{"proxy-next-upstream proxy-next-upstream-timeout proxy-next-upstream-tries", Unneeded, noRetry},
	{"proxy-http-version connection-proxy-header", Unneeded, "Limpet keeps its own connections to pods."},
	{"load-balance", Unneeded, "Requests without a session take the pods in turn."},
	{"service-upstream", Unneeded, "Traffic always goes straight to pods."},
	{"preserve-trailing-slash use-port-in-redirects relative-redirects", Unneeded, "Redirects are absolute and keep the path."},
	{"enable-access-log enable-rewrite-log", Unneeded, "See `--access-log`."},
	{"http2-push-preload ssl-prefer-server-ciphers disable-proxy-intercept-errors modsecurity-transaction-id limit-allowlist limit-whitelist", Unneeded, ""},

	{"server-alias from-to-www-redirect", Unsupported, "Add a rule for the other host."},
	{"default-backend custom-http-errors", Unsupported, "Errors reach the client as they are."},
	{"custom-headers", Unsupported, "An HTTPRoute can edit headers."},
	{"proxy-cookie-domain proxy-cookie-path proxy-redirect-from proxy-redirect-to", Unsupported, "The pod's cookies and redirects pass unchanged."},
	{"limit-rps limit-rpm limit-connections limit-burst-multiplier limit-rate limit-rate-after", Unsupported, noLimits},
	{"upstream-hash-by-subset upstream-hash-by-subset-size", Unsupported, "A key has one pod."},
	{"ssl-ciphers proxy-ssl-ciphers mirror-target mirror-host mirror-request-body fastcgi-index fastcgi-params-configmap", Unsupported, ""},
	{"enable-opentelemetry opentelemetry-operation-name opentelemetry-trust-incoming-span", Unsupported, "Trace headers pass unchanged."},

	{"configuration-snippet auth-snippet stream-snippet auth-proxy-set-headers", Closes, ""},
	{"server-snippet", Closes, wholeHost},
	{"auth-tls-secret auth-tls-verify-client auth-tls-verify-depth auth-tls-match-cn auth-tls-error-page auth-tls-pass-certificate-to-upstream", Closes, wholeHost + " Not if `auth-tls-verify-client` is `off`."},
	{"enable-modsecurity enable-owasp-core-rules modsecurity-snippet enable-global-auth", Closes, "Not if it is `false`."},
}

var nginxAnnotations = func() map[string]Support {
	byName := map[string]Support{}
	for _, s := range nginxSupport {
		for name := range strings.FieldsSeq(s.Name) {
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
			x.closesHost = x.closesHost || strings.HasPrefix(s.Note, wholeHost)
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
