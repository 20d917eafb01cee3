package nginx

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// A config is the controller's defaults, and what its ConfigMap changes of them.
type config struct {
	front snapshot.Front
	proxy proxySettings
	next  nextUpstream

	retryAnyMethod, requestID, underscores, allHops bool
	hsts                                            string
	hidden                                          []string // headers of responses
	redirect, forceRedirect, allowSnippets          bool
	rateStatus, openStatus                          int

	allow, deny, block []netip.Prefix
	auth               *snapshot.ExternalAuth
	// noAuth and noRedirect start the paths that are spared those.
	noAuth, noRedirect []string
	// closed, if set, is why every Ingress answers 503.
	closed string
}

// configReader reads the ConfigMap's keys as the annotations that they are defaults for. Without a ConfigMap it has none.
func (p *pass) configReader() *reader {
	ref := p.ConfigMap
	x := &reader{pass: p, Annotations: dialect.Annotated(ref, map[string]string{})}
	if ref.Name == "" {
		return x
	}
	m, ok := p.Secrets.ConfigMap(ref)
	if !ok {
		p.FailWith(dialect.CodeGuardClosed, dialect.At(ref, "--nginx-configmap"), dialect.Missing(ref,
			"every Ingress answers 503: this ConfigMap, which may have guards, does not exist or cannot be read", "create it, or correct --nginx-configmap (Helm: nginxConfigMap)"))
		x.closed = ref.String() + " is missing"
		return x
	}
	for _, k := range ConfigKeys(m) {
		switch at := dialect.At(ref, "data."+k.Key); k.Level {
		case dialect.Supported, dialect.Different:
			x.Values[Prefix+strings.TrimPrefix(k.Key, "global-")] = m.Data[k.Key]
		case dialect.Closes:
			x.closeAt(at, k.Key, dialect.Bad("Limpet cannot enforce this, and it may restrict access", "enforce it elsewhere, and give Limpet a copy of the ConfigMap without it"))
		default:
			x.Unsupported(at, k.Support)
		}
	}
	return x
}

func (x *reader) readsConfig() bool { return x.Object.Kind == string(objects.ConfigMap) }

// Field returns the place of an annotation, or of the ConfigMap's key that stands for it.
func (x *reader) Field(key string) dialect.Field {
	if !x.readsConfig() {
		return x.Annotations.Field(key)
	}
	if key = strings.TrimPrefix(key, Prefix); strings.HasPrefix(key, "auth-") {
		key = "global-" + key
	}
	return dialect.At(x.Object, "data."+key)
}

func (p *pass) readConfig() {
	x, status := p.configReader(), dialect.WholeNumber(400, 599)
	locations := func(text string) ([]string, *dialect.Problem) { return dialect.SplitList(text), nil }
	acme := []string{ir.ACMEPath}
	p.config = config{
		front: x.front(),
		proxy: x.proxySettings(proxySettings{
			timeouts: snapshot.Timeouts{Connect: 5 * time.Second, Read: time.Minute, Send: time.Minute}, maxBody: 1 << 20, buffer: true,
		}),
		next:           x.nextUpstream(nextUpstream{causes: retryCauses{errors: true, timeouts: true}, tries: 3}),
		retryAnyMethod: x.enabled("retry-non-idempotent", false),
		requestID:      x.enabled("generate-request-id", true),
		underscores:    x.enabled("enable-underscores-in-headers", false),
		allHops:        x.enabled("compute-full-forwarded-for", false),
		hsts:           x.hsts(),
		hidden:         setting(x, "hide-headers", nil, parseAuthHeaders),
		redirect:       x.enabled("ssl-redirect", true),
		forceRedirect:  x.enabled("force-ssl-redirect", false),
		allowSnippets:  x.enabled("allow-snippet-annotations", true),
		rateStatus:     int(setting(x, "limit-req-status-code", http.StatusServiceUnavailable, status)),
		openStatus:     int(setting(x, "limit-conn-status-code", http.StatusServiceUnavailable, status)),
		allow:          guardValue(x, "whitelist-source-range", nil, parseRanges),
		deny:           guardValue(x, "denylist-source-range", nil, parseRanges),
		block:          guardValue(x, "block-cidrs", nil, parseRanges),
		auth:           x.externalAuth(),
		noAuth:         setting(x, "no-auth-locations", acme, locations),
		noRedirect:     setting(x, "no-tls-redirect-locations", acme, locations),
	}
	c := &p.config
	p.Clients = ClientsBehind(c.front, p.Clients)
	x.checkRanges(&snapshot.Guard{Allow: c.allow, Deny: slices.Concat(c.deny, c.block)})
	c.closed = x.closed
}

func (x *reader) hsts() string {
	value := fmt.Sprint("max-age=", setting(x, "hsts-max-age", 365*24*60*60, dialect.WholeNumber(0, 1<<53)))
	if x.enabled("hsts-include-subdomains", true) {
		value += "; includeSubDomains"
	}
	if x.enabled("hsts-preload", false) {
		value += "; preload"
	}
	if !x.enabled("hsts", true) {
		return ""
	}
	return value
}

var everyAddress = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}

// front reads which proxies name clients. A bad list of them trusts nobody.
func (x *reader) front() (f snapshot.Front) {
	proxies := guardValue(x, "proxy-real-ip-cidr", []netip.Prefix(x.Clients.Trusted), parseRanges)
	if x.enabled("use-proxy-protocol", false) {
		if f.ProxyProtocol = proxies; len(proxies) == 0 || slices.Contains(proxies, everyAddress[0]) {
			f.ProxyProtocol = everyAddress
		}
	}
	name := ""
	for _, key := range []string{"enable-real-ip", "use-forwarded-headers"} {
		if x.enabled(key, false) && (key == "use-forwarded-headers" || f.ProxyProtocol == nil) {
			name = key
		}
	}
	if name == "" {
		return f
	}
	f.Trusted = slices.DeleteFunc(slices.Clone(proxies), func(p netip.Prefix) bool { return p.Bits() == 0 })
	if len(f.Trusted)+len(x.Clients.Trusted) == 0 {
		x.Fail(dialect.CodeClientHidden, x.at(name), "forwarded headers are not believed: from every address, they would let any client choose its own",
			"put the proxies' ranges in proxy-real-ip-cidr, or in --trusted-proxies (Helm: trustedProxies)")
	}
	return f
}

// ClientsBehind returns what can be known of clients' addresses, with those proxies as well as the flags'.
func ClientsBehind(f snapshot.Front, c clientaddr.Clients) clientaddr.Clients {
	if c.Trusted = slices.Concat(c.Trusted, f.Trusted); f.ProxyProtocol != nil {
		c.Direct = clientaddr.Direct{} // a PROXY header may name any address
	}
	return c
}

// globalAuth returns the ConfigMap's auth service, if it is the Ingress's. That is a copy, since annotations edit its TLS.
func (x *reader) globalAuth() *snapshot.ExternalAuth {
	const name = "enable-global-auth"
	if x.config.auth == nil && isOff(x.text(name)) {
		return nil
	}
	wanted := guardValue(x, name, true, parseBool)
	if wanted && x.given(name) && x.ConfigMap.Name == "" && !x.given("auth-url") {
		x.close(Prefix+name, "Limpet has not been given the ConfigMap that names the auth service", "start Limpet with --nginx-configmap (Helm: nginxConfigMap), or remove this")
	}
	if !wanted || x.config.auth == nil {
		return nil
	}
	auth := *x.config.auth
	if auth.Rule != nil {
		auth.Rule = &snapshot.Rule{Owner: auth.Rule.Owner, Backends: slices.Clone(auth.Rule.Backends)}
	}
	return &auth
}

// isAmong reports whether a route's path starts with one of the locations.
func isAmong(r *ir.Path, locations []string) bool {
	return slices.ContainsFunc(locations, func(start string) bool { return strings.HasPrefix(r.Path, start) })
}
