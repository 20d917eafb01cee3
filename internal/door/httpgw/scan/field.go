package scan

import (
	"bytes"
	"encoding/json"
	"strconv"
)

// A Path leads to a field of a JSON document.
type Path []step

type step struct {
	name  string
	index int // in an array; negative unless the name is a number
}

// NewPath returns the path through these names. In an array, a number is an index.
func NewPath(names ...string) Path {
	path := make(Path, len(names))
	for i, name := range names {
		index, err := strconv.Atoi(name)
		if err != nil {
			index = -1
		}
		path[i] = step{name, index}
	}
	return path
}

// A Field finds a string or a number in a JSON document. Of members with the same name it
// takes the first. It checks no more syntax than it needs: that is the pod's job.
type Field struct {
	path  Path // what is left of it
	state fieldState
	// skip is how many elements of an array are still to be passed; negative in an object.
	skip int
	// depth counts the open brackets of the value that is being passed.
	depth   int
	wanted  bool // the last name was the path's next
	escaped bool // the last piece ended within an escape
	found   bool
	text    []byte // the name or the value, as written
}

type fieldState uint8

const (
	atStart fieldState = iota
	atValue
	atName
	inName
	atColon
	inOther
	inOtherString
	inString
	inNumber
	over
)

// maxKept is the most memory that a Field keeps for its next document.
const maxKept = 256

// Reset starts a search.
func (f *Field) Reset(path Path) {
	if *f = (Field{path: path, text: f.text[:0]}); cap(f.text) > maxKept {
		f.text = nil
	}
}

// Value implements [Finder]. A string comes without its quotes and escapes, and a number as written.
func (f *Field) Value() []byte {
	if !f.found {
		return nil
	}
	return f.text
}

// Feed implements [Finder].
func (f *Field) Feed(p []byte) (done bool) {
	f.feed(p)
	return f.state == over
}

// Done reports whether the search is over.
func (f *Field) Done() bool { return f.state == over }

// feed returns what follows the value.
func (f *Field) feed(p []byte) []byte {
	for len(p) > 0 && f.state != over {
		switch c := p[0]; f.state {
		case inName:
			p = f.readName(p)
		case inOther, inOtherString:
			p = f.pass(p)
		case inString:
			p = f.readString(p)
		case inNumber:
			p = f.readNumber(p)
		default:
			if isSpace(c) || f.punctuate(c) {
				p = p[1:]
			}
		}
	}
	return p
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

// punctuate acts on a byte between names and values, and reports whether it has used it up.
func (f *Field) punctuate(c byte) bool {
	switch {
	case f.state == atStart && (c == 0xef || c == 0xbb || c == 0xbf || c == 0x1e): // a byte order mark, or RFC 7464's separator
	case f.state == atStart:
		f.state = atValue
		return false
	case f.state == atName && c == '"':
		f.state, f.text = inName, f.text[:0]
	case f.state == atColon && c == ':':
		f.enter(f.wanted)
	case f.state != atValue:
		f.state = over
	case len(f.path) == 0 && c == '"':
		f.state, f.text = inString, f.text[:0]
	case len(f.path) == 0 && (c == '-' || '0' <= c && c <= '9'):
		f.state, f.text = inNumber, f.text[:0]
		return false
	case len(f.path) > 0 && c == '{':
		f.state, f.skip = atName, -1
	case len(f.path) > 0 && c == '[' && f.path[0].index >= 0:
		f.skip = f.path[0].index
		f.enter(f.skip == 0)
	default:
		f.state = over
	}
	return true
}

// enter goes into the value that follows if it is on the path, and else past it.
func (f *Field) enter(wanted bool) {
	if f.state = inOther; wanted {
		f.state, f.path = atValue, f.path[1:]
	}
}

func (f *Field) readName(p []byte) []byte {
	const longestEscape = len(`\u0000`)
	name, end := f.path[0].name, f.stringEnd(p)
	if f.text = appendUpTo(f.text, p[:end], longestEscape*len(name)); end == len(p) {
		return nil
	}
	f.state, f.wanted = atColon, len(f.text) >= len(name) && string(unescape(f.text)) == name
	return p[end+1:]
}

func (f *Field) readString(p []byte) []byte {
	end := f.stringEnd(p)
	if f.text = appendUpTo(f.text, p[:end], MaxValue); len(f.text) > MaxValue {
		f.state, f.found = over, true
	} else if end < len(p) {
		f.state, f.found, f.text = over, true, unescape(f.text)
	}
	return p[end:]
}

func (f *Field) readNumber(p []byte) []byte {
	rest := bytes.TrimLeft(p, "0123456789+-.eE")
	if f.text = appendUpTo(f.text, p[:len(p)-len(rest)], MaxValue); len(rest) > 0 || len(f.text) > MaxValue {
		f.state, f.found = over, true
	}
	return rest
}

var structural = [256]bool{'"': true, ',': true, '{': true, '}': true, '[': true, ']': true}

// pass goes past a value that is not on the path, and the comma after it.
func (f *Field) pass(p []byte) []byte {
	for i := 0; i < len(p); i++ {
		if f.state == inOtherString {
			if i += f.stringEnd(p[i:]); i < len(p) {
				f.state = inOther
			}
			continue
		}
		switch c := p[i]; {
		case !structural[c]:
		case c == '"':
			f.state = inOtherString
		case c == '{' || c == '[':
			f.depth++
		case f.depth > 0:
			if c != ',' {
				f.depth--
			}
		case c != ',':
			f.state = over
			return nil
		case f.skip < 0:
			f.state = atName
			return p[i+1:]
		default:
			f.skip--
			f.enter(f.skip == 0)
			return p[i+1:]
		}
	}
	return nil
}

// stringEnd returns the index of the quote that ends the current string, or len(p).
func (f *Field) stringEnd(p []byte) int {
	from := 0
	if f.escaped {
		f.escaped, from = false, 1
	}
	for {
		end := len(p)
		if i := bytes.IndexByte(p[from:], '"'); i >= 0 {
			end = from + i
		}
		escaped := false
		for i := end - 1; i >= from && p[i] == '\\'; i-- {
			escaped = !escaped
		}
		if end == len(p) || !escaped {
			f.escaped = escaped
			return end
		}
		from = end + 1
	}
}

// unescape returns nothing for a broken string.
func unescape(text []byte) []byte {
	if bytes.IndexByte(text, '\\') < 0 {
		return text
	}
	var s string
	_ = json.Unmarshal(append(append([]byte{'"'}, text...), '"'), &s)
	return []byte(s)
}
