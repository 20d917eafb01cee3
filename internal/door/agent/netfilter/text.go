package netfilter

import (
	"fmt"
	"strconv"
	"strings"
)

// Script returns the table as input for nft -f.
func (t Table) Script(name string) string {
	var blocks []string
	for _, c := range t.Counters {
		blocks = append(blocks, fmt.Sprintf("\tcounter %s {\n\t}\n", c))
	}
	for _, s := range t.Sets {
		blocks = append(blocks, s.text())
	}
	for _, c := range t.Chains {
		blocks = append(blocks, c.text())
	}
	return fmt.Sprintf("table inet %s {\n%s}\n", name, strings.Join(blocks, "\n"))
}

func (c Chain) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "\tchain %s {\n", c.Name)
	if c.Hook != "" {
		fmt.Fprintf(&b, "\t\ttype nat hook %s priority %d; policy accept;\n", c.Hook, c.Priority)
	}
	for _, r := range c.Rules {
		fmt.Fprintf(&b, "\t\t%s\n", r)
	}
	return b.String() + "\t}\n"
}

func (s Set) text() string {
	var b strings.Builder
	if s.Value == nil {
		fmt.Fprintf(&b, "\tset %s {\n\t\ttype %s\n", s.Name, typesText(s.Key))
	} else {
		fmt.Fprintf(&b, "\tmap %s {\n\t\ttype %s : %s\n", s.Name, typesText(s.Key), typesText(s.Value))
	}
	switch s.Kind {
	case Interval:
		b.WriteString("\t\tflags interval\n")
	case Dynamic:
		b.WriteString("\t\tflags dynamic,timeout\n")
	case Exact:
	}
	if len(s.Elements) > 0 {
		fmt.Fprintf(&b, "\t\telements = {\n\t\t\t%s\n\t\t}\n", join(s.Elements, ",\n\t\t\t", s.elementText))
	}
	return b.String() + "\t}\n"
}

func (s Set) elementText(e Element) string {
	text := dataText(s.Key, e.Key)
	if s.Kind == Interval {
		text += "-" + dataText(s.Key, e.Last)
	}
	if e.Comment != "" {
		text += ` comment "` + safeComment(e.Comment) + `"`
	}
	switch {
	case s.holdsVerdicts():
		text += " : " + Goto(e.Value).String()
	case s.Value != nil:
		text += " : " + dataText(s.Value, e.Value)
	}
	return text
}

func (s Set) holdsVerdicts() bool { return len(s.Value) == 1 && s.Value[0] == Verdict }

var typeNames = map[Type]string{
	Verdict: "verdict", Addr4: "ipv4_addr", Addr6: "ipv6_addr", Proto: "inet_proto", Port: "inet_service", Token: "classid",
}

func typesText(types []Type) string {
	return join(types, " . ", func(t Type) string { return typeNames[t] })
}

func dataText(types []Type, d Data) string {
	return join(types, " . ", func(t Type) string {
		v := d[:t.size()]
		d = d[t.size():]
		switch {
		case t == Token:
			return fmt.Sprintf("%x:%x", v.Token()>>16, v.Token()&0xffff)
		case t == Port:
			return strconv.Itoa(int(v[0])<<8 | int(v[1]))
		case t == Proto && v[0] == protoUDP:
			return "udp"
		case t == Proto:
			return "tcp"
		default:
			return v.Addr().String()
		}
	})
}

// Escape makes any text fit to follow a letter in the name of a chain or set.
// Different texts stay different, and DNS names stay as they are.
func Escape(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if isPlain(rune(c)) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "_%02x", c)
		}
	}
	return b.String()
}

// maxComment is the longest comment that nft reads back.
const maxComment = 127

// safeComment replaces rather than escapes, because nft's strings have no escapes.
func safeComment(text string) string {
	text = strings.Map(func(c rune) rune {
		if isPlain(c) || c == '/' || c == ':' {
			return c
		}
		return '_'
	}, text)
	return text[:min(len(text), maxComment)]
}

func isPlain(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '.'
}
