package compile

import (
	"testing"

	"limpet.dev/limpet/internal/model/finding"
)

func TestSourcesThatCannotWorkAreReported(t *testing.T) {
	route := ingressDoc("default/a", "", rulesFor("a.example.com", "/"))
	other := func(annotations string) string {
		return ingressDoc("default/b", annotations, rulesFor("b.example.com", "/"))
	}
	for _, c := range []struct {
		service string
		routes  []string
		want    []string
	}{
		{`limpet.dev/affinity: "header:X", limpet.dev/listen: "1000-1001:80-81"`, nil, []string{"header:X, which a TCP port cannot read"}},
		{`limpet.dev/affinity: "mqtt", limpet.dev/listen: "80,82/udp"`, nil, []string{"mqtt, which a UDP port cannot read"}},
		{`limpet.dev/affinity: "header:X,client-ip", limpet.dev/listen: "80"`, nil, nil},
		{`limpet.dev/affinity: mcp`, []string{other(`limpet.dev/tls-passthrough: "true"`)}, []string{"mcp, which TLS passthrough cannot read"}},
		{`limpet.dev/affinity: "cookie,header:X"`, []string{route}, []string{"put cookie last"}},
		{`limpet.dev/affinity: "learn-json:id"`, []string{route}, []string{"reads responses only"}},
		{`limpet.dev/affinity: "learn-json:id"`, []string{route, other(`limpet.dev/affinity: "path:/{key}"`)}, nil},
		{`limpet.dev/affinity: mcp, limpet.dev/on-missing-key: reject`, []string{route}, []string{"has none yet, and is rejected"}},
		{`limpet.dev/affinity: mcp`, []string{route, other(`limpet.dev/on-missing-key: reject`)}, nil},
		{"", []string{other(`limpet.dev/on-missing-key: reject`)}, []string{"no key can be missing"}},
	} {
		t.Run(c.service, func(t *testing.T) {
			result := Compile(setOf(t, append(c.routes, serviceDoc("default/web", c.service, ""))...), allClasses)
			expectFindings(t, result.Findings, c.want...)
		})
	}
}

func TestAKeyThatNoRouteReadsIsReported(t *testing.T) {
	set := setOf(t,
		serviceDoc("x/dns", `limpet.dev/affinity: "jwt:sub"`, "clusterIP: None"),
		serviceDoc("x/node", `limpet.dev/affinity: "header:X"`, ""),
		serviceDoc("x/address", `limpet.dev/affinity: client-ip`, ""),
		serviceDoc("x/routed", `limpet.dev/affinity: "header:X"`, ""),
	)
	expectFindings(t, UnroutedKeys(set, func(_ finding.Ref, pool string) bool { return pool == "x/routed" }),
		"the DNS door cannot read jwt:sub", "the node agent cannot read header:X")
}
