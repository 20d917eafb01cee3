package nginx

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/upstream/connect"
)

var authSupport = dialect.Table{
	{Names: []string{"auth-url"}, Level: dialect.Different, Note: "Never reaches link-local addresses nor, in a cluster, loopback. Services are reached at their pods. The certificate is [verified](pod-tls.md#auth-services)."},
	{Names: []string{"auth-method", "auth-signin", "auth-signin-redirect-param", "auth-response-headers", "auth-request-redirect", "auth-always-set-cookie"}, Level: dialect.Supported},
	{Names: []string{"enable-global-auth"}, Level: dialect.Different, Note: "`true` answers 503 without `--nginx-configmap`."},
	{Names: []string{"auth-cache-key", "auth-cache-duration"}, Level: dialect.Unneeded, Note: "Each request is checked."},
	{Names: []string{"auth-keepalive", "auth-keepalive-requests", "auth-keepalive-share-vars", "auth-keepalive-timeout"}, Level: dialect.Unneeded, Note: "Connections to the auth service are always kept alive."},
}

var (
	authURLForm = regexp.MustCompile(`^(https?|\$scheme)://(\$host|\$http_host|\$best_http_host|[^/?#$@]+)([/?].*|\$request_uri)?$`)
	// serviceName is a Service's name alone, or one of its names that only a cluster has.
	serviceName = regexp.MustCompile(`^([a-z0-9-]+)(?:\.([a-z0-9-]+)\.svc(?:\.cluster\.local)?)?\.?$`)
)

func (x *reader) externalAuth() *snapshot.ExternalAuth {
	if !x.given("auth-url") {
		x.unused("auth-url", "auth-method", "auth-signin", "auth-signin-redirect-param", "auth-response-headers", "auth-request-redirect", "auth-always-set-cookie")
		return nil
	}
	auth := guardValue(x, "auth-url", nil, x.parseAuthURL)
	if auth == nil {
		return nil
	}
	auth.Method = guardValue(x, "auth-method", http.MethodGet, dialect.OneOf(map[string]string{
		"GET": "GET", "HEAD": "HEAD", "POST": "POST", "PUT": "PUT", "PATCH": "PATCH", "DELETE": "DELETE", "OPTIONS": "OPTIONS",
	}))
	// Left out, these would reach the pod as the client wrote them.
	auth.Headers = guardValue(x, "auth-response-headers", nil, parseAuthHeaders)
	auth.SignIn = setting(x, "auth-signin", nil, x.parseSignIn)
	auth.Return = setting(x, "auth-request-redirect", snapshot.Template{{Variable: snapshot.VarURI}},
		func(text string) (snapshot.Template, *dialect.Problem) { return parseTemplate(text, forURL) })
	auth.AlwaysSetCookie = x.enabled("auth-always-set-cookie", false)
	return auth
}

// verifiedFor returns the TLS settings for a URL's host, which may have a port.
func verifiedFor(host string) *snapshot.ClientTLS {
	name := strings.TrimSuffix((&url.URL{Host: host}).Hostname(), ".")
	return snapshot.NewClientTLS(snapshot.TLSSettings{Verify: true, ServerName: name, Names: []string{name}})
}

func parseAuthHeaders(text string) ([]string, *dialect.Problem) {
	var names []string
	for _, name := range dialect.SplitList(text) {
		if p := dialect.CheckEditableHeader(name); p != nil {
			return nil, p
		}
		if name = http.CanonicalHeaderKey(name); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// parseSignIn adds the way back, unless the URL has it.
func (x *reader) parseSignIn(text string) (snapshot.Template, *dialect.Problem) {
	param := setting(x, "auth-signin-redirect-param", "rd", func(name string) (string, *dialect.Problem) {
		return url.QueryEscape(name), dialect.CheckHeaderName(name)
	})
	const back = "=$scheme://$http_host$escaped_request_uri"
	switch _, query, hasQuery := strings.Cut(text, "?"); {
	case !hasQuery:
		text += "?" + param + back
	case !strings.Contains("&"+query, "&"+param+"="):
		text += "&" + param + back
	}
	return parseLocation(text, forURL)
}

func (x *reader) parseAuthURL(text string) (*snapshot.ExternalAuth, *dialect.Problem) {
	bad := dialect.Bad(fmt.Sprintf("%.80q is not an http or https URL whose host is a name, an address or $host", text),
		"write one such as http://auth.NAMESPACE.svc.cluster.local/verify")
	m := authURLForm.FindStringSubmatch(text)
	if m == nil {
		return nil, bad
	}
	if !strings.HasPrefix(m[3], "/") && m[3] != "$request_uri" {
		m[3] = "/" + m[3]
	}
	target, p := parseTemplate(m[3], forURL)
	auth := &snapshot.ExternalAuth{Target: target, Loopback: x.FromFiles}
	useTLS := m[1] != "http"
	if m[2][0] != '$' {
		auth.Host = strings.ToLower(m[2])
	}
	if useTLS {
		auth.TLS = verifiedFor(auth.Host)
	}
	if p != nil || auth.Host == "" {
		return auth, p
	}
	u, err := url.Parse("//" + m[2])
	if err != nil || u.Hostname() == "" || strings.Contains(m[2], "%") {
		return nil, bad
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[bool]string{false: "80", true: "443"}[useTLS]), 10, 16)
	if err != nil || port == 0 {
		return nil, bad
	}
	host := strings.ToLower(u.Hostname())
	addr, err := netip.ParseAddr(host)
	switch {
	case err == nil && connect.Forbidden(addr):
		return nil, dialect.Bad(host+" is a link-local, metadata, multicast or unspecified address, which Limpet never dials", "name the auth service's Service")
	case (addr.IsLoopback() || strings.TrimSuffix(host, ".") == "localhost") && !auth.Loopback:
		return nil, dialect.Bad(host+" is Limpet's own pod", "name the auth service's Service")
	}
	auth.Rule = x.authService(host, int32(port), auth.TLS)
	return auth, nil
}

// authService returns a rule to the pods of the Service that a host names, or nil.
func (x *reader) authService(host string, port int32, tls *snapshot.ClientTLS) *snapshot.Rule {
	m := serviceName.FindStringSubmatch(host)
	if m == nil {
		return nil
	}
	namespace := cmp.Or(m[2], x.Object.Namespace)
	x.Link(x.Object, objects.Service.Ref(namespace, m[1]))
	s := x.Services.Get(namespace, m[1])
	if s == nil || s.ExternalName != "" {
		return nil
	}
	backend := ir.ClosedBackend("the auth service has no such port")
	if target, failed := x.Services.Target(s, ir.PortRef{Number: port}, affinity.TCP, false, x.at("auth-url")); failed == nil {
		backend = snapshot.Backend{Target: target, Weight: 1}
	}
	if tls != nil {
		backend.Protocol, backend.TLS = snapshot.HTTP1TLS, tls
	}
	return &snapshot.Rule{Owner: x.Object, Backends: []snapshot.Backend{backend}}
}

// locateAuth handles auth URLs on a route's own host, as oauth2-proxy's are. If
// another route of that host serves the URL, the subrequest goes straight to it.
// A host that the client chose is never dialled.
func (x *reader) locateAuth(index routeIndex) {
	for _, r := range x.routes {
		g := r.Rule.Filters.Guard
		if g == nil || g.External == nil || g.External.Rule != nil || g.External.Host != "" && g.External.Host != r.Host {
			continue
		}
		auth := *g.External
		g.External = &auth
		path, _, _ := strings.Cut(auth.Target[0].Text, "?")
		switch best := index.serving(r.HostKey(), path); {
		case best != nil && !x.snippets.decide(best): // a subrequest to its pods would skip its snippets
			auth.Rule = best.Rule
		case r.Host != "" && r.Host[0] != '*':
			if auth.Host = r.Host; auth.TLS != nil {
				auth.TLS = verifiedFor(r.Host)
			}
		case !r.Fallback || len(x.routes) == 1:
			x.close(Prefix+"auth-url", "the client would choose which host is asked", "name the auth service's Service, or add a path for the URL to this host")
		default:
			r.Rule.Status, r.Rule.Cause = http.StatusServiceUnavailable, "the client would choose the auth service's host"
		}
	}
}

// A routeIndex searches a host's routes once for a path, however many of them ask.
type routeIndex struct {
	byHost map[ir.HostKey][]*ir.Path
	found  map[hostPath]*ir.Path
}

type hostPath struct {
	key  ir.HostKey
	path string
}

func newRouteIndex(routes []*ir.Path) routeIndex {
	index := routeIndex{map[ir.HostKey][]*ir.Path{}, map[hostPath]*ir.Path{}}
	for _, r := range routes {
		index.byHost[r.HostKey()] = append(index.byHost[r.HostKey()], r)
	}
	return index
}

// serving returns the host's longest route that serves the path, or nil.
func (index routeIndex) serving(host ir.HostKey, path string) *ir.Path {
	best, known := index.found[hostPath{host, path}]
	if known {
		return best
	}
	for _, r := range index.byHost[host] {
		// A route for everything would answer 200 to anything.
		if serves(r, path) && !serves(r, "/") && (best == nil || len(r.Path) > len(best.Path)) {
			best = r
		}
	}
	index.found[hostPath{host, path}] = best
	return best
}

func serves(r *ir.Path, path string) bool {
	switch m := &r.Rule.Match; m.PathKind {
	case snapshot.PathExact:
		return path == m.Path
	case snapshot.PathStartsWith:
		return strings.HasPrefix(path, m.Path)
	case snapshot.PathRegex:
		return m.Regex.MatchString(path)
	default:
		return m.Path == "/" || strings.HasPrefix(path+"/", m.Path+"/")
	}
}
