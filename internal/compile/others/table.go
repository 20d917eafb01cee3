package others

import (
	"regexp"
	"slices"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/objects"
)

// A Controller is another program whose annotations Limpet reads.
type Controller struct {
	Name string
	// Prefixes are its spellings, the usual one first. An empty one stands for a bare name.
	Prefixes []string
	Rows     []Row
	// sharesBackends says that it has one backend for each port of a Service, so that
	// affinity which one Ingress asks for holds on the paths of all.
	sharesBackends bool
	// anyCase says that it reads names in any letter case.
	anyCase bool
}

// A Row is what Limpet makes of some annotations. A name that ends in a dot stands for all that start with it.
type Row struct {
	dialect.Support
	// On are the kinds on which the controller reads them. A Service's outrank an Ingress's.
	On []string
	// ask, if set, returns the affinity that they turn on, or nil. The first row that has any counts.
	ask func(settings) *Sticky
	// only, if set, limits a guard to the values that restrict access. Otherwise all but "off" and its like do.
	only *regexp.Regexp
}

// Switches reports whether the row's annotations turn affinity on, and do not only tune it.
func (r Row) Switches() bool { return r.ask != nil }

var (
	onIngress = []string{string(objects.Ingress)}
	onService = []string{string(objects.Service)}
	onBoth    = slices.Concat(onIngress, onService)
)

func sticky(on []string, ask func(settings) *Sticky, note string, names ...string) Row {
	return Row{Support: dialect.Support{Names: names, Level: dialect.Supported, Affinity: true, Note: note}, On: on, ask: ask}
}

func tunes(on []string, note string, names ...string) Row { return sticky(on, nil, note, names...) }

func at(level dialect.Level, on []string, note string, names ...string) Row {
	return Row{Support: dialect.Support{Names: names, Level: level, Note: note}, On: on}
}

func guard(on []string, names ...string) Row { return at(dialect.Closes, on, "", names...) }

func hostGuard(names ...string) Row {
	row := guard(onIngress, names...)
	row.ClosesHost = true
	return row
}

func guardIf(value, note string, names ...string) Row {
	row := at(dialect.Closes, onIngress, note, names...)
	row.only = regexp.MustCompile(`(?is)` + value)
	return row
}

func (r Row) at(level dialect.Level) Row {
	r.Level = level
	return r
}

const (
	useAppProtocol = "Set `appProtocol` on the Service's port: `https`, `grpc` or `grpcs`."
	useRedirect    = "Set `limpet.dev/tls-redirect: \"true\"`."
	useRewrite     = "Use ingress-nginx's `rewrite-target`, or an HTTPRoute."
	useLimit       = "Use ingress-nginx's `limit-rps`, or limit rates in front of Limpet."
	useProbe       = "A pod's readiness probe decides."
	useSecret      = "Keep it on the balancer in front of Limpet, or use a TLS Secret."
	hashes         = "`source`, `uri`, `url_param NAME` and `hdr(NAME)` pin their key. A cookie outranks it."

	// oldPrefix is read by both HAProxy controllers, and once was by ingress-nginx and Traefik.
	oldPrefix = "ingress.kubernetes.io/"
)

// The controllers.
var (
	Azure = &Controller{Name: "Azure Application Gateway", Prefixes: []string{"appgw.ingress.kubernetes.io/"}, Rows: []Row{
		sticky(onIngress, azureCookie, "The cookie `ApplicationGatewayAffinity`.", "cookie-based-affinity"),
		tunes(onIngress, "The cookie gets Limpet's name for its Service.", "cookie-based-affinity-distinct-name"),
		at(dialect.Unneeded, onIngress, useProbe, "health-probe-hostname", "health-probe-port", "health-probe-path", "health-probe-status-codes",
			"health-probe-interval", "health-probe-timeout", "health-probe-unhealthy-threshold"),
		at(dialect.Unsupported, onIngress, useAppProtocol, "backend-protocol"),
		at(dialect.Unsupported, onIngress, useRedirect, "ssl-redirect"),
		at(dialect.Unsupported, onIngress, useRewrite, "backend-path-prefix", "rewrite-rule-set", "rewrite-rule-set-custom-resource"),
		at(dialect.Unsupported, onIngress, useSecret, "appgw-ssl-certificate"),
		guard(onIngress, "waf-policy-for-path", "appgw-trusted-root-certificate", "use-private-ip"),
		hostGuard("appgw-ssl-profile"),
	}}

	ALB = &Controller{Name: "AWS ALB", Prefixes: []string{"alb.ingress.kubernetes.io/"}, Rows: []Row{
		sticky(onBoth, albCookie, "The `stickiness` attributes: the cookie `AWSALB`, or `AWSALBAPP` for `app_cookie`, with its duration. It holds a pod with either target type.", "target-group-attributes"),
		at(dialect.Unneeded, onBoth, "Traffic goes straight to pods.", "target-type"),
		at(dialect.Unneeded, onBoth, useProbe, "healthcheck-port", "healthcheck-protocol", "healthcheck-path", "healthcheck-interval-seconds",
			"healthcheck-timeout-seconds", "healthy-threshold-count", "unhealthy-threshold-count", "success-codes"),
		at(dialect.Unsupported, onBoth, useAppProtocol, "backend-protocol", "backend-protocol-version"),
		at(dialect.Unsupported, onIngress, useRedirect, "ssl-redirect"),
		at(dialect.Unsupported, onIngress, "A path that names the action has no Service. Use an HTTPRoute, or `limpet.dev/tls-redirect`.", "actions."),
		at(dialect.Unsupported, onIngress, useRewrite, "transforms."),
		at(dialect.Unsupported, onIngress, useSecret, "certificate-arn"),
		guard(onBoth, "auth-type", "jwt-validation"),
		guard(onIngress, "conditions.", "security-groups", "security-group-prefix-lists", "frontend-nlb-security-groups", "wafv2-acl-arn", "wafv2-acl-name", "waf-acl-id", "web-acl-id"),
		guardIf(`/[1-9]`, "Not if it admits every address.", "inbound-cidrs"),
		guardIf(`^internal$`, "If it is `internal`.", "scheme"),
		guardIf(`verify|passthrough`, "Not if every `mode` is `off`.", "mutual-authentication"),
	}}

	NLB = &Controller{Name: "AWS NLB", Prefixes: []string{"service.beta.kubernetes.io/"}, Rows: []Row{
		sticky(onService, nlbSource, "`stickiness.enabled=true` pins the client's address, on routes and on stream ports.", nlbAttributes),
	}}

	HAProxy = &Controller{Name: "HAProxy Technologies", Prefixes: []string{"haproxy.org/", "haproxy.com/", oldPrefix, ""}, sharesBackends: true, Rows: []Row{
		sticky(onBoth, haproxyCookie, "The cookie of that name.", "cookie-persistence", "cookie-persistence-no-dynamic"),
		sticky(onBoth, haproxyHash("load-balance"), hashes, "load-balance"),
		at(dialect.Unneeded, onBoth, useProbe, "check", "check-http", "check-interval"),
		at(dialect.Unsupported, onBoth, useAppProtocol, "server-ssl", "server-proto"),
		at(dialect.Unsupported, onIngress, useRedirect, "ssl-redirect"),
		at(dialect.Unsupported, onIngress, useRewrite, "path-rewrite"),
		at(dialect.Unsupported, onIngress, useLimit, "rate-limit-requests", "rate-limit-whitelist"),
		guard(onIngress, "auth-type", "auth-secret", "allow-list", "deny-list", "whitelist", "blacklist"),
		guard(onBoth, "backend-config-snippet", "cr-backend", "route-acl", "server-ca"),
	}}

	HAProxyIngress = &Controller{Name: "HAProxy Ingress", Prefixes: []string{"haproxy-ingress.github.io/", oldPrefix}, sharesBackends: true, Rows: []Row{
		sticky(onBoth, haproxyIngressCookie, "`cookie`.", "affinity"),
		tunes(onBoth, "", "session-cookie-name", "session-cookie-domain", "session-cookie-same-site"),
		tunes(onBoth, "Of the keywords, only `secure` counts.", "session-cookie-keywords"),
		tunes(onBoth, "Where the application sets the cookie, Limpet leaves it alone and issues its own.", "session-cookie-strategy", "session-cookie-preserve").at(dialect.Different),
		sticky(onBoth, haproxyHash("balance-algorithm"), hashes, "balance-algorithm"),
		at(dialect.Unneeded, onBoth, "Limpet makes the cookie's value.", "session-cookie-dynamic", "session-cookie-value-strategy", "session-cookie-hash"),
		at(dialect.Unsupported, onBoth, useAppProtocol, "backend-protocol", "secure-backends"),
		at(dialect.Unsupported, onBoth, useLimit, "limit-rps", "limit-connections", "limit-whitelist"),
		guard(onBoth, "allowlist-source-range", "whitelist-source-range", "denylist-source-range", "auth-secret", "auth-url", "oauth", "waf",
			"config-backend", "http-header-match", "http-header-match-regex", "secure-verify-ca-secret", "secure-verify-hostname"),
		hostGuard("auth-tls-secret"),
	}}

	Traefik = &Controller{Name: "Traefik", Prefixes: []string{"traefik.ingress.kubernetes.io/"}, anyCase: true, Rows: []Row{
		sticky(onService, traefikCookie, "Without a `name`, the cookie has Limpet's name for its Service.", traefikSticky),
		tunes(onService, "Each also turns the cookie on. It is `HttpOnly` unless that is `false`.", traefikSticky+".name", traefikSticky+".secure", traefikSticky+".httponly",
			traefikSticky+".samesite", traefikSticky+".maxage", traefikSticky+".path", traefikSticky+".domain"),
		sticky(onService, traefikV1Cookie, "As in Traefik 1.", "affinity"),
		tunes(onService, "As in Traefik 1.", "session-cookie-name"),
		at(dialect.Unneeded, onService, "Traffic goes straight to pods.", "service.nativelb", "service.nodeportlb"),
		at(dialect.Unsupported, onService, useAppProtocol, "service.serversscheme"),
		at(dialect.Unsupported, onIngress, useRedirect, "router.tls"),
		at(dialect.Unsupported, onIngress, "Limpet serves the route on all its HTTP and HTTPS addresses.", "router.entrypoints"),
		guard(onIngress, "router.middlewares"),
		guard(onService, "service.middlewares", "service.serverstransport"),
		hostGuard("router.tls.options"),
	}}

	F5 = &Controller{Name: "F5 NGINX", Prefixes: []string{"nginx.org/", "nginx.com/", "appprotect.f5.com/", "appprotectdos.f5.com/"}, Rows: []Row{
		sticky(onIngress, f5Cookie, "Each Service's cookie, with `expires`, `path`, `domain`, `secure`, `httponly` and `samesite`.", "sticky-cookie-services"),
		sticky(onIngress, f5Hash, "`ip_hash`, and `hash` of the client's address, the path, or one header, cookie or parameter. A cookie outranks it.", "lb-method"),
		at(dialect.Unneeded, onIngress, "WebSockets need no setting.", "websocket-services"),
		at(dialect.Unsupported, onIngress, useAppProtocol, "ssl-services", "grpc-services"),
		at(dialect.Unsupported, onIngress, useRedirect, "redirect-to-https", "ssl-redirect"),
		at(dialect.Unsupported, onIngress, useRewrite, "rewrites", "rewrite-target", "path-regex"),
		at(dialect.Unsupported, onIngress, useLimit, "limit-req-rate"),
		guard(onIngress, "basic-auth-secret", "jwt-key", "policies", "location-snippets", "app-protect-enable", "app-protect-dos-resource"),
		hostGuard("server-snippets"),
	}}

	// Of these two, only the guards are read: their affinity is in objects of their own.
	Kong = &Controller{Name: "Kong", Prefixes: []string{"konghq.com/"}, Rows: []Row{
		guard(onBoth, "plugins", "tls-verify"),
	}}

	APISIX = &Controller{Name: "APISIX", Prefixes: []string{"k8s.apisix.apache.org/"}, Rows: []Row{
		guard(onIngress, "plugin-config-name", "auth-type", "auth-uri", "allowlist-source-range", "blocklist-source-range", "http-allow-methods", "http-block-methods", "enable-csrf"),
	}}

	// Controllers are all of them. Of two that ask for affinity on one path, the first counts.
	Controllers = []*Controller{Azure, ALB, HAProxy, HAProxyIngress, Traefik, F5, NLB, Kong, APISIX}
)

// Table returns the controller's rows for the compatibility page.
func (c *Controller) Table() (table dialect.Table) {
	for _, row := range c.Rows {
		table = append(table, row.Support)
	}
	return table
}
