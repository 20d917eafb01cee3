package files

import (
	"fmt"
	"iter"

	"go.yaml.in/yaml/v3"

	"limpet.dev/limpet/internal/model/finding"
)

// withinLimits refuses a document that nests too deeply or that aliases inflate,
// before anything expands them. Later walks may then recurse freely.
func (d *decoder) withinLimits(root *yaml.Node) bool {
	const nodeSize = 16
	var walk func(n, alias *yaml.Node, depth int) bool
	walk = func(n, alias *yaml.Node, depth int) bool {
		if alias != nil {
			if d.growth += nodeSize + len(n.Value); d.growth > maxAliasGrowth {
				d.report(finding.Error, CodeTooLarge, alias.Line, "",
					fmt.Sprintf("aliases add more than %d MiB to the file", maxAliasGrowth>>20), "use fewer aliases, or split the file")
				return false
			}
		}
		if depth > maxDepth {
			d.report(finding.Error, CodeTooLarge, n.Line, "",
				fmt.Sprintf("values nest more than %d deep", maxDepth), "nest less, and let no anchor contain an alias of itself")
			return false
		}
		if n.Kind == yaml.AliasNode {
			if alias == nil {
				alias = n
			}
			return walk(n.Alias, alias, depth+1)
		}
		for _, child := range n.Content {
			if !walk(child, alias, depth+1) {
				return false
			}
		}
		return true
	}
	return walk(root, nil, 0)
}

func resolve(n *yaml.Node) *yaml.Node {
	for n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func isMerge(key *yaml.Node) bool { return key.Tag == "!!merge" }

// pairs yields a mapping's keys and values, those of "<<" first. Of two with one
// key, the later counts.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) { yieldPairs(n, yield) }
}

func yieldPairs(n *yaml.Node, yield func(key, value *yaml.Node) bool) bool {
	if n = resolve(n); n.Kind == yaml.SequenceNode { // <<: [*a, *b], where a outranks b
		for i := len(n.Content) - 1; i >= 0; i-- {
			if !yieldPairs(n.Content[i], yield) {
				return false
			}
		}
		return true
	}
	for i := 0; i+1 < len(n.Content); i += 2 {
		if isMerge(n.Content[i]) && !yieldPairs(n.Content[i+1], yield) {
			return false
		}
	}
	for i := 0; i+1 < len(n.Content); i += 2 {
		if !isMerge(n.Content[i]) && !yield(resolve(n.Content[i]), resolve(n.Content[i+1])) {
			return false
		}
	}
	return true
}

// member returns the value of a key, or nil if n is no mapping with that key.
func member(n *yaml.Node, name string) (found *yaml.Node) {
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	for key, value := range pairs(n) {
		if key.Value == name {
			found = value
		}
	}
	return found
}

// scalar returns the text of a member, or "".
func scalar(n *yaml.Node, name string) string {
	if n = member(n, name); n == nil || isNull(n) {
		return ""
	}
	return n.Value
}

// describe says what a node is, for a message.
func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case isText(n):
		return "the text " + quote(n.Value)
	case n.ShortTag() == "!!bool":
		return "the boolean " + n.Value
	}
	return "the number " + n.Value[:min(len(n.Value), 30)]
}

func isText(n *yaml.Node) bool {
	switch n.ShortTag() {
	case "!!int", "!!float", "!!bool", "!!null":
		return false
	}
	return n.Kind == yaml.ScalarNode
}
