package observe

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
)

// An Entry is what a line of the access log says besides what its request does.
type Entry struct {
	Status      int
	Pool, Error string
	Choice      affinity.Choice
	Key         affinity.Key
	// KeyPaths are the patterns whose {key} stays out of the log.
	KeyPaths []string
}

// AppendHead appends what is known once there is a status, and returns where it starts.
// It leaves the query out, and keys in the path give way to their digests: both
// are often secrets.
func (e *Entry) AppendHead(r *request.Request) int {
	b, path := &r.Buffer, redactedPath(r, e.KeyPaths)
	agent, _ := r.Head.Header.Get("User-Agent")
	id, _ := r.Head.Header.Get("X-Request-ID")
	start := len(r.Buf)
	r.Buf = r.Start.UTC().AppendFormat(append(r.Buf, `{"time":"`...), "2006-01-02T15:04:05.000Z")
	r.Join(`","client":"`, text.View(r.ClientText()), `"`)
	appendText(b, "method", text.View(r.Head.Method))
	appendText(b, "scheme", r.Scheme())
	appendText(b, "host", r.Host)
	appendText(b, "path", path)
	appendText(b, "proto", r.Head.Proto)
	appendNumber(b, "status", int64(e.Status))
	appendText(b, "route", r.Route)
	appendText(b, "pool", e.Pool)
	if m := e.Choice.Member; m != nil {
		appendText(b, "pod", m.Name())
		appendText(b, "reason", string(e.Choice.Reason))
	}
	if key := e.Key; key != (affinity.Key{}) {
		r.Buf = append(hex.AppendEncode(append(r.Buf, `,"key":"`...), key[:]), '"')
	}
	appendText(b, "error", e.Error)
	appendText(b, "request_id", text.View(id))
	appendText(b, "user_agent", text.View(agent))
	return start
}

// AppendTail ends the line that b ends with.
func AppendTail(b *text.Buffer, detail string, took time.Duration, received, sent int64) {
	appendText(b, "detail", detail)
	b.Buf = strconv.AppendFloat(append(b.Buf, `,"seconds":`...), took.Seconds(), 'f', 6, 64)
	appendNumber(b, "received", received)
	appendNumber(b, "sent", sent)
	b.Join("}\n")
}

func redactedPath(r *request.Request, keyPaths []string) string {
	if len(keyPaths) == 0 {
		return r.Raw
	}
	type secret struct {
		start, end int
		key        affinity.Key
	}
	secrets := make([]secret, 0, 4)
	for _, pattern := range keyPaths {
		if start, end := r.PathKey(pattern); end > start {
			secrets = append(secrets, secret{start, end, affinity.ValueKey(text.Bytes(r.Decode(r.Raw[start:end], text.Everything)))})
		}
	}
	slices.SortFunc(secrets, func(a, b secret) int { return a.start - b.start })
	start, done := len(r.Buf), 0
	for _, s := range secrets {
		if s.start >= done { // the rest of a path may hold another pattern's key
			r.Join(r.Raw[done:s.start], "{")
			r.Buf = append(hex.AppendEncode(r.Buf, s.key[:]), '}')
		}
		done = max(done, s.end)
	}
	r.Join(r.Raw[done:])
	return text.View(r.Since(start))
}

func appendNumber(b *text.Buffer, name string, n int64) {
	b.Join(`,"`, name, `":`)
	b.Number(n)
}

var jsonBytes = text.NewSet(text.Alphanumerics + " !#$%&'()*+,-./:;<=>?@[]^_{|}~")

// appendText appends a JSON member, unless the text is empty.
func appendText(b *text.Buffer, name, s string) {
	if s == "" {
		return
	}
	b.Join(`,"`, name, `":"`)
	if s = s[:min(len(s), MaxLogged)]; jsonBytes.All(s) {
		b.Join(s, `"`)
		return
	}
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			b.Buf = append(b.Buf, '\\', byte(r))
		case r < ' ' || 0x7f <= r && r < 0xa0:
			b.Buf = fmt.Appendf(b.Buf, `\u%04X`, r)
		default:
			b.Buf = utf8.AppendRune(b.Buf, r)
		}
	}
	b.Buf = append(b.Buf, '"')
}
