package rules

import (
	"slices"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// replacements change a pod's redirects and cookies. Limpet's own cookie comes later.
type replacements struct{ *snapshot.Replacements }

func newReplacements(b *backend) responseStage {
	return whenResponding(b.rule.Filters.Replace != nil, replacements{b.rule.Filters.Replace})
}

func (s replacements) respond(x *Exchange, _ int, h *message.Header) {
	for i := range *h {
		f := &(*h)[i]
		switch value := text.View(f.Value); {
		case f.Is("Location"):
			url, replaced := x.replace(s.Redirect, value, strings.CutPrefix)
			if f.Value = text.Bytes(url); replaced && strings.HasPrefix(url, "/") {
				f.Value = x.req.Join(x.req.Scheme(), "://", x.req.Authority, url)
			}
		case f.Is("Refresh"):
			if at := strings.IndexByte(value, '=') + 1; at >= len("url=") && strings.EqualFold(value[at-len("url="):at], "url=") {
				url, _ := x.replace(s.Redirect, value[at:], strings.CutPrefix)
				f.Value = x.req.Join(value[:at], url)
			}
		case f.Is("Set-Cookie") && len(s.CookiePath)+len(s.CookieDomain)+len(s.CookieFlags) > 0:
			f.Value = text.Bytes(s.inCookie(x, value))
		}
	}
}

func (s replacements) inCookie(x *Exchange, line string) string {
	attributes := strings.Split(line, ";")
	for i := 1; i < len(attributes); i++ {
		name, value := text.Cut(attributes[i], '=')
		value, replaced := text.Trim(value), false
		switch {
		case strings.EqualFold(text.Trim(name), "Path"):
			value, replaced = x.replace(s.CookiePath, value, strings.CutPrefix)
		case strings.EqualFold(text.Trim(name), "Domain"):
			dot := ""
			value, replaced = x.replace(s.CookieDomain, value, func(domain, from string) (string, bool) {
				bare := strings.TrimPrefix(domain, ".")
				if !strings.EqualFold(bare, from) {
					return "", false
				}
				dot = domain[:len(domain)-len(bare)]
				return "", true
			})
			value = dot + value
		}
		if replaced {
			attributes[i] = name + "=" + value
		}
	}
	name, _ := text.Cut(attributes[0], '=')
	for i := range s.CookieFlags {
		if flags := &s.CookieFlags[i]; x.req.MatchesURL(*flags.Pattern, text.Trim(name)) {
			attributes = append(attributes[:1], withFlags(attributes[1:], flags)...)
			break
		}
	}
	return strings.Join(attributes, ";")
}

func withFlags(attributes []string, flags *snapshot.CookieFlags) []string {
	named := func(flag string) func(string) bool {
		wanted, _ := text.Cut(flag, '=')
		return func(attribute string) bool {
			name, _ := text.Cut(attribute, '=')
			return strings.EqualFold(text.Trim(name), wanted)
		}
	}
	for _, name := range flags.Remove {
		attributes = slices.DeleteFunc(attributes, named(name))
	}
	for _, flag := range flags.Set {
		at := slices.IndexFunc(attributes, named(flag))
		if attributes = slices.DeleteFunc(attributes, named(flag)); at < 0 {
			at = len(attributes)
		}
		attributes = slices.Insert(attributes, at, " "+flag)
	}
	return attributes
}

// replace applies the first replacement that matches. cut returns what follows From in the value.
func (x *Exchange) replace(list []snapshot.Replacement, value string, cut func(value, from string) (string, bool)) (string, bool) {
	for _, r := range list {
		var rest string
		var matches bool
		if r.Pattern != nil {
			matches = x.req.MatchesURL(*r.Pattern, value)
		} else {
			rest, matches = cut(value, x.req.FieldValue(r.From))
		}
		if !matches {
			continue
		}
		if to := x.req.FieldValue(r.To); !x.req.Overspent() {
			return text.View(x.req.Join(to, rest)), true
		}
	}
	return value, false
}
