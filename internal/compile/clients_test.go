package compile

import (
	"slices"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/gatewayapi"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

func TestEachRouteThatGetsAProxysAddressIsNamed(t *testing.T) {
	const byAddress, gateway = "limpet.dev/affinity: client-ip", "apiVersion: gateway.networking.k8s.io/v1\nkind: "
	route := func(name, listener string) string {
		return gateway + "HTTPRoute\n" + metaOf("a/"+name, "") +
			"\nspec: {parentRefs: [{name: g, sectionName: " + listener + "}], hostnames: [" + name + ".test], rules: [{backendRefs: [{name: web, port: 80}]}]}"
	}
	set := setOf(t,
		serviceDoc("a/web", byAddress, "ports: [{port: 80}]"),
		serviceDoc("a/udp", byAddress+`, limpet.dev/listen: "1000/udp"`, "ports: [{port: 1000, protocol: UDP}]"),
		ingressDoc("a/passthrough", `limpet.dev/tls-passthrough: "true"`, rulesFor("db.test", "/")),
		gateway+"GatewayClass\nmetadata: {name: c}\nspec: {controllerName: limpet.dev/gateway}",
		gateway+"Gateway\n"+metaOf("a/g", "")+"\nspec: {gatewayClassName: c, listeners: [{name: http, port: 80, protocol: HTTP}, {name: other, port: 81, protocol: HTTP}]}",
		route("main", "http"), route("extra", "other"),
	)
	none, err := clientaddr.ParseDirect([]string{"none"})
	process.Check(t, err)
	proxy, err := clientaddr.ParseTrusted([]string{"10.0.0.0/8"})
	process.Check(t, err)
	trusting := clientaddr.Clients{Trusted: proxy, Direct: none}
	for name, c := range map[string]struct {
		clients ClientOptions
		want    string
	}{
		"direct clients":           {ClientOptions{}, ""},
		"no trusted proxy":         {ClientOptions{HTTP: clientaddr.Clients{Direct: none}}, "extra main passthrough udp"},
		"X-Forwarded-For alone":    {ClientOptions{HTTP: trusting}, "passthrough udp"},
		"PROXY headers on streams": {ClientOptions{HTTP: trusting, ProxyStreams: true}, "passthrough"},
		"PROXY headers on HTTPS":   {ClientOptions{HTTP: trusting, ProxyPassthroughs: true}, "udp"},
	} {
		var got []string
		for _, f := range Compile(set, Options{FromFiles: true, Gateway: gatewayapi.Options{Ports: func(port uint16) bool { return port == 81 }}, Clients: c.clients}).Findings {
			if got = append(got, f.Object.Name); f.Code != dialect.CodeClientHidden {
				t.Errorf("%s: %v", name, f)
			}
		}
		if slices.Sort(got); strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
