package dialects

import (
	"crypto/md5"
	"fmt"
	"strings"
	"testing"
)

var byCookie = notes{"affinity": "cookie"}

func TestNginxCookieAttributes(t *testing.T) {
	s := newSite(t)
	const oldSafari = "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 12_4 like Mac OS X)"
	none := notes{"session-cookie-samesite": "None", "session-cookie-secure": "true", "session-cookie-conditional-samesite-none": "true"}
	for _, c := range []struct {
		notes               notes
		path, request, want string
	}{
		{nil, "/app", "h/app", "INGRESSCOOKIE=; Path=/app; HttpOnly"},
		{notes{"upstream-hash-by": "$uri"}, "/", "https://h/", "INGRESSCOOKIE=; Path=/; Secure; HttpOnly"},
		{notes{"use-regex": "true"}, "/app(/|$)(.*)", "h/app", "INGRESSCOOKIE=; Path=/app; HttpOnly"},
		{notes{"use-regex": "true"}, "/app.*", "h/apple", "INGRESSCOOKIE=; Path=/; HttpOnly"},
		{
			notes{"session-cookie-name": "route", "session-cookie-max-age": "7200", "session-cookie-expires": "172800", "session-cookie-path": "/", "session-cookie-domain": ".example.com"},
			"/app", "h/app", "route=; Expires=48h0m0s; Max-Age=7200; Domain=.example.com; Path=/; HttpOnly",
		},
		{none, "/", "h/", "INGRESSCOOKIE=; Path=/; Secure; HttpOnly; SameSite=None"},
		{none, "/", "h/ | " + oldSafari, "INGRESSCOOKIE=; Path=/; Secure; HttpOnly"},
	} {
		s.applyClean(s.service("web", 0), ingress("web", byCookie.with(c.notes), "h "+c.path+" web"))
		request := strings.Split(c.request, " | ")
		equal(t, c.request, attributes(t, s.get(request[0], request[1:]...)), c.want)
	}
}

func TestNginxSessionsHoldThroughAScaleUp(t *testing.T) {
	for name, n := range map[string]notes{
		"balanced": byCookie, "persistent": byCookie.with(notes{"affinity-mode": "persistent"}),
		"address": {"upstream-hash-by": "$binary_remote_addr"}, "header": {"upstream-hash-by": "$http_x_user_id"},
		"cookie": {"upstream-hash-by": "$cookie_sid"}, "argument": {"upstream-hash-by": "$arg_room"},
		"uri": {"upstream-hash-by": "$request_uri"}, "several": {"upstream-hash-by": "${host}-$http_x_user_id"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			visit := func(i int, cookie ...string) answer {
				return s.get(fmt.Sprint("h/?room=", i), append(cookie, fmt.Sprint("X-User-Id: ", i), fmt.Sprint("Cookie: sid=", i), fmt.Sprint("X-Forwarded-For: 192.0.2.", i))...)
			}
			s.applyClean(s.service("web", 0, 1, 2), ingress("web", n, "h / web"))
			first, pods := make([]answer, 40), map[string]bool{}
			for i := range first {
				first[i] = visit(i)
				pods[first[i].Pod] = true
			}
			equal(t, "pods in use", len(pods), 3)
			s.applyClean(s.service("web", 0, 1, 2, 3, 4, 5), ingress("web", n, "h / web"))
			for i, a := range first {
				equal(t, "pod", visit(i, a.cookie()).Pod, a.Pod)
			}
		})
	}
}

func TestNginxChangeOnFailure(t *testing.T) {
	for change, want := range map[string]string{"false": "502", "true": "web /"} {
		s := newSite(t)
		in := ingress("web", byCookie.with(notes{"session-cookie-change-on-failure": change}), "h / web")
		s.applyClean(s.service("web", 0), in)
		cookie := s.get("h/").cookie()
		s.applyClean(s.service("web", 0, 1), in)
		s.pods["web-0"].Close()
		s.expect(map[string]string{"h/ | " + cookie: want})
		s.applyClean(s.service("web", 1), in)
		equal(t, "once the pod has left", s.get("h/", cookie).Pod, "web-1")
	}
}

func TestNginxCookiesAreAdopted(t *testing.T) {
	s := newSite(t)
	manifests := s.service("web", 0, 1, 2) + ingress("web", byCookie.with(notes{"affinity-mode": "persistent"}), "h / web")
	sum := func(text string) string { return fmt.Sprintf("%x", md5.Sum([]byte(text))) }
	const upstream = "default-web-80"
	old := "Cookie: INGRESSCOOKIE=" + sum(upstream+s.pods["web-1"].Listener.Addr().String()) + "|" + sum(sum(upstream)+upstream)
	for adopt, want := range map[bool]int{false: 3, true: 1} {
		s.options.Nginx.AdoptCookies = adopt
		s.applyClean(manifests)
		pods := map[string]bool{}
		for range 60 {
			a := s.get("h/", old)
			pods[a.Pod], pods[s.get("h/", a.cookie()).Pod] = true, true
		}
		if len(pods) != want || !pods["web-1"] {
			t.Errorf("adopting is %v: reached %v", adopt, pods)
		}
	}
}

func TestTwoServicesDoNotShareACookie(t *testing.T) {
	s := newSite(t)
	s.apply(s.service("a", 0), s.service("b", 0), ingress("web", byCookie.with(notes{"session-cookie-path": "/"}), "h /a a", "h /b b", "h /c a"))
	s.found("cookie-name-clash", "INGRESSCOOKIE-")
	equal(t, "first", attributes(t, s.get("h/a")), attributes(t, s.get("h/c")))
	equal(t, "second", strings.HasPrefix(attributes(t, s.get("h/b")), "INGRESSCOOKIE-"), true)
}

func TestCanary(t *testing.T) {
	s := newSite(t)
	deploy := func(main, canary notes, canaryPods ...int) {
		t.Helper()
		s.applyClean(s.service("old", 0, 1), s.service("new", canaryPods...),
			ingress("a-canary", canary.with(notes{"canary": "true"}), "h / new"), ingress("main", main, "h / old"))
	}
	rules := notes{"canary-by-header": "Beta", "canary-by-cookie": "beta"}
	deploy(nil, rules, 0)
	s.expect(map[string]string{
		"h/": "old /", "h/ | Beta: always": "new /", "h/ | Cookie: beta=always": "new /",
		"h/ | Beta: never | Cookie: beta=always": "old /", "h/ | Beta: other | Cookie: beta=always": "new /",
	})
	deploy(nil, rules.with(notes{"canary-by-header-value": "yes"}), 0)
	s.expect(map[string]string{"h/ | Beta: yes": "new /", "h/ | Beta: always": "old /"})
	deploy(nil, rules.with(notes{"canary-by-header-pattern": "^y.s$"}), 0)
	s.expect(map[string]string{"h/ | Beta: yas": "new /", "h/ | Beta: no": "old /"})
	deploy(nil, notes{"canary-weight": "100"})
	s.expect(map[string]string{"h/": "old /"})

	deploy(byCookie, notes{"canary-weight": "250", "canary-weight-total": "1000"}, 0, 1)
	sessions, onCanary := make([]answer, 400), 0
	for i := range sessions {
		sessions[i] = s.get("h/")
		onCanary += strings.Count(sessions[i].Pod, "new")
	}
	if onCanary < 48 || onCanary > 152 { // six standard deviations
		t.Errorf("%d of 400 sessions on a quarter's share", onCanary)
	}
	for weight, wish := range map[string]string{"0": "never", "100": "always"} {
		deploy(byCookie, rules.with(notes{"canary-weight": weight}), 0, 1)
		for _, a := range sessions[:50] {
			equal(t, "a session's pod", s.get("h/", a.cookie(), "Beta: "+wish).Pod, a.Pod)
		}
	}
	deploy(byCookie, notes{"canary-weight": "100", "affinity-canary-behavior": "legacy"}, 0, 1)
	for _, a := range sessions[:50] {
		equal(t, "legacy", s.get("h/", a.cookie()).service(), "new")
	}
}

func TestCanaryNeverServesAlone(t *testing.T) {
	s, all := newSite(t), notes{"canary": "true", "canary-weight": "100"}
	s.apply(s.service("old", 0), s.service("new", 0), ingress("main", notes{"allowlist-source-range": "192.0.2.0/24"}, "h / old"),
		ingress("canary", all, "h / new", "orphan / new"),
		ingress("open", nil, "g / old"), ingress("guarded", all.with(notes{"allowlist-source-range": "192.0.2.0/24"}), "g / new"))
	s.found("Ingress default/canary", "no main Ingress")
	s.found("Ingress default/guarded", "gets no traffic")
	s.expect(map[string]string{"h/": "403", "h/ | X-Forwarded-For: 192.0.2.1": "new /", "orphan/": "404", "g/": "old /"})
}
