package compile

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var updateTable = flag.Bool("update-compatibility", false, "rewrite the table in docs/compatibility.md")

func TestCompatibility(t *testing.T) {
	const page, head = "../../docs/compatibility.md", "| dialect | annotation or field | support | note |\n|---|---|---|---|\n"
	var table strings.Builder
	for _, dialect := range []struct {
		name string
		rows []Support
	}{{"ingress-nginx", nginxSupport}, {"GKE", gkeAnnotations}, {"BackendConfig", gkeFields}, {"Gateway API", gatewaySupport}} {
		for _, s := range dialect.rows {
			name := s.Names[0]
			if dialect.name != "Gateway API" {
				name = "`" + strings.Join(s.Names, "`, `") + "`"
			}
			fmt.Fprintf(&table, "| %s | %s | %s | %s |\n", dialect.name, name, s.Level, s.Explanation())
		}
	}
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	intro, got, _ := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), head)
	if *updateTable {
		if err := os.WriteFile(page, []byte(intro+head+table.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(table.String(), got); diff != "" {
		t.Errorf("run go test ./internal/compile -run TestCompatibility -update-compatibility\n%s", diff)
	}
}

func FuzzNginxValues(f *testing.F) {
	for _, seed := range []string{"https://$host/a$1?b=${args}", "http://[::1]:80$request_uri", "https://*.a.example, null", "10.0.0.0/8,::1", "8m", "$", "/a(/|$)(.*)"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		x := &nginxIngress{builder: &builder{}}
		var written []string // what may end up in a header
		add := func(value string, p *problem) {
			if p == nil {
				written = append(written, value)
			}
		}
		add(parseTokens(text))
		add(parseVirtualHost(text))
		add(text, checkAppRoot(text))
		add(cookiePath(text), nil)
		location, p := parseLocation(text, forRewrite)
		add(fmt.Sprint(location), p)
		signIn, p := x.parseSignIn(text)
		add(fmt.Sprint(signIn), p)
		if auth, p := x.parseAuthURL(text); p == nil {
			add(auth.Host+fmt.Sprint(auth.Target[0]), nil)
		}
		if strings.ContainsAny(strings.Join(written, ""), "\r\n\x00") {
			t.Errorf("%q gives %q", text, written)
		}
		if size, _ := parseBodySize(text); size < 0 {
			t.Errorf("%q is %d bytes", text, size)
		}
		_, _ = parseOrigins(text)
		_, _ = parseHashBy(text)
		_, _ = parseRanges(text)
		_, _ = parseServerName(text)
		_, _ = parseTLSVersions(text)
	})
}
