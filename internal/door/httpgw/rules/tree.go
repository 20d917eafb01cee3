package rules

import (
	"math"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A pathTree is a radix tree that files each rule under the text that its paths
// must start with, in lower case. A request tries only the rules along its own
// path, however many the host has.
type pathTree struct {
	label    string
	initials string // the first byte of each child's label
	children []*pathTree
	rules    []ranked // by rank
}

type ranked struct {
	rank int
	*rule
}

func (t *pathTree) add(rank int, r *rule) {
	key := []byte(r.path)
	if r.Match.PathKind == snapshot.PathRegex {
		key = literalPrefix(r.Match.Regex)
	}
	for i, c := range key {
		key[i] = message.Lower(c)
	}
	t = t.node(string(key))
	t.rules = append(t.rules, ranked{rank, r})
}

func (t *pathTree) node(key string) *pathTree {
	for key != "" {
		i := strings.IndexByte(t.initials, key[0])
		if i < 0 {
			i = len(t.children)
			t.initials += key[:1]
			t.children = append(t.children, &pathTree{label: key})
		}
		child, n := t.children[i], 0
		for n < len(key) && n < len(child.label) && key[n] == child.label[n] {
			n++
		}
		if n < len(child.label) {
			tail := *child
			tail.label = tail.label[n:]
			*child = pathTree{label: key[:n], initials: tail.label[:1], children: []*pathTree{&tail}}
		}
		t, key = child, key[n:]
	}
	return t
}

// find returns the rule of the lowest rank that matches, if any. It goes deep
// first, where the rules that outrank the others usually are.
func (t *pathTree) find(x *Exchange, path string, depth int) ranked {
	best := ranked{rank: math.MaxInt}
	if child := t.next(path[depth:]); child != nil {
		best = child.find(x, path, depth+len(child.label))
	}
	for _, r := range t.rules {
		if r.rank > best.rank {
			break
		}
		if r.matches(x, path) {
			return r
		}
	}
	return best
}

func (t *pathTree) next(rest string) *pathTree {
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

func (r *rule) matches(x *Exchange, path string) bool {
	m := &r.Match
	if m.Only != snapshot.AnyScheme && (m.Only == snapshot.HTTPS) != x.req.Conn.TLS ||
		m.Method != "" && m.Method != view(x.req.Method) || !r.matchesPath(path) {
		return false
	}
	for i := range m.Headers {
		if value, ok := x.fieldValue(m.Headers[i].Name); !ok || !valueMatches(&m.Headers[i], value) {
			return false
		}
	}
	for i := range m.Query {
		if value, ok := x.parameter(m.Query[i].Name); !ok || !valueMatches(&m.Query[i], value) {
			return false
		}
	}
	return true
}

func (r *rule) matchesPath(path string) bool {
	switch r.Match.PathKind {
	case snapshot.PathExact:
		return path == r.path
	case snapshot.PathStartsWith:
		return strings.HasPrefix(path, r.path)
	case snapshot.PathRegex:
		return r.Match.Regex.MatchString(path)
	default:
		rest, ok := strings.CutPrefix(path, r.path)
		return ok && (rest == "" || rest[0] == '/' || r.path == "/")
	}
}

func valueMatches(m *snapshot.ValueMatch, value string) bool {
	if m.Regex != nil {
		return m.Regex.MatchString(value)
	}
	return value == m.Value
}
