package route

import (
	"math"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

// Paths is a radix tree that files each rule under the text that its paths
// must start with, in lower case. A request tries only the rules along its own
// path, however many the host has.
type Paths[R any] struct {
	label    string
	initials string // the first byte of each child's label
	children []*Paths[R]
	rules    []ranked[R] // by rank
}

type ranked[R any] struct {
	rank  int
	match *Match
	rule  *R
}

// Add files a rule. Of those that match a request, the one of the lowest rank serves it.
func (t *Paths[R]) Add(rank int, m *Match, rule *R) {
	key := []byte(m.Decoded)
	if m.PathKind == snapshot.PathRegex {
		key = literalPrefix(m.Regex)
	}
	for i, c := range key {
		key[i] = message.Lower(c)
	}
	t = t.node(string(key))
	t.rules = append(t.rules, ranked[R]{rank, m, rule})
}

func (t *Paths[R]) node(key string) *Paths[R] {
	for key != "" {
		i := strings.IndexByte(t.initials, key[0])
		if i < 0 {
			i = len(t.children)
			t.initials += key[:1]
			t.children = append(t.children, &Paths[R]{label: key})
		}
		child, n := t.children[i], 0
		for n < len(key) && n < len(child.label) && key[n] == child.label[n] {
			n++
		}
		if n < len(child.label) {
			tail := *child
			tail.label = tail.label[n:]
			*child = Paths[R]{label: key[:n], initials: tail.label[:1], children: []*Paths[R]{&tail}}
		}
		t, key = child, key[n:]
	}
	return t
}

// Match returns the rule that the request would have with that decoded path, or nil.
func (t *Paths[R]) Match(req *request.Request, path string) *R { return t.find(req, path, 0).rule }

// find returns the rule of the lowest rank that matches, if any. It goes deep
// first, where the rules that outrank the others usually are.
func (t *Paths[R]) find(req *request.Request, path string, depth int) ranked[R] {
	best := ranked[R]{rank: math.MaxInt}
	if child := t.next(path[depth:]); child != nil {
		best = child.find(req, path, depth+len(child.label))
	}
	for _, r := range t.rules {
		if r.rank > best.rank {
			break
		}
		if r.match.Holds(req, path) {
			return r
		}
	}
	return best
}

func (t *Paths[R]) next(rest string) *Paths[R] {
	if rest == "" || t.initials == "" {
		return nil
	}
	i := strings.IndexByte(t.initials, message.Lower(rest[0]))
	if i < 0 || len(t.children[i].label) > len(rest) {
		return nil
	}
	child := t.children[i]
	for j := 1; j < len(child.label); j++ {
		if child.label[j] != message.Lower(rest[j]) {
			return nil
		}
	}
	return child
}

// literalPrefix returns ASCII text that every match has at the start of the
// path, in some letter case. Regexp.LiteralPrefix gives up on (?i).
func literalPrefix(re *regexp.Regexp) (prefix []byte) {
	tree, err := syntax.Parse(re.String(), syntax.Perl)
	if err != nil {
		return nil
	}
	anchored := false
	var walk func(*syntax.Regexp) bool
	walk = func(n *syntax.Regexp) bool {
		switch n.Op {
		case syntax.OpBeginText:
			anchored = true
		case syntax.OpConcat, syntax.OpCapture:
			for _, sub := range n.Sub {
				if !walk(sub) {
					return false
				}
			}
		case syntax.OpLiteral:
			for _, r := range n.Rune {
				if !anchored || r >= utf8.RuneSelf {
					return false
				}
				prefix = append(prefix, byte(r))
			}
		default:
			return false
		}
		return true
	}
	walk(tree)
	return prefix
}

// A Match is a rule's conditions, ready to be tried.
type Match struct {
	*snapshot.Match
	// Decoded is Path, decoded as a request's is.
	Decoded string
}

// NewMatch prepares a rule's conditions.
func NewMatch(m *snapshot.Match) Match {
	return Match{m, string(text.AppendDecoded(nil, m.Path, text.KeepSlashes))}
}

// Holds reports whether the request would match with that decoded path.
func (m *Match) Holds(req *request.Request, path string) bool {
	if m.Only != snapshot.AnyScheme && (m.Only == snapshot.HTTPS) != req.Head.Conn.TLS ||
		m.Method != "" && m.Method != text.View(req.Head.Method) || !m.HoldsForPath(path) {
		return false
	}
	for i := range m.Headers {
		if value, ok := req.FieldList(m.Headers[i].Name); !ok || !ValueMatches(&m.Headers[i], value) {
			return false
		}
	}
	for i := range m.Query {
		if value, ok := req.Parameter(m.Query[i].Name); !ok || !ValueMatches(&m.Query[i], value) {
			return false
		}
	}
	return true
}

// HoldsForPath looks at the path alone.
func (m *Match) HoldsForPath(path string) bool {
	switch m.PathKind {
	case snapshot.PathExact:
		return path == m.Decoded
	case snapshot.PathStartsWith:
		return strings.HasPrefix(path, m.Decoded)
	case snapshot.PathRegex:
		return m.Regex.MatchString(path)
	default:
		rest, ok := strings.CutPrefix(path, m.Decoded)
		return ok && (rest == "" || rest[0] == '/' || m.Decoded == "/")
	}
}

// ValueMatches reports whether a header's or parameter's value matches.
func ValueMatches(m *snapshot.ValueMatch, value string) bool {
	if m.Regex != nil {
		return m.Regex.MatchString(value)
	}
	return value == m.Value
}
