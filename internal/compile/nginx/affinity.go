package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/snapshot"
)

var affinitySupport = dialect.Table{
	{Names: []string{"affinity"}, Level: dialect.Supported, Affinity: true, Note: "`cookie`. It outranks `upstream-hash-by`."},
	{Names: []string{"affinity-mode"}, Level: dialect.Different, Affinity: true, Note: "Sessions stay on their pod in both modes. `persistent` cookies can be adopted."},
	{Names: []string{"affinity-canary-behavior"}, Level: dialect.Supported, Affinity: true, Note: "With `legacy`, the canary rules outrank the cookie."},
	{Names: []string{"session-cookie-name"}, Level: dialect.Different, Affinity: true, Note: "Where two Services would share a name on one host and path, the second gets a suffix."},
	{Names: []string{"session-cookie-path"}, Level: dialect.Supported, Affinity: true, Note: "For a regular expression, the default is the fixed start of the path."},
	{Names: []string{"session-cookie-domain", "session-cookie-secure", "session-cookie-samesite", "session-cookie-conditional-samesite-none"}, Level: dialect.Supported, Affinity: true},
	{Names: []string{"session-cookie-max-age", "session-cookie-expires"}, Level: dialect.Different, Affinity: true, Note: "Slides while the session is in use."},
	{Names: []string{"session-cookie-change-on-failure"}, Level: dialect.Supported, Affinity: true},
	{Names: []string{"upstream-hash-by"}, Level: dialect.Different, Affinity: true, Note: "Keys are pinned, so a scale-up moves none. A request without its key is balanced."},
	{Names: []string{"load-balance"}, Level: dialect.Unneeded, Note: "Requests without a session take the pods in turn."},
	{Names: []string{"upstream-hash-by-subset", "upstream-hash-by-subset-size"}, Level: dialect.Different, Affinity: true, Note: "A key is spread over up to that many pods, at most 100, and keeps them in a scale-up."},
}

const (
	defaultCookie = "INGRESSCOOKIE"
	// maxSubset bounds the pins of one key.
	maxSubset = 100
)

func (x *reader) affinity() {
	hashBy := setting(x, "upstream-hash-by", nil, x.parseHashBy)
	subset := int(setting(x, "upstream-hash-by-subset-size", 3, dialect.WholeNumber(1, maxSubset)))
	if !x.enabled("upstream-hash-by-subset", false) || x.Has(native.AnnotationAffinity) {
		subset = 0
	}
	if setting(x, "affinity", false, dialect.OneOf(map[string]bool{"cookie": true})) {
		x.cookieAffinity()
		return
	}
	x.unused("affinity", "affinity-mode", "session-cookie-name", "session-cookie-path", "session-cookie-domain",
		"session-cookie-secure", "session-cookie-samesite", "session-cookie-conditional-samesite-none",
		"session-cookie-max-age", "session-cookie-expires", "session-cookie-change-on-failure")
	if hashBy == nil {
		return
	}
	for _, r := range x.routes {
		policy := &r.Rule.Backends[0].Policy
		policy.Sources, policy.Template = []snapshot.Source{hashSource(hashBy)}, hashBy
		policy.Subset = subset
	}
}

func (x *reader) cookieAffinity() {
	cookie := snapshot.Cookie{
		Name:                setting(x, "session-cookie-name", defaultCookie, dialect.Checked(dialect.CheckCookieName)),
		Path:                setting(x, "session-cookie-path", "", dialect.Checked(dialect.CheckCookiePath)),
		Domain:              setting(x, "session-cookie-domain", "", dialect.Checked(dialect.CheckCookieDomain)),
		SameSite:            setting(x, "session-cookie-samesite", "", dialect.ParseSameSite),
		MaxAge:              setting(x, "session-cookie-max-age", 0, parseCookieSeconds),
		Expires:             setting(x, "session-cookie-expires", 0, parseCookieSeconds),
		Secure:              x.enabled("session-cookie-secure", false),
		ConditionalSameSite: x.enabled("session-cookie-conditional-samesite-none", false),
		SecureOnTLS:         true,
		HTTPOnly:            true,
	}
	persistent := setting(x, "affinity-mode", false, dialect.OneOf(map[string]bool{"balanced": false, "persistent": true}))
	keep := !x.enabled("session-cookie-change-on-failure", false) && !x.Has(native.AnnotationOnFailure)
	for _, r := range x.routes {
		policy := &r.Rule.Backends[0].Policy
		policy.Sources, policy.Cookie = []snapshot.Source{{Kind: snapshot.IssuedCookie}}, cookie
		policy.Cookie.Path = cmp.Or(cookie.Path, cookiePath(r.Path))
		policy.KeepWhileReady = keep && r.Service != nil && !r.Service.Has(native.AnnotationOnFailure)
		if persistent && x.AdoptCookies {
			policy.Cookie.Adopt = &snapshot.NginxCookie{Name: cookie.Name, Upstreams: upstreamNames(r)}
		}
	}
}

// parseCookieSeconds stops where browsers do, since ten years is a common value.
func parseCookieSeconds(text string) (time.Duration, *dialect.Problem) {
	seconds, p := dialect.WholeNumber(1, 1<<53)(text)
	return time.Duration(min(seconds, int64(dialect.MaxCookieAge/time.Second))) * time.Second, p
}

// cookiePath is the Ingress's path or, of a regular expression, the whole
// segments that every match starts with.
func cookiePath(path string) string {
	if i := strings.IndexAny(path, `()[]{}*+?|^$\`); i >= 0 {
		if !strings.HasPrefix(path[i:], "(/|$)") && !strings.HasPrefix(path[i:], "($|/)") {
			i = max(strings.LastIndexByte(path[:i], '/'), 0)
		}
		path = path[:i]
	}
	if dialect.CheckCookiePath(path) != nil {
		return "/"
	}
	return path
}

// upstreamNames are what ingress-nginx may have called a route's backend.
func upstreamNames(r *ir.Path) (names []string) {
	if r.ServicePort == nil {
		return nil
	}
	for _, port := range []string{strconv.Itoa(int(r.ServicePort.Port)), r.ServicePort.Name} {
		if port != "" {
			names = append(names, r.Service.Namespace+"-"+r.Service.Name+"-"+port)
		}
	}
	return names
}

func (x *reader) parseHashBy(text string) (snapshot.Template, *dialect.Problem) {
	t, p := x.parseKey(text)
	if p == nil && !slices.ContainsFunc(t, func(part snapshot.Part) bool { return part.Variable != snapshot.NoVariable }) {
		p = dialect.Bad(fmt.Sprintf("%.60q has no variable", text), "write one such as $remote_addr, $http_x_user, $cookie_sid or $arg_room")
	}
	return t, p
}

// hashSource gives a lone variable the source that Limpet's own annotation has
// for it, so that a key finds one pod by either.
func hashSource(t snapshot.Template) snapshot.Source {
	kind, plain := map[snapshot.Variable]snapshot.SourceKind{
		snapshot.VarClient: snapshot.ClientIP, snapshot.VarHeader: snapshot.Header,
		snapshot.VarCookie: snapshot.AppCookie, snapshot.VarParameter: snapshot.Query,
	}[t[0].Variable]
	if !plain || len(t) > 1 {
		return snapshot.Source{Kind: snapshot.Composed}
	}
	return snapshot.Source{Kind: kind, Name: t[0].Text}
}
