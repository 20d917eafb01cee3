package files

// A syntax tree takes some 200 bytes for each value, so none is built for more than
// maxObjectValues. A list that is longer is cut between its items, and read in batches.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/model/finding"
)

// batchSize is the text of the items that are parsed together.
const batchSize = 32 << 10

// countValues counts the marks that may start a value, also within text and comments.
// Each stands for three nodes at most.
func countValues(text []byte) (n int) {
	for _, mark := range []string{"\n", "\u0085", "\u2028", "\u2029", ",", "[", "{", "- ", "-\t", "? ", "?\t"} {
		n += bytes.Count(text, []byte(mark))
	}
	return n
}

// A span is a part of a document's text.
type span struct{ start, end int }

// A list is where a document's items are.
type list struct {
	batches []span
	// flow is set if the items are between brackets, which the batches leave out.
	flow bool
}

func (l *list) add(item span) {
	if last := len(l.batches) - 1; last >= 0 && item.end-l.batches[last].start <= batchSize {
		l.batches[last].end = item.end
	} else {
		l.batches = append(l.batches, item)
	}
}

// bulky matches the kinds that are seldom small, and that Limpet does not read.
var bulky = regexp.MustCompile(`(?m)^kind: (ConfigMap|CustomResourceDefinition)$`)

// chunk reads the text between two lines of "---".
func (d *decoder) chunk(text []byte) {
	defer panics.Compile.Recover(func() {
		f := panics.Finding(finding.Place{}, "the document that starts here cannot be read")
		d.report(f.Severity, f.Code, 1, "", f.Cause, f.Fix)
	})
	switch {
	case countValues(text) <= maxObjectValues:
		d.readText(text, typeMeta{})
	case startsAsJSON.Match(text):
		d.longJSON(text)
	default:
		l := kyamlItems(text)
		if l.batches == nil {
			l = blockItems(text)
		}
		if l.batches != nil || !bulky.Match(text) {
			d.readList(text, l)
		}
	}
}

func (d *decoder) readText(text []byte, implied typeMeta) {
	if countValues(text) > maxObjectValues {
		d.tooManyValues()
		return
	}
	for _, root := range d.parse(text) {
		if d.withinLimits(root) {
			d.document(root, implied)
		}
	}
}

func (d *decoder) tooManyValues() {
	d.report(finding.Error, CodeTooLarge, 1, "", fmt.Sprintf("the document or list item that starts here has more than %d values", maxObjectValues),
		`make it smaller; write many objects as kubectl get does, or with a line "---" between them`)
}

// readList reads what is around the items first: kubectl puts a list's kind after them.
func (d *decoder) readList(text []byte, l list) {
	if l.batches == nil {
		d.readText(text, typeMeta{})
		return
	}
	from, to := l.batches[0].start, l.batches[len(l.batches)-1].end
	if countValues(text[:from])+countValues(text[to:]) > maxObjectValues {
		d.tooManyValues()
		return
	}
	var implied typeMeta
	errorsBefore := d.reported[finding.Error]
	for _, root := range d.parse(slices.Concat(text[:from], bytes.Repeat(newline, bytes.Count(text[from:to], newline)), text[to:])) {
		if !d.withinLimits(root) {
			return
		}
		if root.Kind == yaml.MappingNode {
			kind, isList := strings.CutSuffix(scalar(root, "kind"), "List")
			items := member(root, "items") // which are what was cut out only if none is left
			if implied = (typeMeta{scalar(root, "apiVersion"), kind}); !isList || items == nil || len(items.Content) > 0 {
				d.tooManyValues()
				return
			}
		}
		d.document(root, typeMeta{})
	}
	if d.reported[finding.Error] > errorsBefore {
		return
	}
	d.eachBatch(text, l, func(batch []byte) {
		if l.flow {
			batch = slices.Concat([]byte("["), batch, []byte("]"))
		}
		d.readText(batch, implied)
	})
}

// eachBatch sets d.offset for each batch in turn.
func (d *decoder) eachBatch(text []byte, l list, read func([]byte)) {
	defer func(offset int) { d.offset = offset }(d.offset)
	counted := 0
	for _, batch := range l.batches {
		if d.givenUp() {
			return
		}
		d.offset, counted = d.offset+bytes.Count(text[counted:batch.start], newline), batch.start
		read(text[batch.start:batch.end])
	}
}

// blockItems finds the items that start with a dash: those of the document itself, or of its field items.
func blockItems(text []byte) (l list) {
	expected, indent := true, -1
	var item span
	for line := range bytes.Lines(text) {
		content := bytes.TrimLeft(line, " ")
		depth, at := len(line)-len(content), item.end
		content = bytes.TrimSpace(content)
		dash := string(content) == "-" || bytes.HasPrefix(content, []byte("- "))
		switch {
		case len(content) == 0 || content[0] == '#' || at == 0 && string(content) == "---":
		case indent < 0 && expected && dash:
			indent, item.start = depth, at
		case indent < 0:
			key, _, _ := bytes.Cut(content, []byte(" #"))
			expected = depth == 0 && string(bytes.TrimSpace(key)) == "items:"
		case depth == indent && dash:
			l.add(item)
			item.start = at
		case depth <= indent:
			l.add(item)
			return l
		}
		item.end += len(line)
	}
	if indent >= 0 {
		l.add(item)
	}
	return l
}

// kyamlItems finds the items in what kubectl get -o kyaml writes.
func kyamlItems(text []byte) list {
	const first, next, last = "\n  items: [{\n", "\n  }, {\n", "\n  }],\n"
	l, start, end := list{flow: true}, bytes.Index(text, []byte(first)), 0
	if start >= 0 {
		end = start + bytes.Index(text[start:], []byte(last))
	}
	if start < 0 || end < start+len(first) {
		return l
	}
	for start += len(first) - len("{\n"); ; {
		size := bytes.Index(text[start:end], []byte(next))
		if size < 0 {
			l.add(span{start, end + len("\n  }")})
			return l
		}
		l.add(span{start, start + size + len("\n  }")})
		start += size + len(next) - len("{\n")
	}
}

// longJSON reads a stream of values, each of which may be a list.
func (d *decoder) longJSON(text []byte) {
	var stream list
	values := json.NewDecoder(bytes.NewReader(text))
	for {
		value, err := nextValue(values)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			at, cause := len(text), "the text ends before the object does"
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				at, cause = min(int(syntax.Offset), at), err.Error()
			}
			d.invalidJSON(&jsonError{1 + bytes.Count(text[:at], newline), cause})
			return
		}
		stream.add(value)
	}
	d.eachBatch(text, stream, func(batch []byte) {
		if countValues(batch) <= maxObjectValues {
			d.readText(batch, typeMeta{})
		} else { // it is too long to be more than one value
			d.readList(batch, jsonItems(batch))
		}
	})
}

// jsonItems finds the elements of a valid value: of the array that it is, or of its member items.
func jsonItems(text []byte) list {
	l, tokens := list{flow: true}, json.NewDecoder(bytes.NewReader(text))
	token, _ := tokens.Token()
	for token == json.Delim('{') && tokens.More() {
		if key, _ := tokens.Token(); key == "items" {
			token, _ = tokens.Token()
			break
		}
		if _, err := nextValue(tokens); err != nil {
			return l
		}
	}
	for token == json.Delim('[') && tokens.More() {
		item, err := nextValue(tokens)
		if err != nil {
			return list{}
		}
		l.add(item)
	}
	return l
}

// nextValue passes over a value, and returns where it is.
func nextValue(values *json.Decoder) (span, error) {
	var size valueSize
	err := values.Decode(&size)
	end := int(values.InputOffset())
	return span{end - int(size), end}, err
}

type valueSize int

func (s *valueSize) UnmarshalJSON(text []byte) error {
	*s = valueSize(len(text))
	return nil
}
