package scan

import (
	"bytes"
	"net/url"
	"strings"
)

// TextWindow is how far into a body a text is looked for.
const TextWindow = 64 << 10

// valueEnds are the bytes that end a value in a URL, a list, JSON or markup.
const valueEnds = " \t\r\n\"'&#,;<>()[]{}\\"

// A Text finds what follows a text near the start of a body.
type Text struct {
	before, after []byte
	// kept is the value so far, or else the end of the body so far, in which before may begin.
	kept    []byte
	inValue bool
	seen    int
	done    bool
}

// NewText looks for the {key} of a pattern. If no text follows that, the value ends as
// one in a URL does, and its percent-escapes are decoded.
func NewText(pattern string) *Text {
	before, after, _ := strings.Cut(pattern, "{key}")
	return &Text{before: []byte(before), after: []byte(after)}
}

// Feed implements [Finder].
func (t *Text) Feed(p []byte) (done bool) {
	if t.done {
		return true
	}
	p = p[:min(len(p), TextWindow-t.seen)]
	t.seen += len(p)
	searched := max(len(t.kept)-len(t.after), 0)
	for t.kept = append(t.kept, p...); ; searched = 0 {
		if !t.inValue {
			i := bytes.Index(t.kept, t.before)
			if i < 0 {
				t.kept = bytes.Clone(t.kept[max(len(t.kept)-len(t.before), 0):])
				break
			}
			t.kept, t.inValue, searched = t.kept[i+len(t.before):], true, 0
		}
		end := t.valueEnd(t.kept[searched:])
		if end < 0 {
			break
		}
		if end += searched; end > 0 {
			t.kept, t.done = t.kept[:end], true
			return true
		}
		t.inValue = false
	}
	if t.seen == TextWindow {
		t.kept, t.inValue, t.done = nil, false, true
	}
	return t.done
}

func (t *Text) valueEnd(p []byte) int {
	if len(t.after) > 0 {
		return bytes.Index(p, t.after)
	}
	return bytes.IndexAny(p, valueEnds)
}

// Value implements [Finder].
func (t *Text) Value() []byte {
	switch {
	case !t.inValue || len(t.after) > 0 && !t.done:
		return nil
	case len(t.after) == 0:
		if decoded, err := url.PathUnescape(string(t.kept)); err == nil {
			return []byte(decoded)
		}
	}
	return t.kept
}
