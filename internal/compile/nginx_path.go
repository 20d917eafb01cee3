package compile

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/model/snapshot"
)

func (x *nginxIngress) redirects() {
	x.root = nginxValue(x, "app-root", "", checked(checkAppRoot))
	redirect := x.redirect("temporal-redirect", http.StatusFound)
	if permanent := x.redirect("permanent-redirect", http.StatusMovedPermanently); redirect == nil {
		redirect = permanent
	}
	for _, r := range x.routes {
		r.rule.Filters.Redirect = redirect
	}
}

func (x *nginxIngress) redirect(name string, status int64) *snapshot.Redirect {
	to := nginxValue(x, name, nil, func(text string) (snapshot.Template, *problem) { return parseLocation(text, forRewrite) })
	if to == nil {
		x.unused(name, name+"-code")
		return nil
	}
	return &snapshot.Redirect{URL: to, Status: int(nginxValue(x, name+"-code", status, wholeNumber(300, 308)))}
}

func checkAppRoot(text string) *problem {
	if t, p := parseTemplate(text, forURL); p != nil || len(t) > 1 || text[0] != '/' || text == "/" {
		return badValue(fmt.Sprintf("%.80q is not a plain path below the root", text), "write one such as /app")
	}
	return nil
}

func (x *nginxIngress) rewrite() {
	x.regex = x.enabled("use-regex", false)
	text := x.text("rewrite-target")
	redirects := absoluteURL.MatchString(text)
	target := nginxValue(x, "rewrite-target", nil, func(text string) (snapshot.Template, *problem) { return parseTemplate(text, forRewrite) })
	prefix := nginxValue(x, "x-forwarded-prefix", "", checked(checkForwardedPrefix))
	if target == nil && x.given("rewrite-target") { // the pod would get paths that were never meant to be public
		x.close(nginxPrefix+"rewrite-target", "the target is not valid", "correct it")
	}
	for _, r := range x.routes {
		f := &r.rule.Filters
		if prefix != "" {
			f.RequestHeaders.Set = append(f.RequestHeaders.Set, snapshot.HeaderField{Name: "X-Forwarded-Prefix", Value: prefix})
		}
		switch {
		case target == nil || text == r.path || r.fallback:
			continue
		case redirects:
			f.Redirect = &snapshot.Redirect{Status: http.StatusFound, URL: withQuery(target)}
		default:
			f.Rewrite = &snapshot.PathEdit{Target: target}
		}
		x.regex = true
	}
}

// withQuery keeps the request's query, as a rewrite that redirects does.
func withQuery(t snapshot.Template) snapshot.Template {
	if slices.ContainsFunc(t, func(p snapshot.Part) bool { return p.Variable == snapshot.VarURI || strings.Contains(p.Text, "?") }) {
		return t
	}
	return append(slices.Clip(t), snapshot.Part{Variable: snapshot.VarQueryMark}, snapshot.Part{Variable: snapshot.VarQuery})
}

func checkForwardedPrefix(text string) *problem {
	if strings.Contains(text, "$") {
		return badValue(fmt.Sprintf("%.80q has a variable", text), "write a fixed prefix")
	}
	return checkHeaderValue(text)
}

// nginxPaths gives paths the meaning that ingress-nginx does, and returns the routes that stand.
func nginxPaths(ingresses []*nginxIngress) (routes []*route) {
	regexHosts := map[hostKey]bool{}
	for _, x := range ingresses {
		for _, r := range x.routes {
			regexHosts[r.hostKey()] = regexHosts[r.hostKey()] || x.regex
		}
	}
	for _, x := range ingresses {
		for _, r := range x.routes {
			loose := !r.isExact() && r.pathType != networkingv1.PathTypePrefix
			switch {
			case r.fallback, r.isExact() && !x.regex:
			case regexHosts[r.hostKey()]:
				if !x.useRegex(r) {
					continue
				}
			case x.speaks && loose && r.path != "/" && !strings.HasSuffix(r.path, "/*"):
				r.rule.Match = snapshot.Match{PathKind: snapshot.PathStartsWith, Path: r.path}
			}
			routes = append(routes, r)
		}
	}
	return routes
}

// A path that is an expression matches from the start, in any letter case.
const regexStart, regexEnd = "(?i)^(?:", ")"

// useRegex reports false if the route has to go.
func (x *nginxIngress) useRegex(r *route) bool {
	re, p := parseRegex(r.path)
	if p == nil {
		re, p = parseRegex(regexStart + r.path + regexEnd)
	}
	switch {
	case p == nil:
		r.rule.Match = snapshot.Match{PathKind: snapshot.PathRegex, Regex: re}
		return true
	case !x.regex: // its neighbour's annotation must not break it
		return true
	}
	x.badValue(r.at.child(".path"), p)
	if !r.guarded && x.closed == "" {
		return false
	}
	// Its requests must not fall through to a route without the guard.
	start := r.path
	if i := strings.IndexAny(start, `()[]{}*+?|^$\.`); i >= 0 {
		start = start[:i]
	}
	r.rule.Match = snapshot.Match{PathKind: snapshot.PathRegex, Regex: regexp.MustCompile("(?i)^" + regexp.QuoteMeta(strings.ToValidUTF8(start, "")))}
	r.rule.Status, r.rule.Cause = http.StatusServiceUnavailable, x.object.String()+" has a guard on a path that is not a valid regular expression"
	return true
}

// appRoots applies app-root to whole hosts, and returns the routes that it needs
// for those whose rules may not match the root.
func appRoots(routes []*route, ingresses []*nginxIngress) (added []*route) {
	roots, exact := map[hostKey]string{}, map[hostKey]bool{}
	for _, r := range routes {
		exact[r.hostKey()] = exact[r.hostKey()] || r.isExact() && r.path == "/"
	}
	for _, x := range ingresses {
		for _, r := range x.routes {
			key := r.hostKey()
			if x.root == "" || roots[key] != "" || r.fallback || r.passthrough {
				continue
			}
			if roots[key] = x.root; !exact[key] {
				added = append(added, &route{
					ingress: r.ingress, at: x.at("app-root"), host: r.host, path: "/", pathType: networkingv1.PathTypeExact,
					rule: &snapshot.Rule{
						Owner: x.object, Match: snapshot.Match{PathKind: snapshot.PathExact, Path: "/"},
						Filters: snapshot.Filters{AppRoot: x.root, RequireTLS: r.rule.Filters.RequireTLS, PreferTLS: r.rule.Filters.PreferTLS},
					},
				})
			}
		}
	}
	for _, r := range routes {
		r.rule.Filters.AppRoot = roots[r.hostKey()]
	}
	return added
}
