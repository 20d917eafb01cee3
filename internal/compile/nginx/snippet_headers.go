package nginx

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

var (
	// successes are the statuses to which add_header and expires apply.
	successes = []int{200, 201, 204, 206, 301, 302, 303, 304, 307, 308}
	// forwarding are the fields that pods get from the proxy, whatever the request has.
	forwarding = []string{"x-forwarded-for", "x-forwarded-host", "x-forwarded-port", "x-forwarded-proto", "x-forwarded-scheme", "x-scheme", "x-real-ip"}
	lineBreak  = regexp.MustCompile(`\s*[\r\n]\s*`)
)

// edit returns the edit of one field, which replaces those of its name or is added to them.
// It returns nil for one that has no effect.
func (s *snippet) edit(d *directive, name, value string, replaces bool) (*snapshot.HeaderEdit, *dialect.Problem) {
	value = strings.Trim(lineBreak.ReplaceAllString(value, " "), " \t")
	ofRequest := strings.Contains(d.name, "input") || strings.HasSuffix(d.name, "_set_header")
	switch lower := strings.ToLower(name); {
	// Limpet writes these itself. Clearing a request's Upgrade is not among them: that keeps WebSockets out.
	case lower == "connection", lower == "keep-alive", lower == "upgrade" && (value != "" || !ofRequest),
		lower == "content-length" && value == "0" && !ofRequest:
		return nil, nil
	case strings.HasPrefix(lower, "limpet-"):
		return nil, dialect.Bad(fmt.Sprintf("%.60s passes only between Limpet and a pod", name), "leave it out")
	}
	if p := cmp.Or(dialect.CheckEditableHeader(name), dialect.CheckHeaderValue(value)); p != nil {
		return nil, p
	}
	if variable := s.reports(value); variable != "" {
		s.ignore(d, variable)
		value = ""
	}
	t, p := s.template(value)
	field := snapshot.HeaderField{Name: name, Value: value}
	if strings.Contains(value, "$") {
		field = snapshot.HeaderField{Name: name, Template: t}
	}
	start, isPrefix := strings.CutSuffix(name, "*")
	switch {
	case p != nil, value == "" && !replaces:
		return nil, p
	case value == "" && isPrefix && start != "":
		return &snapshot.HeaderEdit{RemovePrefix: start}, nil
	case isPrefix:
		return nil, dialect.Bad(fmt.Sprintf("%.60q is not one header's name", name), "use * only to clear headers, after the start of their names")
	case value == "":
		return &snapshot.HeaderEdit{Remove: []string{name}}, nil
	case replaces:
		return &snapshot.HeaderEdit{Set: []snapshot.HeaderField{field}}, nil
	}
	return &snapshot.HeaderEdit{Add: []snapshot.HeaderField{field}}, nil
}

func add(list *[]*snapshot.HeaderEdit, e *snapshot.HeaderEdit, statuses []int) {
	if e != nil {
		e.Statuses, *list = statuses, append(*list, e)
	}
}

func (s *snippet) readAddHeader(b *block, d *directive) *dialect.Problem {
	statuses := successes
	if len(d.args) == 3 {
		if statuses = nil; d.args[2] != "always" {
			return dialect.Bad(fmt.Sprintf("has %.60q where only always can stand", d.args[2]), "put quotes around the value")
		}
	}
	// A message has one type, and nginx's second line would be the one that browsers take.
	e, p := s.edit(d, d.args[0], d.args[1], strings.EqualFold(d.args[0], "Content-Type") && d.args[1] != "")
	b.hasAdded = true
	add(&b.added, e, statuses)
	return about(p)
}

// readMoreHeaders reads the four directives of the module headers-more.
func (s *snippet) readMoreHeaders(b *block, d *directive) *dialect.Problem {
	isInput, list := strings.Contains(d.name, "input"), &b.more
	if isInput {
		list = &b.input
	}
	var statuses []int
	var lines []string
	for args := d.args; len(args) > 0; args = args[1:] {
		switch {
		case args[0] == "-s" && len(args) > 1 && !isInput:
			args = args[1:]
			for word := range strings.FieldsSeq(args[0]) {
				status, p := dialect.WholeNumber(100, 999)(word)
				if statuses = append(statuses, int(status)); p != nil {
					return about(p)
				}
			}
		case strings.HasPrefix(args[0], "-"):
			return dialect.Bad(fmt.Sprintf("has the option %.20q, which Limpet does not have", args[0]), "leave it out; only -s is supported")
		case args[0] != "":
			lines = append(lines, args[0])
		}
	}
	if s.edits += len(lines); s.edits > maxDirectives {
		return dialect.Bad(fmt.Sprintf("brings the snippet to more than %d headers", maxDirectives), "shorten it")
	}
	for _, line := range lines {
		name, value, hasColon := strings.Cut(line, ":")
		if strings.Contains(d.name, "clear") {
			value = ""
		}
		if !hasColon && strings.Contains(strings.TrimSpace(name), " ") { // nginx clears a header that nothing can be named
			s.ignore(d, d.name+" without a colon")
			continue
		}
		if name = strings.TrimSpace(name); isInput && slices.Contains(forwarding, strings.ToLower(name)) {
			s.ignore(d, name+" as an input header")
			continue
		}
		e, p := s.edit(d, name, value, true)
		if p != nil {
			return about(p)
		}
		add(list, e, statuses)
	}
	return nil
}

func (s *snippet) readSetHeader(b *block, d *directive) (p *dialect.Problem) {
	name, value := d.args[0], d.args[1]
	switch {
	case b.context != inRoute: // each route has its own, and so inherits none
		s.ignore(d, "")
	case s.grpc != (d.name == "grpc_set_header"):
	case strings.EqualFold(name, "Host"):
		if value != "$best_http_host" {
			b.host, p = parseVirtualHost(value)
		}
	default:
		first := !slices.ContainsFunc(b.toPod, func(e *snapshot.HeaderEdit) bool { return len(e.Set) > 0 && strings.EqualFold(e.Set[0].Name, name) })
		var e *snapshot.HeaderEdit
		e, p = s.edit(d, name, value, first)
		add(&b.toPod, e, nil)
	}
	return about(p)
}

func (s *snippet) readHideHeader(b *block, d *directive) *dialect.Problem {
	e, p := s.edit(d, d.args[0], "", true)
	add(&b.hidden, e, nil)
	return about(p)
}

func (s *snippet) readDefaultType(b *block, d *directive) *dialect.Problem {
	b.contentType = d.args[0]
	return about(dialect.CheckHeaderValue(d.args[0]))
}

var (
	expiresForm = regexp.MustCompile(`^([+-]?)(\d{1,9})([smhdwMy]?)$`)
	unitSeconds = map[string]int64{"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "M": 30 * 86400, "y": 365 * 86400}
)

// readExpires writes Cache-Control alone, which outranks Expires.
func (s *snippet) readExpires(b *block, d *directive) *dialect.Problem {
	if d.args[0] == "off" {
		b.expires = []*snapshot.HeaderEdit{{}} // not nil, so that it inherits none
		return nil
	}
	m := expiresForm.FindStringSubmatch(cmp.Or(map[string]string{"epoch": "-1", "max": "10y"}[d.args[0]], d.args[0]))
	if m == nil {
		return dialect.Bad(fmt.Sprintf("has the time %.60q, which Limpet cannot read", d.args[0]), "write off, epoch, max, or one number and unit such as 30d")
	}
	value := "no-cache"
	if n, _ := strconv.ParseInt(m[2], 10, 64); m[1] != "-" || n == 0 {
		value = fmt.Sprint("max-age=", n*unitSeconds[m[3]])
	}
	b.expires = []*snapshot.HeaderEdit{{Remove: []string{"Expires"}, Set: []snapshot.HeaderField{{Name: "Cache-Control", Value: value}}, Statuses: successes}}
	return nil
}
