package rules

import (
	"cmp"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A rewrite changes the path towards the pod.
type rewrite struct{ *snapshot.PathEdit }

func newRewrite(b *backend) stage {
	return when(b.rule.Filters.Rewrite != nil, afterScript{rewrite{b.rule.Filters.Rewrite}})
}

func (e rewrite) run(x *Exchange) Step {
	switch {
	case x.podPath != "": // a per-pod route has cut its prefix
		return next
	case e.Target == nil:
		x.podPath = editPath(x, e.PathEdit)
	default:
		x.podPath, x.req.Head.Query = retarget(x, e.Target, x.req.Expand(e.Target, x.rule.Match.Regex))
	}
	if route.HasDots(&x.req.Buffer, x.podPath) { // by which a client could climb out of the new prefix
		return x.refuse(ambiguousPath, nil)
	}
	return next
}

// urlBytes may stand in a path or query as they are.
var urlBytes = text.NewSet(text.Alphanumerics + "-._~!$&'()*+,;=:@/%")

// retarget returns the path and query that a template has given.
func retarget(x *Exchange, t snapshot.Template, target string) (path string, query []byte) {
	if !strings.HasPrefix(target, "/") {
		target = text.View(x.req.Join("/", target))
	}
	return splitTarget(x, t, target)
}

// splitTarget puts the request's query after the target's own.
func splitTarget(x *Exchange, t snapshot.Template, target string) (path string, query []byte) {
	path, own := text.Cut(target, '?')
	switch old := strings.TrimPrefix(text.View(x.req.Head.Query), "?"); {
	case len(path) == len(target):
		return path, x.req.Head.Query
	case t.EndsWith("?") || old == "":
		if own = strings.TrimSuffix(own, "?"); own == "" {
			return path, nil
		}
		return path, x.req.Join("?", own)
	default:
		return path, x.req.Join("?", own, "&", old)
	}
}

func editPath(x *Exchange, e *snapshot.PathEdit) string {
	with, rest := e.With, ""
	if e.PrefixOnly {
		with, rest = strings.TrimSuffix(with, "/"), x.req.Raw[x.req.RawOffset(len(strings.TrimSuffix(x.rule.match.Decoded, "/"))):]
	}
	start := len(x.req.Buf)
	if !strings.HasPrefix(cmp.Or(with, rest), "/") {
		x.req.Buf = append(x.req.Buf, '/')
	}
	x.req.Buf = append(text.AppendEscaped(x.req.Buf, with, urlBytes), rest...)
	return text.View(x.req.Since(start))
}
