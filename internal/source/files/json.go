package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

type jsonError struct {
	line  int
	cause string
}

// parseJSON builds the tree that the YAML parser would. That parser refuses some
// JSON: escaped surrogate pairs, and the streams of objects that jq writes.
func parseJSON(text []byte) ([]*yaml.Node, *jsonError) {
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	open := []*yaml.Node{{}} // the first holds the roots
	line, counted := 1, int64(0)
	for {
		token, err := tokens.Token()
		line += bytes.Count(text[counted:tokens.InputOffset()], newline)
		counted = tokens.InputOffset()
		switch {
		case errors.Is(err, io.EOF) && len(open) == 1:
			return open[0].Content, nil
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil, &jsonError{line, "the text ends before the object does"}
		case err != nil:
			return nil, &jsonError{line, err.Error()}
		}

		n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: line}
		switch token := token.(type) {
		case json.Delim:
			switch token {
			case '{':
				n.Kind, n.Tag = yaml.MappingNode, "!!map"
			case '[':
				n.Kind, n.Tag = yaml.SequenceNode, "!!seq"
			default:
				open = open[:len(open)-1]
				continue
			}
		case string:
			n.Tag, n.Value, n.Style = "!!str", token, yaml.DoubleQuotedStyle
		case bool:
			n.Tag, n.Value = "!!bool", strconv.FormatBool(token)
		case json.Number:
			if n.Tag, n.Value = "!!int", token.String(); strings.ContainsAny(n.Value, ".eE") {
				n.Tag = "!!float"
			}
		}
		parent := open[len(open)-1]
		parent.Content = append(parent.Content, n)
		if n.Kind != yaml.ScalarNode {
			open = append(open, n)
		}
		if len(open) > 2*maxDepth {
			return open[0].Content, nil // deep enough for withinLimits to refuse it
		}
	}
}
