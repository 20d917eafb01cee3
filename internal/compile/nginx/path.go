package nginx

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/snapshot"
)

var pathSupport = dialect.Table{
	{Names: []string{"use-regex"}, Level: dialect.Different, Note: "RE2 syntax: no lookaround or backreferences. `Exact` paths of the host's other Ingresses stay exact."},
	{Names: []string{"rewrite-target"}, Level: dialect.Different, Note: "Groups keep the client's percent-escapes."},
	{Names: []string{"x-forwarded-prefix", "app-root"}, Level: dialect.Supported},
	{Names: []string{"permanent-redirect", "permanent-redirect-code", "temporal-redirect", "temporal-redirect-code"}, Level: dialect.Supported},
	{Names: []string{"preserve-trailing-slash", "use-port-in-redirects", "relative-redirects"}, Level: dialect.Unneeded, Note: "Redirects are absolute and keep the path."},
}

func (x *reader) redirects() {
	x.root = setting(x, "app-root", "", dialect.Checked(checkAppRoot))
	redirect := x.redirect("temporal-redirect", http.StatusFound)
	if permanent := x.redirect("permanent-redirect", http.StatusMovedPermanently); redirect == nil {
		redirect = permanent
	}
	for _, r := range x.routes {
		r.Rule.Filters.Redirect = redirect
	}
}

func (x *reader) redirect(name string, status int64) *snapshot.Redirect {
	to := setting(x, name, nil, func(text string) (snapshot.Template, *dialect.Problem) { return parseLocation(text, forRewrite) })
	if to == nil {
		x.unused(name, name+"-code")
		return nil
	}
	return &snapshot.Redirect{URL: to, Status: int(setting(x, name+"-code", status, dialect.WholeNumber(300, 308)))}
}

func checkAppRoot(text string) *dialect.Problem {
	if t, p := parseTemplate(text, forURL); p != nil || len(t) > 1 || text[0] != '/' || text == "/" {
		return dialect.Bad(fmt.Sprintf("%.80q is not a plain path below the root", text), "write one such as /app")
	}
	return nil
}

func (x *reader) rewrite() {
	x.regex = x.enabled("use-regex", false)
	text := x.text("rewrite-target")
	redirects := absoluteURL.MatchString(text)
	target := setting(x, "rewrite-target", nil, func(text string) (snapshot.Template, *dialect.Problem) { return parseTemplate(text, forRewrite) })
	prefix := setting(x, "x-forwarded-prefix", "", dialect.Checked(checkForwardedPrefix))
	if target == nil && x.given("rewrite-target") { // the pod would get paths that were never meant to be public
		x.close(Prefix+"rewrite-target", "the target is not valid", "correct it")
	}
	for _, r := range x.routes {
		f := &r.Rule.Filters
		if prefix != "" {
			f.RequestHeaders.Set = append(f.RequestHeaders.Set, snapshot.HeaderField{Name: "X-Forwarded-Prefix", Value: prefix})
		}
		switch {
		case target == nil || text == r.Path || r.Fallback:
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

func checkForwardedPrefix(text string) *dialect.Problem {
	if strings.Contains(text, "$") {
		return dialect.Bad(fmt.Sprintf("%.80q has a variable", text), "write a fixed prefix")
	}
	return dialect.CheckHeaderValue(text)
}

// matchPaths gives paths the meaning that ingress-nginx does, and returns the routes that stand.
func matchPaths(ingresses []*reader) (routes []*ir.Path) {
	regexHosts := map[ir.HostKey]bool{}
	for _, x := range ingresses {
		for _, r := range x.routes {
			regexHosts[r.HostKey()] = regexHosts[r.HostKey()] || x.regex
		}
	}
	for _, x := range ingresses {
		for _, r := range x.routes {
			loose := !r.IsExact() && r.PathType != networkingv1.PathTypePrefix
			switch {
			case r.Fallback, r.IsExact() && !x.regex:
			case regexHosts[r.HostKey()]:
				if !x.useRegex(r) {
					continue
				}
			case x.forNginx && loose && r.Path != "/" && !strings.HasSuffix(r.Path, "/*"):
				r.Rule.Match = snapshot.Match{PathKind: snapshot.PathStartsWith, Path: r.Path}
			}
			routes = append(routes, r)
		}
	}
	return routes
}

// useRegex reports false if the route has to go.
func (x *reader) useRegex(r *ir.Path) bool {
	re, p := dialect.ParseRegex(r.Path)
	if p == nil {
		re, p = dialect.ParseRegex("(?i)^(?:" + r.Path + ")") // from the start, in any letter case
	}
	switch {
	case p == nil:
		r.Rule.Match = snapshot.Match{PathKind: snapshot.PathRegex, Regex: re}
		return true
	case !x.regex: // its neighbour's annotation must not break it
		return true
	}
	x.BadValue(r.At.Child(".path"), p)
	if !r.Guarded && x.closed == "" {
		return false
	}
	// Its requests must not fall through to a route without the guard.
	r.Rule.Match = snapshot.Match{PathKind: snapshot.PathRegex, Regex: regexp.MustCompile("(?i)^" + regexp.QuoteMeta(strings.ToValidUTF8(fixedStart(r.Path), "")))}
	r.Rule.Status, r.Rule.Cause = http.StatusServiceUnavailable, x.Object.String()+" has a guard on a path that is not a valid regular expression"
	return true
}

// fixedStart returns the text that starts every path which an expression may be meant to match.
func fixedStart(pattern string) string {
	depth := 0
	for _, c := range pattern {
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == '|' && depth <= 0:
			return ""
		}
	}
	end := strings.IndexAny(pattern+"$", `()[]{}*+?|^$\.`)
	if end > 0 && end < len(pattern) && strings.Contains("?*{", pattern[end:end+1]) { // the last character is optional
		end--
	}
	return pattern[:end]
}

// appRoots applies app-root to whole hosts, and returns the routes that it needs
// for those whose rules may not match the root.
func appRoots(routes []*ir.Path, ingresses []*reader) (added []*ir.Path) {
	roots, exact := map[ir.HostKey]string{}, map[ir.HostKey]bool{}
	for _, r := range routes {
		exact[r.HostKey()] = exact[r.HostKey()] || r.IsExact() && r.Path == "/"
	}
	for _, x := range ingresses {
		for _, r := range x.routes {
			key := r.HostKey()
			if x.root == "" || roots[key] != "" || r.Fallback || r.Passthrough {
				continue
			}
			if roots[key] = x.root; !exact[key] {
				added = append(added, &ir.Path{
					Ingress: r.Ingress, At: x.at("app-root"), Path: "/", PathType: networkingv1.PathTypeExact,
					Route: ir.Route{Host: r.Host, Rule: &snapshot.Rule{
						Owner: x.Object, Match: snapshot.Match{PathKind: snapshot.PathExact, Path: "/"},
						Filters: snapshot.Filters{AppRoot: x.root, RequireTLS: r.Rule.Filters.RequireTLS, PreferTLS: r.Rule.Filters.PreferTLS, HSTS: r.Rule.Filters.HSTS},
					}},
				})
			}
		}
	}
	for _, r := range routes {
		r.Rule.Filters.AppRoot = roots[r.HostKey()]
	}
	return added
}

// slashRedirects returns the routes that send /a to /a/ where only that is a path, as nginx does.
// A Prefix path needs none, since it serves both.
func slashRedirects(routes []*ir.Path, ingresses []*reader) (added []*ir.Path) {
	forNginx := map[*ir.Ingress]bool{}
	for _, x := range ingresses {
		forNginx[x.ingress] = x.forNginx
	}
	taken := map[[2]string]bool{} // by host and path
	for _, r := range routes {
		taken[[2]string{r.Host, r.Rule.Match.Path}] = true
	}
	for _, r := range routes {
		m, f := r.Rule.Match, &r.Rule.Filters
		bare, hasSlash := strings.CutSuffix(m.Path, "/")
		if !forNginx[r.Ingress] || !hasSlash || bare == "" || r.Passthrough || taken[[2]string{r.Host, bare}] {
			continue
		}
		taken[[2]string{r.Host, bare}] = true
		target := snapshot.Template{
			{Variable: snapshot.VarScheme}, {Text: "://"}, {Variable: snapshot.VarAuthority}, {Variable: snapshot.VarPath}, {Text: "/"},
			{Variable: snapshot.VarQueryMark}, {Variable: snapshot.VarQuery},
		}
		added = append(added, &ir.Path{
			Ingress: r.Ingress, At: r.At, Path: bare, PathType: networkingv1.PathTypeExact,
			Route: ir.Route{Host: r.Host, Rule: &snapshot.Rule{
				Owner: r.Rule.Owner, Match: snapshot.Match{PathKind: snapshot.PathExact, Path: bare},
				Filters: snapshot.Filters{Redirect: &snapshot.Redirect{Status: http.StatusMovedPermanently, URL: target}, HSTS: f.HSTS},
			}},
		})
	}
	return added
}
