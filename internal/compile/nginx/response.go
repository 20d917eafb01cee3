package nginx

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

var responseSupport = dialect.Table{
	{Names: []string{"proxy-cookie-domain", "proxy-cookie-path"}, Level: dialect.Supported},
	{Names: []string{"proxy-redirect-from", "proxy-redirect-to"}, Level: dialect.Supported},
}

// replacements reads the annotations that the controller writes as the arguments of a directive.
func (x *reader) replacements() {
	var replace *snapshot.Replacements
	read := func(name, directive, before, after string) (snapshot.Replacements, bool) {
		return dialect.Parse(x.Reporter, x.Annotations, Prefix+name, func(text string) (snapshot.Replacements, *dialect.Problem) {
			return parseReplacement(directive, before, text, after)
		})
	}
	for _, name := range []string{"proxy-cookie-path", "proxy-cookie-domain"} {
		if r, ok := read(name, strings.ReplaceAll(name, "-", "_"), "", ""); ok {
			replace = withReplacements(replace, r)
		}
	}
	// Each half is tried with one that fits any, so that a finding names the half at fault.
	from, to := cmp.Or(x.text("proxy-redirect-from"), "off"), cmp.Or(x.text("proxy-redirect-to"), "off")
	_, fromOK := read("proxy-redirect-from", "proxy_redirect", "", "/")
	_, toOK := read("proxy-redirect-to", "proxy_redirect", "~", "")
	switch {
	case from == "off" && to != "off":
		x.unused("proxy-redirect-from", "proxy-redirect-to")
	case from == "off", from == "default":
	case to == "off":
		x.unused("proxy-redirect-to", "proxy-redirect-from")
	case fromOK && toOK:
		if r, ok := read("proxy-redirect-to", "proxy_redirect", from, ""); ok {
			replace = withReplacements(replace, r)
		}
	}
	for _, r := range x.routes {
		r.Rule.Filters.Replace = replace
	}
}

// parseReplacement reads text as the directive's arguments, or as the one that before or after leaves.
func parseReplacement(name, before, text, after string) (snapshot.Replacements, *dialect.Problem) {
	s := &snippet{block: block{context: inRoute}, uses: map[string]bool{}}
	directives, p := parseDirectives(strings.Join([]string{name, before, text, after, ";"}, " "))
	if p != nil || len(directives) != 1 || len(directives[0].args) == 0 || len(directives[0].args) > 2 {
		return s.replace, dialect.Bad(fmt.Sprintf("%.80q does not give %s two words", text, name), "write what the pod sends, and what to put in its place; quote a word that has a space or ;")
	}
	if p = s.readReplacement(&s.block, &directives[0]); p == nil && len(s.uses) > 0 {
		p = dialect.Bad("has a variable that only snippets have", "write its value")
	}
	if p != nil {
		p = &dialect.Problem{Cause: "this " + p.Cause, Fix: p.Fix, Facts: p.Facts}
	}
	return s.replace, p
}

func (s *snippet) readReplacement(b *block, d *directive) *dialect.Problem {
	switch {
	case b.context != inRoute: // each route has its own, and so inherits none
		s.ignore(d, "")
		return nil
	case len(d.args) == 1 && (d.args[0] == "off" || d.args[0] == "default"): // the default is for an address that no pod is told
		return nil
	case len(d.args) == 1:
		return dialect.Bad("has one word", "write what the pod sends, and what to put in its place")
	}
	from, to, list := d.args[0], d.args[1], &b.replace.Redirect
	expression, isRegex := strings.CutPrefix(from, "~")
	expression, anyCase := strings.CutPrefix(expression, "*")
	switch d.name {
	case "proxy_cookie_path":
		list = &b.replace.CookiePath
	case "proxy_cookie_domain":
		if list, anyCase = &b.replace.CookieDomain, true; !isRegex {
			from, to = strings.TrimPrefix(from, "."), strings.TrimPrefix(to, ".")
		}
	}
	var r snapshot.Replacement
	var badFrom, badTo *dialect.Problem
	if r.To, badTo = s.template(to); isRegex {
		r.Pattern, badFrom = s.pattern(expression, anyCase)
	} else {
		r.From, badFrom = s.template(from)
	}
	// A client's text could add attributes to a cookie, or extend a redirect's host.
	if slices.ContainsFunc(r.To, func(part snapshot.Part) bool {
		return !slices.Contains([]snapshot.Variable{snapshot.NoVariable, snapshot.VarScheme, snapshot.VarHost, snapshot.VarServerName, snapshot.VarAuthority, snapshot.VarPort}, part.Variable) &&
			(part.Variable != snapshot.VarGroup || !isRegex)
	}) {
		badTo = dialect.Bad(fmt.Sprintf("%.60q has a variable that any client can choose", to), "use only $scheme, $host, $http_host, $server_port, and the groups of its own expression")
	}
	*list = append(*list, r)
	return about(cmp.Or(badFrom, badTo, dialect.CheckHeaderValue(to)))
}

// cookieFlags are in the order in which nginx appends them.
var cookieFlags = []string{"Secure", "HttpOnly", "SameSite=Strict", "SameSite=Lax", "SameSite=None"}

func (s *snippet) readCookieFlags(b *block, d *directive) *dialect.Problem {
	if len(d.args) == 1 && d.args[0] == "off" {
		b.replace.CookieFlags = []snapshot.CookieFlags{} // not nil, so that it inherits none
		return nil
	}
	expression, isRegex := strings.CutPrefix(d.args[0], "~")
	if !isRegex {
		expression = "^" + regexp.QuoteMeta(expression) + "$"
	}
	pattern, p := s.pattern(expression, true)
	flags, words := snapshot.CookieFlags{Pattern: pattern}, slices.Clone(d.args[1:])
	take := func(word string) bool {
		n := len(words)
		words = slices.DeleteFunc(words, func(w string) bool { return strings.EqualFold(w, word) })
		return len(words) < n
	}
	for _, flag := range cookieFlags {
		if take(flag) {
			flags.Set = append(flags.Set, flag)
		}
		if name, _, _ := strings.Cut(flag, "="); take("no" + name) {
			flags.Remove = append(flags.Remove, name)
		}
	}
	if len(words) > 0 || !isRegex && strings.Contains(d.args[0], "$") {
		return dialect.Bad("has a variable, or a flag that Limpet does not know", "write a cookie's name or ~, and then flags such as secure, nohttponly or samesite=lax")
	}
	b.replace.CookieFlags = append(b.replace.CookieFlags, flags)
	return about(p)
}

// withReplacements returns both lists in one, or nil if they are empty.
func withReplacements(first *snapshot.Replacements, then snapshot.Replacements) *snapshot.Replacements {
	all := dialect.OrZero(first)
	all.Redirect = joined(all.Redirect, then.Redirect)
	all.CookiePath, all.CookieDomain = joined(all.CookiePath, then.CookiePath), joined(all.CookieDomain, then.CookieDomain)
	all.CookieFlags = then.CookieFlags // no annotation has any
	if len(all.Redirect)+len(all.CookiePath)+len(all.CookieDomain)+len(all.CookieFlags) == 0 {
		return nil
	}
	return &all
}

// joined copies nothing for the many routes that have only the second list.
func joined[T any](first, second []T) []T {
	if len(first) == 0 {
		return second
	}
	return slices.Concat(first, second)
}
