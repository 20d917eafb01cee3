package route

import "iter"

// All yields each name with what serves it, in no order.
func (n *Names[T]) All() iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for name, v := range n.exact {
			if !yield(name, v) {
				return
			}
		}
		for _, wildcards := range [...]map[string]T{n.oneLabel, n.anyDepth} {
			for suffix, v := range wildcards {
				if !yield("*"+suffix, v) {
					return
				}
			}
		}
	}
}

// All yields every rule.
func (t *Paths[R]) All(yield func(*R) bool) { t.each(yield) }

func (t *Paths[R]) each(yield func(*R) bool) bool {
	for _, r := range t.rules {
		if !yield(r.rule) {
			return false
		}
	}
	for _, child := range t.children {
		if !child.each(yield) {
			return false
		}
	}
	return true
}
