package snapshot

import (
	"testing"

	"limpet.dev/limpet/affinity"
)

func TestPodSelector(t *testing.T) {
	pool := affinity.NewPool("x/web", affinity.Options{})
	pool.Update([]affinity.Pod{{Name: "x/web-1"}, {Name: "x/web-10"}})
	host := PodSelector{From: PodFromHost, Prefix: "app-", Suffix: ".example.com", Ordinal: true}
	path := PodSelector{From: PodFromPath, Prefix: "/pods/"}
	inner := PodSelector{From: PodFromPath, Prefix: "/shard-", Suffix: "x/api", Ordinal: true}
	for _, c := range []struct {
		selector        PodSelector
		name, pod, rest string
	}{
		{host, "app-10.example.com", "x/web-10", ""},
		{host, "app-01.example.com", "", ""},
		{host, "web-1.example.com", "", ""},
		{path, "/pods/web-1", "x/web-1", ""},
		{path, "/pods/web-10/a/b", "x/web-10", "/a/b"},
		{path, "/pods/", "", ""},
		{inner, "/shard-1x/api/v1", "x/web-1", "/v1"},
		{inner, "/shard-1x/apiv1", "", ""},
	} {
		m, rest := c.selector.Find(pool, c.name, c.name)
		if (m == nil) != (c.pod == "") || m != nil && (m.Name() != c.pod || c.selector.From == PodFromPath && rest != c.rest) {
			t.Errorf("%s: got %v and %q", c.name, m, rest)
		}
	}
}
