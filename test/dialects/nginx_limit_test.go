package dialects

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"limpet.dev/limpet/test/process"
)

func (s *site) passing(line string, fields ...string) (n int) {
	for range 10 {
		if s.get(line, fields...).status == http.StatusOK {
			n++
		}
	}
	return n
}

func TestRateLimits(t *testing.T) {
	s, limit := newSite(t), notes{"limit-rpm": "1", "limit-burst-multiplier": "3", "limit-whitelist": "198.51.100.0/24, 127.0.0.1"}
	manifests := s.service("web", 0) + ingress("a", limit, "a / web", "twin / web") + ingress("b", notes{"limit-rpm": "1"}, "b / web")
	s.applyClean(manifests)
	equal(t, "the burst", s.passing("a/", inside), 4)
	equal(t, "the Ingress's other host", s.passing("twin/", inside), 0)
	equal(t, "with a claim to another address", s.passing("a/", "X-Forwarded-For: 198.51.100.1, 192.0.2.7"), 0)
	equal(t, "another client", s.passing("a/", "X-Forwarded-For: 192.0.2.8"), 4)
	equal(t, "an exempt client", s.passing("a/", "X-Forwarded-For: 198.51.100.1"), 10)
	equal(t, "an exempt proxy that names nobody", s.passing("a/"), 4)
	equal(t, "another Ingress", s.passing("b/", inside), 6)

	s.apply(manifests, ingress("bad", notes{"limit-rps": "5r/s"}, "bad / web"))
	s.found("limit-rps", "routes answer 503")
	a := s.get("a/", inside)
	equal(t, "after a change", fmt.Sprint(a.status, " ", a.header.Get("Limpet-Error")), "503 rate-limited")
}

func TestAWebSocketCountsAsAConnectionUntilItEnds(t *testing.T) {
	s := newSite(t)
	s.handlers["web"] = func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	}
	s.applyClean(s.service("web", 0), ingress("web", notes{"limit-connections": "1"}, "h / web"))
	conn, err := net.Dial("tcp", s.plain)
	process.Check(t, err)
	defer conn.Close()
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+inside+"\r\n\r\n")
	line, _ := bufio.NewReader(conn).ReadString('\n')
	equal(t, line, strings.Contains(line, " 101 "), true)
	equal(t, "beside it", s.get("h/", inside).header.Get("Limpet-Error"), "connections-limited")
	equal(t, "another client's, one by one", s.passing("h/", "X-Forwarded-For: 192.0.2.8"), 10)
	_ = conn.Close()
	for deadline := time.Now().Add(time.Minute); s.get("h/", inside).status != http.StatusOK; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the WebSocket's place is still taken")
		}
	}
}

func TestNextUpstream(t *testing.T) {
	s := newSite(t)
	var failures, attempts atomic.Int32
	s.handlers["web"] = func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1); failures.Add(-1) >= 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = fmt.Fprintf(w, `{"Pod": %q}`, r.Context().Value(http.LocalAddrContextKey))
	}
	on := notes{"proxy-next-upstream": "error timeout http_503"}
	s.applyClean(s.service("web", 0, 1, 2), ingress("on", on.with(notes{"affinity": "cookie"}), "on / web"), ingress("default", forNginx, "default / web"),
		ingress("other", notes{"proxy-next-upstream": "http_502"}, "other / web"), ingress("off", notes{"proxy-next-upstream": "off http_503"}, "off / web"),
		ingress("post", notes{"proxy-next-upstream": "http_503 non_idempotent", "proxy-next-upstream-tries": "2"}, "post / web"))
	for line, want := range map[string]int32{"on/": 3, "POST on/": 1, "POST post/": 2, "default/": 1, "other/": 1, "off/": 1} {
		failures.Store(100)
		attempts.Store(0)
		equal(t, "the status of "+line, s.get(line).status, 503)
		equal(t, "the attempts of "+line, attempts.Load(), want)
	}
	for range 10 {
		failures.Store(1)
		first := s.get("on/")
		failures.Store(2)
		again := s.get("on/", first.cookie())
		equal(t, "a session after retries", fmt.Sprint(first.status, again.status, again.Pod), fmt.Sprint(200, 200, first.Pod))
	}
}
