package compile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
)

const nginxCookie = "INGRESSCOOKIE"

func (x *nginxIngress) affinity() {
	hashBy := nginxValue(x, "upstream-hash-by", nil, parseHashBy)
	if nginxValue(x, "affinity", false, oneOf(map[string]bool{"cookie": true})) {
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
		policy := &r.rule.Backends[0].Policy
		policy.Sources, policy.Template = []snapshot.Source{hashSource(hashBy)}, hashBy
	}
}

func (x *nginxIngress) cookieAffinity() {
	cookie := snapshot.Cookie{
		Name:                nginxValue(x, "session-cookie-name", nginxCookie, checked(checkCookieName)),
		Path:                nginxValue(x, "session-cookie-path", "", checked(checkCookiePath)),
		Domain:              nginxValue(x, "session-cookie-domain", "", checked(checkCookieDomain)),
		SameSite:            nginxValue(x, "session-cookie-samesite", "", parseSameSite),
		MaxAge:              nginxValue(x, "session-cookie-max-age", 0, parseCookieSeconds),
		Expires:             nginxValue(x, "session-cookie-expires", 0, parseCookieSeconds),
		Secure:              x.enabled("session-cookie-secure", false),
		ConditionalSameSite: x.enabled("session-cookie-conditional-samesite-none", false),
		SecureOnTLS:         true,
		HTTPOnly:            true,
	}
	persistent := nginxValue(x, "affinity-mode", false, oneOf(map[string]bool{"balanced": false, "persistent": true}))
	keep := !x.enabled("session-cookie-change-on-failure", false) && !x.has(AnnotationOnFailure)
	for _, r := range x.routes {
		policy := &r.rule.Backends[0].Policy
		policy.Sources, policy.Cookie = []snapshot.Source{{Kind: snapshot.IssuedCookie}}, cookie
		policy.Cookie.Path = cmp.Or(cookie.Path, cookiePath(r.path))
		policy.KeepWhileReady = keep && r.service != nil && !r.service.notes().has(AnnotationOnFailure)
		if persistent && x.opts.Nginx.AdoptCookies {
			policy.Cookie.Adopt = &snapshot.NginxCookie{Name: cookie.Name, Upstreams: upstreamNames(r)}
		}
	}
}

// parseCookieSeconds stops where browsers do, since ten years is a common value.
func parseCookieSeconds(text string) (time.Duration, *problem) {
	seconds, p := wholeNumber(1, 1<<53)(text)
	return time.Duration(min(seconds, int64(maxCookieAge/time.Second))) * time.Second, p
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
	if checkCookiePath(path) != nil {
		return "/"
	}
	return path
}

// upstreamNames are what ingress-nginx may have called a route's backend.
func upstreamNames(r *route) (names []string) {
	if r.servicePort == nil {
		return nil
	}
	for _, port := range []string{strconv.Itoa(int(r.servicePort.Port)), r.servicePort.Name} {
		if port != "" {
			names = append(names, r.service.Namespace+"-"+r.service.Name+"-"+port)
		}
	}
	return names
}

func parseHashBy(text string) (snapshot.Template, *problem) {
	t, p := parseTemplate(text, forKey)
	if p == nil && !slices.ContainsFunc(t, func(part snapshot.Part) bool { return part.Variable != snapshot.NoVariable }) {
		p = badValue(fmt.Sprintf("%.60q has no variable", text), "write one such as $remote_addr, $http_x_user, $cookie_sid or $arg_room")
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
