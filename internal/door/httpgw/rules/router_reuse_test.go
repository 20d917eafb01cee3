package rules

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

type anyPools struct{}

func (anyPools) Pool(name string) *affinity.Pool { return affinity.NewPool(name, affinity.Options{}) }

// hostTo has a rule for each pool. Those whose name starts with c issue a cookie.
func hostTo(name string, pools ...string) snapshot.Host {
	h := snapshot.Host{Name: name}
	for _, pool := range pools {
		b := snapshot.Backend{Weight: 1, Target: snapshot.Target{Pool: pool}}
		if strings.HasPrefix(pool, "c") {
			b.Policy = snapshot.Policy{Sources: []snapshot.Source{{Kind: snapshot.IssuedCookie}}, Cookie: snapshot.Cookie{Name: "s", Path: "/"}}
		}
		h.Rules = append(h.Rules, &snapshot.Rule{Match: snapshot.Match{Path: "/" + pool}, Backends: []snapshot.Backend{b}})
	}
	return h
}

func TestTheNextRouterPreparesOnlyWhatHasChanged(t *testing.T) {
	a, b, c, d, e := hostTo("a", "c1"), hostTo("b", "c1", "c2"), hostTo("c", "c2", "p"), hostTo("d", "p", "q"), hostTo("e", "c3")
	first := New(Options{Pools: anyPools{}}).Compile(&snapshot.Site{Hosts: []snapshot.Host{a, b, c, d, e}})
	for _, test := range []struct {
		name         string
		hosts        []snapshot.Host
		kept, meters string
	}{
		{"nothing", []snapshot.Host{a, b, c, d, e}, "a b c d e", "c1 c2 c3 p q"},
		{"a host without cookies", []snapshot.Host{a, b, c, hostTo("d", "p", "r"), e}, "a b c e", "c1 c2 c3 p r"},
		{"a cookie, and those that know of it", []snapshot.Host{hostTo("a", "c1"), b, c, d, e}, "d e", "c1 c2 c3 p q"},
		{"a cookie that has gone", []snapshot.Host{b, c, d, e}, "d e", "c1 c2 c3 p q"},
		{"the last host of a pool", []snapshot.Host{a, b, c, e}, "a b c e", "c1 c2 c3 p"},
		{"a new cookie for a pool", []snapshot.Host{a, b, c, d, e, hostTo("f", "c3")}, "a b c d", "c1 c2 c3 p q"},
	} {
		next := first.Next(&snapshot.Site{Hosts: test.hosts})
		var kept []string
		for _, h := range test.hosts {
			if now := next.hosts.Find(h.Name); now == nil {
				t.Errorf("%s: no host %s", test.name, h.Name)
			} else if now == first.hosts.Find(h.Name) {
				kept = append(kept, h.Name)
			}
		}
		if got := len(maps.Collect(next.hosts.All())); got != len(test.hosts) {
			t.Errorf("%s: %d hosts, want %d", test.name, got, len(test.hosts))
		}
		if got := strings.Join(kept, " "); got != test.kept {
			t.Errorf("%s: kept %q, want %q", test.name, got, test.kept)
		}
		if got := strings.Join(slices.Sorted(maps.Keys(next.meters)), " "); got != test.meters {
			t.Errorf("%s: meters of %q, want %q", test.name, got, test.meters)
		}
	}
}
