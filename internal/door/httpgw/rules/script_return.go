package rules

import (
	"cmp"
	"encoding/json"
	"html"
	"net/http"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

func (x *Exchange) performReturn(s *snapshot.Statement) Step {
	switch {
	case s.Value == nil && s.Status >= http.StatusBadRequest:
		return x.refuseWith(s.Status, scriptAnswer, nil)
	case s.Value == nil:
		return x.reply(s.Status)
	case snapshot.IsRedirect(s.Status):
		url, ok := x.req.URL(s.Value)
		if !ok {
			return x.refuse(ambiguousPath, nil)
		}
		return x.redirectTo(s.Status, text.Bytes(url))
	}
	x.reply(s.Status)
	if !x.Header.Has("Content-Type") {
		x.addReplyField("Content-Type", cmp.Or(typeByName(x.req.ScriptPath()), x.scriptHeaders().ContentType, "text/html"))
	}
	contentType, _ := x.Header.Get("Content-Type")
	x.Body = text.Bytes(x.req.Escaped(s.Value, escapeFor(text.View(contentType))))
	return Reply
}

// typeByName has those of nginx's types that a body in a snippet may well have.
func typeByName(path string) string {
	switch {
	case strings.HasSuffix(path, ".txt"):
		return "text/plain"
	case strings.HasSuffix(path, ".json"):
		return "application/json"
	}
	return ""
}

func escapeFor(contentType string) func(string) string {
	switch {
	case strings.HasPrefix(contentType, "text/plain"):
		return func(value string) string { return value }
	case strings.Contains(contentType, "json"), strings.Contains(contentType, "javascript"):
		return func(value string) string {
			quoted, _ := json.Marshal(value)
			return strings.ReplaceAll(string(quoted[1:len(quoted)-1]), "'", `\u0027`)
		}
	}
	return html.EscapeString
}
