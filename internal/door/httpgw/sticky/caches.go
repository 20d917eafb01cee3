package sticky

import (
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/text"
)

// KeepFromSharedCaches stops a cache from giving one session to all its clients.
// The browser's own cache keeps the directives that the pod gave.
func KeepFromSharedCaches(h *message.Header, b *text.Buffer) {
	start := len(b.Buf)
	b.Join("private")
	for _, f := range *h {
		if !f.Is("Cache-Control") {
			continue
		}
		for rest := text.View(f.Value); rest != ""; {
			var directive string
			directive, rest = cutDirective(rest)
			name, _ := text.Cut(directive, '=')
			if name != "" && !strings.EqualFold(name, "public") && !strings.EqualFold(name, "private") && !strings.EqualFold(name, "s-maxage") {
				b.Join(", ", directive)
			}
		}
	}
	// Caches that know these fields let them overrule Cache-Control.
	for _, name := range [...]string{"CDN-Cache-Control", "Cloudflare-CDN-Cache-Control", "Surrogate-Control", "X-Accel-Expires"} {
		h.Del(name)
	}
	h.Set("Cache-Control", b.Since(start))
}

// cutDirective takes the first element off a list, where quotes may hold commas.
func cutDirective(list string) (directive, rest string) {
	quoted := false
	for i := range len(list) {
		if list[i] == '"' {
			quoted = !quoted
		} else if list[i] == ',' && !quoted {
			return text.Trim(list[:i]), list[i+1:]
		}
	}
	return text.Trim(list), ""
}
