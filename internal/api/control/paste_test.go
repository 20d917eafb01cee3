package control

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/internal/session/pools"
)

var pasted = map[string]string{
	"7":                                     "key",
	"YQ==":                                  "key",
	"docs/a.md":                             "key",
	"team a=b":                              "key",
	"203.0.113.9:80":                        "client key",
	"[2001:db8::1]":                         "client key",
	"HTTPS://a.test/rooms/7?x=1":            "url key",
	"a.test/rooms/7":                        "url key",
	"/rooms/7":                              "url key",
	"next=https://a.test/":                  "cookie key",
	"Cookie: a=b; c=d":                      "cookie",
	"cookie:7":                              "cookie key",
	"1" + strings.Repeat("A", cookie.Len-1): "cookie key",
	strings.Repeat("ab", 16):                "key digest",
}

func TestTheKindOfAValueIsDetected(t *testing.T) {
	for value, want := range pasted {
		possible, err := readings(KindAny, value)
		var kinds []string
		for _, r := range possible {
			kinds = append(kinds, string(r.kind))
		}
		if got := strings.Join(kinds, " "); got != want || err != nil {
			t.Errorf("%q is read as %q, %v; want %q", value, got, err, want)
		}
	}
}

// FuzzPasted takes any text through the parser, and on through a route for each kind of source.
func FuzzPasted(f *testing.F) {
	for value := range pasted {
		f.Add(uint8(0), value)
	}
	registry := pools.New(pools.Options{Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()})
	pool := registry.Pool("default/web")
	pool.Update([]affinity.Pod{{Name: "default/web-0", State: affinity.Ready}}) // it has no address to be dialled
	var all []*snapshot.Rule
	for kind := range snapshot.Hocuspocus + 1 {
		source := snapshot.Source{Kind: kind, Name: "a"}
		switch kind {
		case snapshot.Path:
			source.Name = "/rooms/{key...}"
		case snapshot.Joined:
			source.Pair = &[2]snapshot.Source{{Kind: snapshot.ClientIP}, {Kind: snapshot.AppCookie, Name: "a"}}
		}
		policy := snapshot.Policy{Sources: []snapshot.Source{source}, Cookie: snapshot.Cookie{Name: "a"}}
		all = append(all, &snapshot.Rule{Match: snapshot.Match{Path: "/"}, Backends: []snapshot.Backend{{Target: snapshot.Target{Pool: pool.Name(), Policy: policy}, Weight: 1}}})
	}
	door := httpgw.New(httpgw.Options{Rules: rules.New(rules.Options{Pools: registry})})
	f.Cleanup(func() { _ = door.Shutdown(f.Context()) })
	door.Apply(&snapshot.Snapshot{Site: snapshot.Site{Hosts: []snapshot.Host{{Rules: all}}}})
	s := &Server{Pools: registry, Cookies: cookie.Random(), Doors: []lookup.Door{door}}

	kinds := []Kind{KindAny, KindKey, KindClient, KindCookie, KindURL, KindDigest}
	f.Fuzz(func(t *testing.T, kind uint8, value string) {
		found, err := s.where(t.Context(), Query{Pool: "web", Kind: kinds[int(kind)%len(kinds)], Value: value})
		if err != nil && !isRefusal(err) || err == nil && len(found.Locations) == 0 || pool.Stats() != (affinity.Stats{}) {
			t.Fatalf("got %+v, %v, and the pool has %+v", found, err, pool.Stats())
		}
		for _, l := range found.Locations {
			if l.Outcome == OutcomeHit || l.Why == "" {
				t.Errorf("in an empty pool: %+v", l)
			}
		}
	})
}
