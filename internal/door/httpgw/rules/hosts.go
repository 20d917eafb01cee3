package rules

import (
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/message"
)

// maxHost is the longest DNS name with its dot and a port.
const maxHost = 253 + len(".:65535")

// names finds what serves a host name: the exact name, else the longest
// wildcard, else the empty name.
type names[T any] struct {
	exact map[string]T
	// These two are by the suffix after the star, with its dot.
	oneLabel, anyDepth map[string]T
}

func (n *names[T]) table(name string, anyDepth bool) (*map[string]T, string) {
	switch suffix, wild := strings.CutPrefix(name, "*"); {
	case !wild:
		return &n.exact, name
	case anyDepth:
		return &n.anyDepth, suffix
	default:
		return &n.oneLabel, suffix
	}
}

func (n *names[T]) get(name string, anyDepth bool) (T, bool) {
	table, key := n.table(name, anyDepth)
	v, ok := (*table)[key]
	return v, ok
}

func (n *names[T]) set(name string, anyDepth bool, v T) {
	table, key := n.table(name, anyDepth)
	if *table == nil {
		*table = map[string]T{}
	}
	(*table)[key] = v
}

func (n *names[T]) find(host string) T {
	if v, ok := n.exact[host]; ok {
		return v
	}
	if i := strings.IndexByte(host, '.'); i > 0 {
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

var (
	nameBytes    = byteSet(lowerCase + digits + "-._~")
	addressBytes = byteSet("abcdefABCDEF" + digits + ":.")
	digitBytes   = byteSet(digits)
)

// splitHost returns a Host header's name, in lower case and without a final dot,
// and its port, which may be empty.
func (x *Exchange) splitHost(header string) (name, port string, ok bool) {
	if len(header) > maxHost {
		return "", "", false
	}
	name = header
	if i := strings.LastIndexByte(header, ':'); i >= 0 && header[len(header)-1] != ']' {
		name, port = header[:i], header[i+1:]
	}
	if len(port) > len("65535") || !digitBytes.all(port) {
		return "", "", false
	}
	if name = strings.TrimSuffix(name, "."); nameBytes.all(name) {
		return name, port, !strings.HasSuffix(name, ".")
	}
	start := len(x.buf)
	for i := range len(name) {
		x.buf = append(x.buf, message.Lower(name[i]))
	}
	name = view(x.since(start))
	if len(name) > 2 && name[0] == '[' && name[len(name)-1] == ']' {
		return name, port, addressBytes.all(name[1 : len(name)-1])
	}
	return name, port, nameBytes.all(name) && !strings.HasSuffix(name, ".")
}
