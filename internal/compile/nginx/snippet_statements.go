package nginx

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	maxIfs = 100
	// maxPatternSize bounds the programs of one snippet's regular expressions together.
	maxPatternSize = 20_000
)

var (
	loneVariable = regexp.MustCompile(`^\$\w+$`)
	groupName    = regexp.MustCompile(`\(\?P?<(\w+)>`)
)

// declare finds the variables that a snippet sets. As in nginx, it may read one on an earlier line.
func (s *snippet) declare(directives []directive) {
	for _, d := range directives {
		if d.name == "set" && len(d.args) > 0 && loneVariable.MatchString(d.args[0]) {
			s.locals[strings.ToLower(d.args[0][1:])] = true
		}
		for _, arg := range d.args {
			for _, m := range groupName.FindAllStringSubmatch(arg, -1) {
				s.locals[strings.ToLower(m[1])] = true
			}
		}
		s.declare(d.block)
	}
}

func (s *snippet) readSet(b *block, d *directive) *dialect.Problem {
	if !loneVariable.MatchString(d.args[0]) {
		return dialect.Bad(fmt.Sprintf("has %.60q where its variable belongs", d.args[0]), "write one such as $user")
	}
	name := strings.ToLower(d.args[0][1:])
	value, p := s.template(d.args[1])
	b.statements = append(b.statements, snapshot.Statement{Action: snapshot.SetVariable, Name: name, Value: value})
	return about(cmp.Or(checkSettable(name), p))
}

// pattern compiles one of the snippet's regular expressions.
func (s *snippet) pattern(text string, anyCase bool) (*snapshot.Pattern, *dialect.Problem) {
	if anyCase {
		text = "(?i)" + text
	}
	size := 0
	if tree, err := syntax.Parse(text, syntax.Perl); err == nil {
		size = 2 + programSize(tree)
	}
	if s.patternSize += size; s.patternSize > maxPatternSize {
		return nil, dialect.Bad(fmt.Sprintf("the regular expressions up to here make more than %d instructions", maxPatternSize), "use fewer, or smaller counts in {}")
	}
	re, p := dialect.ParseRegex(text)
	if p != nil {
		return nil, p
	}
	for _, name := range re.SubexpNames() {
		if name != "" {
			p = cmp.Or(p, checkSettable(strings.ToLower(name)))
		}
	}
	// A match copies the groups' places at each step.
	return &snapshot.Pattern{Regexp: re, Size: size * (1 + re.NumSubexp()/16)}, p
}

// programSize estimates an expression's instructions without making them.
func programSize(re *syntax.Regexp) int {
	size := 1
	if size += len(re.Rune) / 64; re.Op == syntax.OpLiteral { // a class such as \pL has a large table
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += programSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min, re.Max, 1)
	}
	return min(size, maxPatternSize)
}

// conditionOf takes the parentheses off the arguments of an if.
func conditionOf(args []string) (words []string) {
	words, last := slices.Clone(args), len(args)-1
	var opens, closes bool
	words[0], opens = strings.CutPrefix(words[0], "(")
	words[last], closes = strings.CutSuffix(words[last], ")")
	if !opens || !closes {
		return nil
	}
	if words[last] == "" {
		words = words[:last]
	}
	if len(words) > 0 && words[0] == "" {
		words = words[1:]
	}
	return words
}

func (s *snippet) readIf(b *block, d *directive) (p *dialect.Problem) {
	if s.ifs++; s.ifs > maxIfs {
		return dialect.Bad(fmt.Sprintf("is one more than the %d that a snippet may have", maxIfs), "join conditions in a regular expression")
	}
	words := conditionOf(d.args)
	if len(words) != 1 && (len(words) != 3 || !slices.Contains([]string{"=", "!=", "~", "~*", "!~", "!~*"}, words[1])) || !loneVariable.MatchString(words[0]) {
		return dialect.Bad("has a condition that Limpet cannot test", "test a variable alone, or with =, !=, ~, ~*, !~ or !~*; there are no files to test")
	}
	statement := snapshot.Statement{Action: snapshot.If}
	if statement.Value, p = s.template(words[0]); p == nil && len(words) == 3 {
		if statement.Negated = words[1][0] == '!'; strings.HasSuffix(words[1], "=") {
			statement.Other, p = s.template(words[2])
		} else {
			statement.Pattern, p = s.pattern(words[2], strings.HasSuffix(words[1], "*"))
		}
	}
	branch := &block{context: inServerIf}
	if b.context != inServer {
		if b.branches == nil {
			b.branches = map[int]*block{}
		}
		branch.context, b.branches[len(b.statements)] = inLocationIf, branch
	}
	s.read(branch, d.block)
	statement.Then = branch.statements
	b.statements = append(b.statements, statement)
	return about(p)
}

func isURL(text string) bool {
	return strings.HasPrefix(text, "http://") || strings.HasPrefix(text, "https://") || strings.HasPrefix(text, "$scheme")
}

// statusNoAnswer has nginx close the connection.
const statusNoAnswer = 444

func (s *snippet) readReturn(b *block, d *directive) *dialect.Problem {
	args := d.args
	if len(args) == 1 && isURL(args[0]) {
		args = []string{"302", args[0]}
	}
	status, p := dialect.WholeNumber(200, 599)(args[0])
	statement := snapshot.Statement{Action: snapshot.Return, Status: int(status)}
	switch {
	case status == statusNoAnswer:
		statement.Status = http.StatusForbidden
	case p == nil && len(args) == 2 && args[1] != "" && !slices.Contains([]int{http.StatusNoContent, http.StatusResetContent, http.StatusNotModified}, statement.Status):
		statement.Value, p = s.template(args[1])
	}
	s.answers, s.decides, b.statements = true, true, append(b.statements, statement)
	return about(p)
}

func (s *snippet) readRewrite(b *block, d *directive) *dialect.Problem {
	pattern, badPattern := s.pattern(d.args[0], false)
	target, badTarget := s.template(d.args[1])
	statement := snapshot.Statement{Action: snapshot.Rewrite, Pattern: pattern, Value: target}
	if isURL(d.args[1]) {
		statement.Status = http.StatusFound
	}
	var badFlag *dialect.Problem
	if len(d.args) == 3 {
		switch d.args[2] {
		case "last":
			statement.Then = []snapshot.Statement{{Action: snapshot.Reroute}}
		case "break":
			statement.Then = []snapshot.Statement{{Action: snapshot.Break}}
		case "redirect":
			statement.Status = http.StatusFound
		case "permanent":
			statement.Status = http.StatusMovedPermanently
		default:
			badFlag = dialect.UnknownWord(d.args[2], []string{"break", "last", "permanent", "redirect"})
		}
	}
	if statement.Status != 0 && !target.EndsWith("?") && slices.Contains(target, snapshot.Part{Variable: snapshot.VarURI}) {
		statement.Value = append(target, snapshot.Part{Text: "?"}) // nginx would repeat the query
	}
	s.answers, s.decides, b.statements = true, true, append(b.statements, statement)
	return about(cmp.Or(badPattern, badTarget, badFlag))
}

func (s *snippet) readBreak(b *block, _ *directive) *dialect.Problem {
	b.statements = append(b.statements, snapshot.Statement{Action: snapshot.Break})
	return nil
}
