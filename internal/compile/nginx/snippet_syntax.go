package nginx

import (
	"fmt"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
)

// The limits of one snippet.
const (
	maxSnippetBytes = 32 << 10
	maxDirectives   = 1000
	maxDepth        = 2 // an if in a location
)

// A directive is one statement of nginx's configuration, with its words unquoted.
type directive struct {
	line     int
	name     string
	args     []string
	hasBlock bool
	block    []directive
}

// A scanner splits a snippet into words just where nginx does: a guard that
// the two read differently would be no guard.
type scanner struct {
	rest        string
	line, count int
}

func parseDirectives(text string) ([]directive, *dialect.Problem) {
	if len(text) > maxSnippetBytes {
		return nil, dialect.Bad(fmt.Sprintf("the snippet has %d bytes", len(text)), fmt.Sprintf("keep it within %d", maxSnippetBytes))
	}
	return (&scanner{rest: text, line: 1}).block(0)
}

func (s *scanner) bad(cause string) *dialect.Problem {
	return dialect.Bad(fmt.Sprintf("line %d: %s", s.line, cause), "correct it; nginx refuses it too")
}

func (s *scanner) block(depth int) (all []directive, p *dialect.Problem) {
	var d directive
	for {
		s.skipSpace()
		begun := d.line != 0
		if s.rest == "" || s.rest[0] == '}' {
			switch {
			case begun:
				s.line = d.line
				return nil, s.bad(fmt.Sprintf("%.40s has no ; at its end", d.name))
			case (s.rest == "") != (depth == 0):
				return nil, s.bad("the braces do not pair")
			}
			s.rest = strings.TrimPrefix(s.rest, "}")
			return all, nil
		}
		if c := s.rest[0]; c == ';' || c == '{' {
			if !begun {
				return nil, s.bad(fmt.Sprintf("%c follows no directive", c))
			}
			if p := s.end(&d, depth); p != nil {
				return nil, p
			}
			all, d = append(all, d), directive{}
			continue
		}
		line := s.line
		word, p := s.word()
		switch {
		case p != nil:
			return nil, p
		case begun:
			d.args = append(d.args, word)
		default:
			d.line, d.name = line, word
		}
	}
}

// end reads a directive's semicolon or its block.
func (s *scanner) end(d *directive, depth int) (p *dialect.Problem) {
	d.hasBlock, s.rest = s.rest[0] == '{', s.rest[1:]
	switch s.count++; {
	case s.count > maxDirectives:
		return dialect.Bad(fmt.Sprintf("line %d: the snippet has more than %d directives", d.line, maxDirectives), "shorten it")
	case !d.hasBlock:
		return nil
	case d.name != "if" && d.name != "location": // its block may be in another language
		return d.problem(errUnknownDirective)
	case depth == maxDepth:
		return d.problem(dialect.Bad("is nested too deep", "nest only an if in a location"))
	}
	d.block, p = s.block(depth + 1)
	return p
}

const spaces = " \t\r\n"

func (s *scanner) skip(n int) {
	s.line, s.rest = s.line+strings.Count(s.rest[:n], "\n"), s.rest[n:]
}

func (s *scanner) skipSpace() {
	for {
		s.skip(len(s.rest) - len(strings.TrimLeft(s.rest, spaces)))
		if !strings.HasPrefix(s.rest, "#") {
			return
		}
		comment, _, _ := strings.Cut(s.rest, "\n")
		s.skip(len(comment))
	}
}

var unescape = strings.NewReplacer(`\"`, `"`, `\'`, `'`, `\\`, `\`, `\t`, "\t", `\r`, "\r", `\n`, "\n")

func (s *scanner) word() (string, *dialect.Problem) {
	start, ends := 0, spaces+";{"
	if c := s.rest[0]; c == '"' || c == '\'' {
		start, ends = 1, s.rest[:1]
	}
	end, afterDollar := start, false
	for ; end < len(s.rest); end++ {
		c := s.rest[end]
		if c == '{' && afterDollar {
			continue
		}
		if afterDollar = c == '$'; c == '\\' {
			end++
		} else if strings.IndexByte(ends, c) >= 0 {
			break
		}
	}
	if end = min(end, len(s.rest)); start == 1 && end == len(s.rest) {
		return "", s.bad("a quote is not closed")
	}
	word := unescape.Replace(s.rest[start:end])
	if s.skip(end + start); start == 1 && s.rest != "" && strings.IndexByte(spaces+";{)", s.rest[0]) < 0 {
		return "", s.bad("a space or ; must follow a closing quote")
	}
	return word, nil
}

// problem says where a problem is, whose cause follows the directive's name.
func (d *directive) problem(p *dialect.Problem) *dialect.Problem {
	return &dialect.Problem{Cause: fmt.Sprintf("line %d: %.40q %s", d.line, d.name, p.Cause), Fix: p.Fix, Facts: p.Facts}
}
