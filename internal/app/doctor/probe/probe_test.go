package probe

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// A balancer picks the pod for a request. turn counts all requests.
type balancer func(w http.ResponseWriter, r *http.Request, turn int) (pod int)

func byTurn(_ http.ResponseWriter, _ *http.Request, turn int) int { return turn % 3 }

// byCookie sticks by a cookie with these attributes, if it comes back.
func byCookie(attributes string) balancer {
	return func(w http.ResponseWriter, r *http.Request, turn int) int {
		if c, err := r.Cookie("route"); err == nil {
			return int(c.Value[0] - '0')
		}
		w.Header().Set("Set-Cookie", fmt.Sprintf("route=%d; %s", turn%3, attributes))
		return turn % 3
	}
}

func byKey(_ http.ResponseWriter, r *http.Request, _ int) int {
	return int(crc32.ChecksumIEEE([]byte(r.Header.Get("X-User")+r.URL.RawQuery)) % 3)
}

func serve(t *testing.T, pick balancer, body string) string {
	var mu sync.Mutex
	turn := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		turn++
		fmt.Fprintf(w, body, pick(w, r, turn))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func run(t *testing.T, o Options) (*Result, error) {
	o.Sessions, o.Requests, o.Timeout = cmp.Or(o.Sessions, 30), 6, time.Minute
	return Run(t.Context(), o)
}

func TestVerdicts(t *testing.T) {
	shop := []string{"Host: shop.example.com"}
	for _, test := range []struct {
		name    string
		pick    balancer
		options Options
		want    string
	}{
		{"cookie", byCookie("Path=/"), Options{}, ""},
		{"cookie for the Host", byCookie("Domain=example.com"), Options{Headers: shop}, ""},
		{"header key", byKey, Options{Headers: []string{"X-User: u-{key}"}}, ""},
		{"query key", byKey, Options{URL: "/?room={key}"}, ""},
		{"turns", byTurn, Options{}, "[url-no-affinity]"},
		{"key unused", byTurn, Options{URL: "/rooms/{key}"}, "[url-key-ignored]"},
		{"path", byCookie("Path=/app"), Options{}, `its Path is "/app"`},
		{"domain", byCookie("Domain=example.org"), Options{Headers: shop}, `its Domain is "example.org"`},
		{"secure", byCookie("Secure"), Options{Headers: shop}, "it is Secure, and the URL is not https"},
		{"same site", byCookie("SameSite=None"), Options{}, "SameSite=None without Secure"},
		{"expired", byCookie("Max-Age=0"), Options{}, "it has expired"},
		{"node", func(w http.ResponseWriter, _ *http.Request, turn int) int {
			w.Header().Set("Set-Cookie", "GCLB=node")
			return turn % 3
		}, Options{}, "it holds a node, and kube-proxy"},
		{"replicas", func(w http.ResponseWriter, _ *http.Request, turn int) int {
			w.Header().Set("Set-Cookie", fmt.Sprint("route=", turn))
			return turn % 3
		}, Options{}, "[url-cookie-replaced]"},
		{"pod leaves", func(w http.ResponseWriter, r *http.Request, turn int) int {
			if pod := byCookie("")(w, r, turn); pod != 0 || turn <= 61 {
				return pod
			}
			return 1
		}, Options{}, "10 sessions moved once"},
		{"one pod", func(http.ResponseWriter, *http.Request, int) int { return 0 }, Options{}, "[url-one-pod]"},
		{"uneven", func(w http.ResponseWriter, r *http.Request, turn int) int {
			if turn > 6 {
				turn = 0
			}
			return byCookie("")(w, r, turn)
		}, Options{Sessions: 60}, "[url-uneven]"},
		{"failures", func(w http.ResponseWriter, r *http.Request, turn int) int {
			if turn == 100 {
				w.WriteHeader(http.StatusBadGateway)
			}
			return byCookie("")(w, r, turn)
		}, Options{}, "1 of 180 requests failed, such as with: status 502"},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.options.URL = serve(t, test.pick, "Hostname: web-%d\n") + test.options.URL
			r, err := run(t, test.options)
			switch {
			case err != nil:
				t.Fatal(err)
			case test.want == "" && (len(r.Findings) > 0 || r.Stuck != 30 || len(r.Pods) != 3),
				test.want != "" && (len(r.Findings) != 1 || !strings.Contains(r.Findings[0].String(), test.want)):
				t.Errorf("got %+v, want %q", r, test.want)
			}
		})
	}
}

func TestPodPattern(t *testing.T) {
	r, err := run(t, Options{URL: serve(t, byCookie(""), "<p>served by <b>web-%d</b></p>"), PodPattern: `<b>(.*)</b>`})
	if err != nil || r.Pods[0] != (Pod{"web-0", 10, 60}) {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestAKeyInTheHostMakesAValidTLSName(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Pod", r.TLS.ServerName)
	}))
	defer server.Close()
	r, err := run(t, Options{URL: server.URL, Headers: []string{"Host: {key}.example.com:8443"}, Sessions: 2, Insecure: true})
	if err != nil || r.Pods[0].Name != "key.example.com" {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestNoJudgement(t *testing.T) {
	answer := func(status int) string {
		return serve(t, func(w http.ResponseWriter, _ *http.Request, _ int) int {
			if status == http.StatusFound {
				w.Header().Set("Location", "/login")
			}
			w.WriteHeader(status)
			return 0
		}, "<p>%d</p>")
	}
	counter := serve(t, func(_ http.ResponseWriter, _ *http.Request, turn int) int { return turn }, "request-%d")
	for want, options := range map[string]Options{
		"give --pod-header NAME":           {URL: answer(http.StatusOK)},
		"check that its pods are ready":    {URL: answer(http.StatusBadGateway)},
		"answers 404 Not Found":            {URL: answer(http.StatusNotFound)},
		`redirects to "/login"`:            {URL: answer(http.StatusFound)},
		"differs in nearly every response": {URL: counter},
		"starts with http://":              {URL: "shop.example.com"},
		"--pod-pattern: error parsing":     {URL: counter, PodPattern: "("},
		"write NAME: VALUE":                {URL: counter, Headers: []string{"X-User"}},
		"may be at most 100000":            {URL: counter, Sessions: 1 << 30},
	} {
		if _, err := run(t, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
