package rules

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/lookup"
)

// byURL routes the question's URL. One without a host is tried at every host.
func (l *look) byURL(ctx context.Context, routers []*Router) {
	if l.URL.Host != "" {
		x, step := l.route(routers, l.URL.Host)
		l.fromRoute(ctx, x, step)
		return
	}
	for _, router := range routers {
		for _, name := range slices.Sorted(maps.Keys(maps.Collect(router.hosts.All()))) {
			if x, step := l.route([]*Router{router}, strings.Replace(name, "*", "any", 1)); step == next {
				l.fromRoute(ctx, x, step)
			}
		}
	}
}

// route returns the exchange of the first router that has a rule for the URL, or else that of the last.
func (l *look) route(routers []*Router, host string) (x *Exchange, step Step) {
	withTLS := []bool{true, false}
	if scheme := l.URL.Scheme; scheme != "" {
		withTLS = []bool{scheme == "https" || scheme == "wss"}
	}
	for _, router := range routers {
		for _, tls := range withTLS {
			head := l.head()
			head.Conn.TLS, head.Host, head.Path = tls, text.Bytes(host), text.Bytes(cmp.Or(l.URL.EscapedPath(), "/"))
			if l.URL.RawQuery != "" {
				head.Query = text.Bytes("?" + l.URL.RawQuery)
			}
			x = &Exchange{}
			x.router = router
			if step = x.route(head); x.refused != noRoute {
				return x, step
			}
		}
	}
	return x, step
}

func (l *look) fromRoute(ctx context.Context, x *Exchange, step Step) {
	if step != next {
		l.add(x, answered(x, lookup.Answer{}))
		return
	}
	l.follow(ctx, x, lookup.Answer{})
}
