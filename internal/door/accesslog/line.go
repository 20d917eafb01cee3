package accesslog

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"limpet.dev/limpet/affinity"
)

// MaxText cuts each text, since clients choose many of them.
const MaxText = 1024

// ReasonNamed is why a per-pod route chose its pod. A pool gives the other reasons.
const ReasonNamed affinity.Reason = "named"

// A Line is appended to, from [Line.Begin] to [Line.End], and allocates only to grow.
type Line []byte

// Begin starts a line after whatever l holds.
func (l *Line) Begin(start time.Time) {
	*l = append(start.UTC().AppendFormat(append(*l, `{"time":"`...), "2006-01-02T15:04:05.000Z"), '"')
}

// Choice adds the pool, the pod and why it was chosen, and the session's key, as far as there are any.
func (l *Line) Choice(pool string, c affinity.Choice, key affinity.Key) {
	l.Text("pool", pool)
	if c.Member != nil {
		l.Text("pod", c.Member.Name())
		l.Text("reason", string(c.Reason))
	}
	if key != (affinity.Key{}) {
		*l = append(hex.AppendEncode(append(*l, `,"key":"`...), key[:]), '"')
	}
}

// End adds what is known only at the end, and closes the line.
func (l *Line) End(detail string, took time.Duration, received, sent int64) {
	l.Text("detail", detail)
	*l = strconv.AppendFloat(l.member("seconds"), took.Seconds(), 'f', 6, 64)
	l.Number("received", received)
	l.Number("sent", sent)
	*l = append(*l, "}\n"...)
}

// Number adds a member.
func (l *Line) Number(name string, n int64) { *l = strconv.AppendInt(l.member(name), n, 10) }

// Text adds a member, unless the text is empty.
func (l *Line) Text(name, s string) {
	if s == "" {
		return
	}
	b, plain := append(l.member(name), '"'), 0
	s = s[:min(len(s), MaxText)]
	for plain < len(s) && ' ' <= s[plain] && s[plain] < 0x7f && s[plain] != '"' && s[plain] != '\\' {
		plain++
	}
	b = append(b, s[:plain]...)
	for _, r := range s[plain:] {
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case r < ' ' || 0x7f <= r && r < 0xa0:
			b = fmt.Appendf(b, `\u%04X`, r)
		default:
			b = utf8.AppendRune(b, r)
		}
	}
	*l = append(b, '"')
}

func (l *Line) member(name string) []byte {
	return append(append(append(*l, `,"`...), name...), `":`...)
}
