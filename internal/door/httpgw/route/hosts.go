// Package route finds the rule of a request, by its host and then by its path and other matches.
package route

import (
	"maps"
	"strings"
)

// Names finds what serves a host name: the exact name, else the longest
// wildcard, else the empty name.
type Names[T any] struct {
	exact map[string]T
	// These two are by the suffix after the star, with its dot.
	oneLabel, anyDepth map[string]T
}

func (n *Names[T]) table(name string, anyDepth bool) (*map[string]T, string) {
	switch suffix, wild := strings.CutPrefix(name, "*"); {
	case !wild:
		return &n.exact, name
	case anyDepth:
		return &n.anyDepth, suffix
	default:
		return &n.oneLabel, suffix
	}
}

// Clone returns a copy that can be changed.
func (n *Names[T]) Clone() Names[T] {
	return Names[T]{maps.Clone(n.exact), maps.Clone(n.oneLabel), maps.Clone(n.anyDepth)}
}

// Delete undoes Set.
func (n *Names[T]) Delete(name string, anyDepth bool) {
	table, key := n.table(name, anyDepth)
	delete(*table, key)
}

// Get returns what has been set for that very name.
func (n *Names[T]) Get(name string, anyDepth bool) (T, bool) {
	table, key := n.table(name, anyDepth)
	v, ok := (*table)[key]
	return v, ok
}

// Set says what serves a name, which may be *.name, or empty.
func (n *Names[T]) Set(name string, anyDepth bool, v T) {
	table, key := n.table(name, anyDepth)
	if *table == nil {
		*table = map[string]T{}
	}
	(*table)[key] = v
}

// Find returns what serves a host, or the zero value.
func (n *Names[T]) Find(host string) T {
	if v, ok := n.exact[host]; ok {
		return v
	}
	if i := strings.IndexByte(host, '.'); i > 0 && len(n.oneLabel)+len(n.anyDepth) > 0 {
		if v, ok := n.oneLabel[host[i:]]; ok {
			return v
		}
		for ; i < len(host) && len(n.anyDepth) > 0; i++ {
			if host[i] != '.' {
				continue
			}
			if v, ok := n.anyDepth[host[i:]]; ok {
				return v
			}
		}
	}
	return n.exact[""]
}
