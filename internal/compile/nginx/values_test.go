package nginx

import (
	"fmt"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
)

func FuzzNginxValues(f *testing.F) {
	for _, seed := range []string{"https://$host/a$1?b=${args}", "http://[::1]:80$request_uri", "https://*.a.example, null", "10.0.0.0/8,::1", "8m", "$", "/a(/|$)(.*)"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		x := &reader{pass: &pass{Model: &ir.Model{Reporter: new(dialect.Reporter), Services: ir.NewServices(nil, nil, false)}}}
		var written []string // what may end up in a header
		add := func(value string, p *dialect.Problem) {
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
		_, _ = x.parseHashBy(text)
		_, _ = parseReplacement("proxy_cookie_path", "", text, "")
		_, _ = parseRanges(text)
		_, _ = parseServerName(text)
		_, _ = parseTLSVersions(text)
	})
}
