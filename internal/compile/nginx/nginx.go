// Package nginx reads the annotations of ingress-nginx. Each file has the rows of the
// support table for those that it reads.
package nginx

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// Prefix starts each annotation of ingress-nginx.
const Prefix = "nginx.ingress.kubernetes.io/"

const className = "nginx"

// Options are the operator's choices for ingress-nginx annotations.
type Options struct {
	// AdoptCookies lets cookies of the persistent mode keep their pods. They hold
	// no secret, so any client can then choose its pod.
	AdoptCookies bool
	// ConfigMap, if named, is the controller's. It puts every Ingress under that controller's rules.
	ConfigMap finding.Ref
}

// A Setup is all that the annotations' meaning depends on.
type Setup struct {
	Options
	FromFiles, HTTPSOff bool
	Clients             clientaddr.Clients
}

// A pass is what the readers of one compile share.
type pass struct {
	*ir.Model
	Setup
	userFiles map[userSource]*userFile
	snippets  *snippets
	config    config
}

// A reader reads one Ingress's ingress-nginx annotations.
type reader struct {
	*pass
	dialect.Annotations
	ingress *ir.Ingress
	class   string
	hosts   []string
	routes  []*ir.Path
	// forNginx is set if the Ingress was written for ingress-nginx, and so gets its defaults.
	forNginx bool
	// closed, if set, is why its routes answer 503.
	closed     string
	closesHost bool
	// regex says that it makes every path of its hosts a regular expression.
	regex bool
	root  string
	// locals are the variables that snippets set for its routes.
	locals map[string]bool
}

// Apply edits the paths of each Ingress. A canary's become backends of those that they shadow.
// It returns the proxies that the ConfigMap trusts.
func Apply(m *ir.Model, setup Setup) snapshot.Front {
	checkServices(m)
	shared := &pass{Model: m, Setup: setup, userFiles: map[userSource]*userFile{}}
	shared.readConfig()
	var primaries, canaries []*reader
	for _, in := range m.Ingresses { // one without a path can still guard its hosts
		x := &reader{pass: shared, ingress: in, Annotations: in.Annotations, class: objects.ClassOf(in.Ingress), hosts: in.Hosts, routes: in.Paths}
		x.forNginx, x.closed = x.class == className || setup.ConfigMap.Name != "", shared.config.closed
		for key := range x.Values {
			x.forNginx = x.forNginx || strings.HasPrefix(key, Prefix)
		}
		x.checkNames()
		if x.enabled("canary", false) {
			canaries = append(canaries, x)
		} else {
			primaries = append(primaries, x)
		}
	}

	shared.snippets = readSnippets(primaries, canaries)
	secured := securedHosts(slices.Concat(primaries, canaries))
	for _, x := range primaries {
		x.redirectToTLS(secured)
		if x.forNginx {
			x.proxy()
			x.defaultHeaders()
			x.affinity()
			x.redirects()
			x.rewrite()
			x.replacements()
			x.cors()
			x.guard()
			x.limit()
			x.retries()
		}
	}
	shareAffinity(primaries)
	routes := matchPaths(primaries)
	index := newRouteIndex(routes)
	for _, x := range primaries {
		x.locateAuth(index)
	}
	mergeCanaries(routes, canaries)
	for _, x := range primaries {
		x.proxySSL()
	}
	routes = append(routes, slashRedirects(routes, primaries)...)
	roots := appRoots(routes, primaries)
	routes = append(routes, shared.snippets.apply(slices.Concat(routes, roots), primaries)...)
	verifyClients(slices.Concat(routes, roots), primaries)
	closePaths(routes, primaries)
	for _, in := range m.Ingresses {
		in.Paths = nil
	}
	for _, r := range append(routes, roots...) {
		r.Ingress.Paths = append(r.Ingress.Paths, r)
	}
	return shared.config.front
}

func checkServices(m *ir.Model) {
	for _, s := range objects.Service.All(m.Set) {
		for key := range s.Annotations {
			if strings.HasPrefix(key, Prefix) {
				m.Fail(dialect.CodeMisplacedAnnotation, dialect.AnnotationField(objects.Service.RefOf(s), key), "this annotation has no effect on the kind Service", "move it to the Ingress")
			}
		}
	}
}

// closePaths runs last, when every reason is known.
func closePaths(routes []*ir.Path, ingresses []*reader) {
	own, hosts := map[*snapshot.Rule]string{}, map[ir.HostKey]string{}
	for _, x := range ingresses {
		for _, r := range x.routes {
			own[r.Rule] = x.closed
		}
		if x.closesHost {
			for _, host := range x.hosts {
				hosts[ir.KeyOf(x.Object.Namespace, host)] = x.closed
			}
		}
	}
	for _, r := range routes {
		if cause := cmp.Or(own[r.Rule], hosts[r.HostKey()]); cause != "" {
			r.Rule.Status, r.Rule.Cause, r.Guarded = http.StatusServiceUnavailable, cause, true
		}
	}
}

// close makes the routes answer 503 because of an annotation, given by its whole key.
func (x *reader) close(key, cause, fix string) { x.closeFor(key, dialect.Bad(cause, fix)) }

func (x *reader) closeFor(key string, p *dialect.Problem) { x.closeAt(x.Field(key), key, p) }

func (x *reader) closeAt(at dialect.Field, key string, p *dialect.Problem) {
	what := "the Ingress's routes answer 503: "
	if x.closesHost {
		what = "the Ingress's hosts answer 503: "
	} else if x.readsConfig() {
		what, key = "every Ingress answers 503: ", at.Path
	}
	x.FailWith(dialect.CodeGuardClosed, at, &dialect.Problem{Cause: what + p.Cause, Fix: p.Fix, Facts: p.Facts})
	x.closed = cmp.Or(x.closed, fmt.Sprintf("%s has %.320s: %s", x.Object, key, p.Cause))
}

func (x *reader) given(name string) bool { return x.Has(Prefix + name) }

func (x *reader) text(name string) string { return strings.TrimSpace(x.Values[Prefix+name]) }

func (x *reader) at(name string) dialect.Field { return x.Field(Prefix + name) }

// setting parses an annotation. A bad value is reported, and gives the default.
func setting[T any](x *reader, name string, otherwise T, parse func(string) (T, *dialect.Problem)) T {
	if value, ok := dialect.ParseAt(x.Reporter, x.Annotations, Prefix+name, x.Field, parse); ok {
		return value
	}
	return otherwise
}

func (x *reader) enabled(name string, otherwise bool) bool {
	return setting(x, name, otherwise, parseBool)
}

func parseBool(text string) (bool, *dialect.Problem) {
	if on, err := strconv.ParseBool(text); err == nil {
		return on, nil
	}
	return dialect.ParseSwitch(text)
}

// unused reports annotations that do nothing without another.
func (x *reader) unused(without string, names ...string) {
	lacking := Prefix + without
	if x.readsConfig() {
		lacking = x.at(without).Path
	}
	for _, name := range names {
		if x.given(name) {
			x.Warn(dialect.CodeUnusedAnnotation, x.at(name), "this has no effect without "+lacking, "add that, or remove this")
		}
	}
}
