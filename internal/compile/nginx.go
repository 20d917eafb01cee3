package compile

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/snapshot"
)

const (
	nginxPrefix = "nginx.ingress.kubernetes.io/"
	nginxClass  = "nginx"
	// acmePath is spared TLS redirects and auth, as in ingress-nginx.
	acmePath = "/.well-known/acme-challenge"
)

// NginxOptions are the operator's choices for ingress-nginx annotations.
type NginxOptions struct {
	// AdoptCookies lets cookies of the persistent mode keep their pods. They hold
	// no secret, so any client can then choose its pod.
	AdoptCookies bool
}

// An nginxIngress reads one Ingress's ingress-nginx annotations.
type nginxIngress struct {
	*builder
	notes
	routes []*route
	// speaks is set if the Ingress was written for ingress-nginx, and so gets its defaults.
	speaks bool
	// closed, if set, is why its routes answer 503.
	closed     string
	closesHost bool
	// regex says that it makes every path of its hosts a regular expression.
	regex bool
	root  string
}

// A hostKey keeps one namespace's annotations off another's routes on a shared host.
type hostKey struct{ namespace, host string }

func (r *route) hostKey() hostKey { return hostKey{r.ingress.Namespace, r.host} }

func (b *builder) nginx(all []*route) (routes []*route) {
	b.checkServicesForNginx()
	var primaries, canaries []*nginxIngress
	for _, group := range byIngress(all) {
		in := group[0].ingress
		x := &nginxIngress{builder: b, notes: in.notes, routes: group, speaks: ClassOf(in.Ingress) == nginxClass}
		for key := range x.values {
			x.speaks = x.speaks || strings.HasPrefix(key, nginxPrefix)
		}
		x.checkNames()
		if x.enabled("canary", false) {
			canaries = append(canaries, x)
		} else {
			primaries = append(primaries, x)
		}
	}

	secured := b.securedHosts()
	for _, x := range primaries {
		if x.speaks {
			x.proxy()
			x.affinity()
			x.redirects(secured)
			x.rewrite()
			x.cors()
			x.guard()
		}
	}
	routes = nginxPaths(primaries)
	byHost := map[hostKey][]*route{}
	for _, r := range routes {
		byHost[r.hostKey()] = append(byHost[r.hostKey()], r)
	}
	for _, x := range primaries {
		x.locateAuth(byHost)
	}
	b.separateCookies(routes)
	mergeCanaries(routes, canaries)
	closeNginxRoutes(routes, primaries)
	return append(routes, appRoots(routes, primaries)...)
}

func (b *builder) checkServicesForNginx() {
	for ref, s := range b.services {
		for key := range s.object.Annotations {
			if strings.HasPrefix(key, nginxPrefix) {
				b.fail(CodeMisplacedAnnotation, annotationField(ref, key), "this annotation has no effect on the kind Service", "move it to the Ingress")
			}
		}
	}
}

// securedHosts returns the hosts that some Ingress lists under tls.
func (b *builder) securedHosts() map[hostKey]bool {
	secured := map[hostKey]bool{}
	for _, in := range b.result.Ingresses {
		for _, tls := range in.Spec.TLS {
			hosts := slices.Clone(tls.Hosts)
			for i := 0; len(tls.Hosts) == 0 && i < len(in.Spec.Rules); i++ {
				hosts = append(hosts, in.Spec.Rules[i].Host)
			}
			for _, text := range hosts {
				if host, p := parseHost(text); p == nil {
					secured[hostKey{in.Namespace, host}] = true
				}
			}
		}
	}
	return secured
}

// closeNginxRoutes runs last, when every reason is known.
func closeNginxRoutes(routes []*route, ingresses []*nginxIngress) {
	own, hosts := map[*snapshot.Rule]string{}, map[hostKey]string{}
	for _, x := range ingresses {
		for _, r := range x.routes {
			if own[r.rule] = x.closed; x.closesHost {
				hosts[r.hostKey()] = x.closed
			}
		}
	}
	for _, r := range routes {
		if cause := cmp.Or(own[r.rule], hosts[r.hostKey()]); cause != "" {
			r.rule.Status, r.rule.Cause, r.guarded = http.StatusServiceUnavailable, cause, true
		}
	}
}

// close makes the routes answer 503 because of an annotation, given by its whole key.
func (x *nginxIngress) close(key, cause, fix string) {
	what := "the Ingress's routes answer 503: "
	if x.closesHost {
		what = "the Ingress's hosts answer 503: "
	}
	x.fail(CodeGuardClosed, x.field(key), what+cause, fix)
	x.closed = cmp.Or(x.closed, fmt.Sprintf("%s has %s: %s", x.object, key, cause))
}

func (x *nginxIngress) given(name string) bool { return x.has(nginxPrefix + name) }

func (x *nginxIngress) text(name string) string { return strings.TrimSpace(x.values[nginxPrefix+name]) }

func (x *nginxIngress) at(name string) field { return x.field(nginxPrefix + name) }

// nginxValue parses an annotation. A bad value is reported, and gives the default.
func nginxValue[T any](x *nginxIngress, name string, otherwise T, parse func(string) (T, *problem)) T {
	if value, ok := annotation(&x.reporter, x.notes, nginxPrefix+name, parse); ok {
		return value
	}
	return otherwise
}

func (x *nginxIngress) enabled(name string, otherwise bool) bool {
	return nginxValue(x, name, otherwise, func(text string) (bool, *problem) {
		if on, err := strconv.ParseBool(text); err == nil {
			return on, nil
		}
		return parseSwitch(text)
	})
}

// unused reports annotations that do nothing without another.
func (x *nginxIngress) unused(without string, names ...string) {
	for _, name := range names {
		if x.given(name) {
			x.warn(CodeUnusedAnnotation, x.at(name), "this has no effect without "+nginxPrefix+without, "add that, or remove this")
		}
	}
}

// checked turns a check into a parser.
func checked(check func(string) *problem) func(string) (string, *problem) {
	return func(text string) (string, *problem) { return text, check(text) }
}

func wholeNumber(least, most int64) func(string) (int64, *problem) {
	return func(text string) (int64, *problem) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least || n > most {
			return 0, &problem{fmt.Sprintf("%.60q is not a whole number from %d to %d", text, least, most), "write one, without a unit"}
		}
		return n, nil
	}
}

func (x *nginxIngress) proxy() {
	timeouts := snapshot.Timeouts{
		Connect: nginxValue(x, "proxy-connect-timeout", 5*time.Second, parseTimeout),
		Read:    nginxValue(x, "proxy-read-timeout", time.Minute, parseTimeout),
		Send:    nginxValue(x, "proxy-send-timeout", time.Minute, parseTimeout),
	}
	maxBody := nginxValue(x, "proxy-body-size", 1<<20, parseBodySize)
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
		return 0, &problem{fmt.Sprintf("%.60q is not a size", text), "write one such as 512k, 8m or 1g, or 0 for no limit"}
	}
	return int64(n) << shift, nil
}

func parseVirtualHost(text string) (string, *problem) {
	if text == "$host" || text == "$http_host" {
		return "", nil
	}
	if text == "" || !httpguts.ValidHostHeader(text) || strings.Contains(text, "$") {
		return "", &problem{fmt.Sprintf("%.60q is not a host", text), "write a name, with a port if need be and without variables"}
	}
	return text, nil
}

func (r *route) isExact() bool { return r.pathType == networkingv1.PathTypeExact }
