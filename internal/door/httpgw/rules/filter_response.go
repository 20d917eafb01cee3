package rules

import (
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// replacements change the places that a pod's redirects and cookies name. Limpet's own cookie comes later.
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
		case f.Is("Set-Cookie") && len(s.CookiePath)+len(s.CookieDomain) > 0:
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
	return strings.Join(attributes, ";")
}

// replace applies the first replacement that matches. cut returns what follows From in the value.
func (x *Exchange) replace(list []snapshot.Replacement, value string, cut func(value, from string) (string, bool)) (string, bool) {
	for _, r := range list {
		rest, matches := "", false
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
