//go:build lab && linux

package cookies

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"html"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"k8s.io/client-go/util/cert"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

// Chromium gets a network with nothing but loopback.
func TestMain(m *testing.M) { cluster.Main(m) }

// otherSite is an identity provider that posts its answer back, and has a link too.
func otherSite(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/html")
	fmt.Fprintf(w, `<form method=%s action="%s"><input name=state value="%s"></form><script>document.forms[0].submit()</script>`,
		strings.Trim(r.URL.Path, "/"), html.EscapeString(r.FormValue("to")), html.EscapeString(r.FormValue("state")))
}

// relyingParty keeps each login's state in its pod's memory. A page's title is its
// outcome, the pod, and whether the cookie sid came.
func relyingParty(provider string) func(string) http.Handler {
	return func(pod string) http.Handler {
		var states sync.Map
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			outcome := "page"
			switch r.URL.Path {
			case "/shop/login":
				state := rand.Text()
				states.Store(state, true)
				http.Redirect(w, r, provider+"/post?"+url.Values{"state": {state}, "to": {"https://" + r.Host + "/shop/callback"}}.Encode(), http.StatusFound)
				return
			case "/shop/callback":
				outcome = "unknown-state"
				if _, ok := states.LoadAndDelete(r.PostFormValue("state")); ok {
					outcome = "logged-in"
				}
			}
			_, err := r.Cookie("sid")
			w.Header().Set("Content-Type", "text/html")
			w.Header().Set("Cache-Control", "no-store")
			fmt.Fprintf(w, `<title>%s %s %t</title><link rel=manifest href=/shop/manifest><img src=/logo>`, outcome, pod, err == nil)
		})
	}
}

func TestChromium(t *testing.T) {
	provider := httptest.NewTLSServer(http.HandlerFunc(otherSite))
	defer provider.Close()
	plain := httptest.NewServer(http.HandlerFunc(otherSite)) // Chromium stops a form that leaves TLS
	defer plain.Close()
	s := newSite(t, relyingParty(provider.URL))
	crt, key, err := cert.GenerateSelfSignedCertKey("app.test", nil, nil)
	process.Check(t, err)
	s.write("gateway", fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: tls}, data: {tls.crt: %s, tls.key: %s}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge}, spec: {gatewayClassName: any, listeners: [
  {name: http, port: 80, protocol: HTTP}, {name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}]}}`,
		base64.StdEncoding.EncodeToString(crt), base64.StdEncoding.EncodeToString(key)))
	const nginx = "NGINX/affinity: cookie, NGINX/session-cookie-name: sid, NGINX/ssl-redirect: 'false'"
	s.apply(ingress("own", "limpet.dev/affinity: cookie, limpet.dev/cookie: sid", "own.test", "/", "blue"),
		ingress("nginx", nginx, "nginx.test", "/", "blue"),
		ingress("path", nginx+", NGINX/session-cookie-path: /shop", "path.test", "/", "blue"),
		ingress("strict", nginx+", NGINX/session-cookie-samesite: Strict", "strict.test", "/", "blue"),
		ingress("plain", nginx, "plain.test", "/", "blue"),
		route("", "route.test", rule("/", "{sessionName: sid}", "blue:80 green:80")),
		route("", "both.test", rule("/", "{sessionName: sid}", "blue:80 green:80")),
		route(`limpet.dev/cookie: "SameSite=None; Secure"`, "none.test", rule("/", "{sessionName: sid}", "blue:80 green:80")))
	at := func(scheme, host string, replica int) string {
		_, port, _ := net.SplitHostPort(s.replicas[replica%len(s.replicas)].Listening(scheme))
		return scheme + "://" + host + ":" + port
	}

	ctx, cancel := context.WithTimeout(t.Context(), 6*process.Patience)
	defer cancel()
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(tools.Path(t, "chromium")),
		chromedp.NoSandbox, chromedp.IgnoreCertErrors, chromedp.Flag("no-proxy-server", true), chromedp.WSURLReadTimeout(process.Patience),
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1"),
		// Else a cookie without SameSite goes with a cross-site POST for its first two minutes.
		chromedp.Flag("enable-features", "SameSiteDefaultChecksMethodRigorously"))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	type page struct{ outcome, pod, hadCookie string }
	open := func(t *testing.T, address string) page {
		t.Helper()
		_, err := chromedp.Run(ctx, chromedp.Evaluate[string]("document.title = ''; location.href = '"+address+"'"))
		process.Check(t, err)
		var words []string
		process.Eventually(t, address, func() bool {
			title, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("document.readyState == 'complete' ? document.title : ''"))
			words = strings.Fields(title)
			return len(words) == 3
		})
		return page{words[0], words[1], words[2]}
	}
	// Each request is placed at random if it has no session, so a few rounds tell.
	const rounds = 3

	for host, withCookie := range map[string]string{"own.test": "false", "nginx.test": "false", "path.test": "false", "route.test": "false", "none.test": "true"} {
		t.Run("form_post to "+host, func(t *testing.T) {
			home := open(t, at("https", host, 0)+"/shop").pod
			for i := range rounds {
				if got, want := open(t, at("https", host, i)+"/shop/login"), (page{"logged-in", home, withCookie}); got != want {
					t.Errorf("the callback gave %v, want %v", got, want)
				}
			}
			if got := open(t, at("https", host, 1)+"/shop").pod; got != home {
				t.Errorf("the session moved from %s to %s", home, got)
			}
		})
	}

	// Nothing can bring these requests to the session's pod, but they must not end it.
	for name, c := range map[string]struct{ home, detour string }{
		"a link, with Strict":     {at("https", "strict.test", 0), provider.URL + "/get?to=" + at("https", "strict.test", 1) + "/shop"},
		"a POST, over plain HTTP": {at("http", "plain.test", 0), plain.URL + "/post?to=" + at("http", "plain.test", 1) + "/shop"},
		"plain HTTP, with Secure": {at("https", "both.test", 0), at("http", "both.test", 1) + "/shop"},
	} {
		t.Run(name, func(t *testing.T) {
			open(t, c.home+"/shop")
			home := open(t, c.home+"/shop").pod
			for range rounds {
				if got := open(t, c.detour); got.hadCookie != "false" {
					t.Fatal("the cookie was not withheld")
				}
				// A link from the application's own page, with which a Strict cookie goes.
				open(t, c.home+"/shop")
				if got := open(t, c.home+"/shop").pod; got != home {
					t.Fatalf("the session moved from %s to %s", home, got)
				}
			}
		})
	}
}
