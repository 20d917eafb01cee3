package compile

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"limpet.dev/limpet/internal/model/snapshot"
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
	class  string
	hosts  []string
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

func (b *builder) nginx(ingresses []*ingress, all []*route) (routes []*route) {
	b.checkServicesForNginx()
	routesOf := map[*ingress][]*route{}
	for _, r := range all {
		routesOf[r.ingress] = append(routesOf[r.ingress], r)
	}
	var primaries, canaries []*nginxIngress
	for _, in := range ingresses { // one without a path can still guard its hosts
		x := &nginxIngress{builder: b, notes: in.notes, class: ClassOf(in.Ingress), hosts: in.hosts, routes: routesOf[in], speaks: ClassOf(in.Ingress) == nginxClass}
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

	secured := securedHosts(ingresses)
	for _, x := range primaries {
		x.redirectToTLS(secured)
		if x.speaks {
			x.proxy()
			x.affinity()
			x.redirects()
			x.rewrite()
			x.cors()
			x.guard()
		}
	}
	routes = nginxPaths(primaries)
	index := newRouteIndex(routes)
	for _, x := range primaries {
		x.locateAuth(index)
	}
	mergeCanaries(routes, canaries)
	for _, x := range primaries {
		x.proxySSL()
	}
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

// closeNginxRoutes runs last, when every reason is known.
func closeNginxRoutes(routes []*route, ingresses []*nginxIngress) {
	own, hosts := map[*snapshot.Rule]string{}, map[hostKey]string{}
	for _, x := range ingresses {
		for _, r := range x.routes {
			own[r.rule] = x.closed
		}
		if x.closesHost {
			for _, host := range x.hosts {
				hosts[hostKey{x.object.Namespace, host}] = x.closed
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
func (x *nginxIngress) close(key, cause, fix string) { x.closeFor(key, badValue(cause, fix)) }

func (x *nginxIngress) closeFor(key string, p *problem) {
	what := "the Ingress's routes answer 503: "
	if x.closesHost {
		what = "the Ingress's hosts answer 503: "
	}
	x.failWith(CodeGuardClosed, x.field(key), &problem{cause: what + p.cause, fix: p.fix, Facts: p.Facts})
	x.closed = cmp.Or(x.closed, fmt.Sprintf("%s has %.320s: %s", x.object, key, p.cause))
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
