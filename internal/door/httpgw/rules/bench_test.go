package rules

import (
	"fmt"
	"io"
	"regexp"
	"testing"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
)

// repeat returns a function that sends the request again, as a keep-alive connection does.
func (g *gateway) repeat(request string, fields ...string) func() {
	original := g.request(request, fields...)
	req, header, response := new(message.Request), make(message.Header, 0, 16), make(message.Header, 0, 4)
	return func() {
		*req = *original
		req.Header, response = append(header[:0], original.Header...), response[:0]
		if g.x.Begin(g.router, req) != Forward {
			g.t.Fatalf("%s: %s", request, g.x.Body)
		}
		g.x.Response(200, &response)
		g.x.End(200, 100, 100, nil)
	}
}

func TestCommonPathsDoNotAllocate(t *testing.T) {
	g, joined := newGateway(t, Options{Trusted: trusted}), keyed(snapshot.Joined, "")
	joined.Sources[0].Pair = &[2]snapshot.Source{{Kind: snapshot.JWT, Name: "a"}, {Kind: snapshot.HostName}}
	g.serve(to("/rooms", "web", keyed(snapshot.Path, "/rooms/{key}")), to("/q", "web", keyed(snapshot.Query, "room")), to("/jwt", "web", joined), to("/", "web", byCookie()))
	cookie := g.get("/").cookie()
	g.peer = "10.0.0.1:1"
	for name, send := range map[string]func(){
		"cookie":  g.repeat("/", "Cookie: a=b; "+cookie),
		"split":   g.repeat("/", "cookie: a=b", "cookie: "+cookie),
		"path":    g.repeat("http://Example.COM:8080/rooms/%37/../7"),
		"joined":  g.repeat("/jwt", "Authorization: Bearer e30.eyJhIjoiYiJ9.c2ln"),
		"query":   g.repeat("/q?a=1&room=a%20b"),
		"proxied": g.repeat("/", "Cookie: "+cookie, "X-Forwarded-For: 198.51.100.1, 10.0.0.2", "X-Forwarded-Proto: https"),
	} {
		if n := testing.AllocsPerRun(100, send); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}

func BenchmarkExchange(b *testing.B) {
	for name, log := range map[string]io.Writer{"cookie": nil, "cookie-logged": io.Discard} {
		b.Run(name, func(b *testing.B) {
			g := newGateway(b, Options{AccessLog: log})
			g.serve(to("/", "web", byCookie()))
			send := g.repeat("/", "Cookie: "+g.get("/").cookie(), "Accept: */*")
			for b.Loop() {
				send()
			}
		})
	}
}

func BenchmarkRouting(b *testing.B) {
	for _, n := range []int{1, 10_000} {
		var hosts, prefixes, regexes snapshot.Site
		prefixes.Hosts, regexes.Hosts = make([]snapshot.Host, 1), make([]snapshot.Host, 1)
		for i := n - 1; i >= 0; i-- {
			path := fmt.Sprintf("/service-%d", i)
			hosts.Hosts = append(hosts.Hosts, snapshot.Host{Name: fmt.Sprintf("host-%d.example", i), Rules: []*snapshot.Rule{to("/", "web")}})
			prefixes.Hosts[0].Rules = append(prefixes.Hosts[0].Rules, to(path, "web"))
			r := to("", "web")
			r.Match = snapshot.Match{PathKind: snapshot.PathRegex, Regex: regexp.MustCompile("(?i)^(?:" + path + "(/|$)(.*))")}
			regexes.Hosts[0].Rules = append(regexes.Hosts[0].Rules, r)
		}
		for name, site := range map[string]*snapshot.Site{"hosts": &hosts, "prefixes": &prefixes, "regexes": &regexes} {
			b.Run(fmt.Sprintf("%s=%d", name, n), func(b *testing.B) {
				g := newGateway(b, Options{})
				g.router = g.rules.Compile(site)
				send := g.repeat("http://host-0.example/service-0/items")
				for b.Loop() {
					send()
				}
			})
		}
	}
}
