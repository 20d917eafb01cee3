package files

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"limpet.dev/limpet/internal/model/finding"
)

// chunks yields each document that has content, and the number of lines before it.
// Like kubectl it cuts at each "---", so one document's syntax error does not hide the others.
func chunks(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		var start, end, startLine, endLine int
		content := false
		for line := range bytes.Lines(text) {
			rest, marker := bytes.CutPrefix(line, []byte("---"))
			if marker && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n') {
				if content && !yield(startLine, text[start:end]) {
					return
				}
				start, startLine, content = end, endLine, false
			} else {
				rest = line
			}
			if rest = bytes.TrimSpace(rest); len(rest) > 0 && rest[0] != '#' && line[0] != '%' {
				content = true
			}
			end += len(line)
			endLine++
		}
		if content {
			yield(startLine, text[start:])
		}
	}
}

var startsAsJSON = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)

func (d *decoder) parse(chunk []byte) []*yaml.Node {
	var jsonErr *jsonError
	if startsAsJSON.Match(chunk) {
		var roots []*yaml.Node
		if roots, jsonErr = parseJSON(chunk); jsonErr == nil {
			return roots
		}
	}
	roots, err := parseYAML(chunk)
	switch {
	case err == nil:
		return roots
	case jsonErr != nil:
		d.invalidJSON(jsonErr)
	default:
		d.syntaxError(chunk, err)
	}
	return nil
}

func (d *decoder) invalidJSON(err *jsonError) {
	d.report(finding.Error, CodeSyntax, err.line, "", "invalid JSON: "+err.cause, "check the commas, quotes and brackets up to this line")
}

func parseYAML(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for parser := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := parser.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// maxSearched is the largest document that is parsed again to find a faulty line.
const maxSearched = 256 << 10

func (d *decoder) syntaxError(chunk []byte, err error) {
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	line = max(line, 1)
	fix := "check the indentation, quotes and brackets on this line and the one before"
	if len(chunk) <= maxSearched && d.reported[finding.Error] < maxFindings {
		// The parser names the line where the enclosing block starts, or none. The
		// faulty line is the first with which it fails in the same way.
		lines := slices.Collect(bytes.Lines(chunk))
		i := sort.Search(len(lines)-1, func(i int) bool {
			_, e := parseYAML(bytes.Join(lines[:i+1], nil))
			return e != nil && e.Error() == err.Error()
		})
		line = i + 1
		switch text := strings.TrimLeft(string(lines[i]), " "); {
		case strings.HasPrefix(text, "\t"):
			fix = "indent with spaces, not tabs"
		case strings.Contains(string(lines[max(i-1, 0)])+text, "\u00a0"):
			fix = "replace the no-break spaces, which come with text copied from a web page, by plain ones"
		case strings.Contains(text, "{{"):
			fix = renderFirst
		case strings.HasPrefix(parts[2], "unknown anchor"):
			fix = "define the anchor earlier in this document, or in a very long list in this item; put text that starts with * in quotes"
		case strings.Contains(text, " *"):
			fix = `put a value that starts with * in quotes, as in "*.example.com"`
		}
	}
	d.report(finding.Error, CodeSyntax, line, "", "invalid YAML: "+parts[2], fix)
}

const renderFirst = "this looks like a template: render it first, as with helm template"
