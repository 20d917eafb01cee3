package rules

import (
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/model/snapshot"
)

func numberListeners(names []string) *route.Names[int] {
	if !slices.ContainsFunc(names, func(name string) bool { return name != "" }) {
		return nil
	}
	listeners := new(route.Names[int])
	for i, name := range names {
		listeners.Set(name, true, i+1)
	}
	return listeners
}

// isMisdirected reports whether the request's host belongs to another HTTPS listener than its connection's
// SNI name. r is its rule, if it has one. An Ingress's rule belongs to no listener, and a proxy may send no name.
func (x *Exchange) isMisdirected(r *rule) bool {
	name := x.req.Head.Conn.ServerName
	if name == "" || name == x.req.Host || r != nil && r.Match.Only != snapshot.HTTPS {
		return false
	}
	listener := x.router.listeners.Find(x.req.Host)
	return listener != 0 && listener != x.router.listeners.Find(name)
}
