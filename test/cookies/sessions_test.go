package cookies

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
)

// withLogins sets the cookie AUTH_SESSION_ID at /login, and answers 401 at /me unless this pod set it.
func withLogins(pod string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, err := r.Cookie("AUTH_SESSION_ID")
		switch {
		case r.URL.Path == "/login":
			http.SetCookie(w, &http.Cookie{Name: "AUTH_SESSION_ID", Value: rand.Text() + "." + pod, Path: "/"})
		case r.URL.Path == "/me" && (err != nil || !strings.HasSuffix(c.Value, "."+pod)):
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
}

func TestTheApplicationsOwnCookie(t *testing.T) {
	s := newSite(t, withLogins)
	s.apply(ingress("nginx", "NGINX/affinity: cookie, NGINX/session-cookie-name: AUTH_SESSION_ID", "nginx.test", "/", "blue"),
		ingress("own", "limpet.dev/affinity: cookie, limpet.dev/cookie: AUTH_SESSION_ID", "own.test", "/", "green"),
		route("", "route.test", rule("/", "{sessionName: AUTH_SESSION_ID}", "blue:80 green:80")))
	hosts, users := []string{"nginx.test", "own.test", "route.test"}, s.newUsers()
	for _, host := range hosts {
		for _, u := range users {
			u.get(0, host+"/login")
		}
	}
	s.addPods("blue", 3, 6)
	for i := range s.replicas {
		process.Eventually(t, "the new pods", func() bool { return s.newUser().get(i, "nginx.test/").Header.Get("Pod") == "blue-5:80" })
	}
	for _, host := range hosts {
		lost := 0
		for _, u := range users {
			if u.get(1, host+"/me").StatusCode != http.StatusOK || u.get(0, host+"/me").StatusCode != http.StatusOK {
				lost++
			}
		}
		if lost > 0 {
			t.Errorf("%s: %d of %d logins lost", host, lost, len(users))
		}
	}
}

func TestRequestsOutsideTheCookiesPath(t *testing.T) {
	s := newSite(t, nil)
	s.apply(ingress("app", "NGINX/affinity: cookie, NGINX/session-cookie-path: /shop", "app.test", "/", "blue"))
	visit(t, s.newUsers(), "app.test/shop", "app.test/favicon.ico")
	newcomers := s.newUsers()
	for _, u := range newcomers {
		u.homes["app.test/shop"] = u.get(0, "app.test/").Header.Get("Pod")
	}
	visit(t, newcomers, "app.test/shop")
}

func TestEditsOfARuleKeepItsSessions(t *testing.T) {
	// A story's steps are its route's rules, as paths and then backends.
	stories := map[string][4]string{
		"added":   {"/a blue:80", "/a /b blue:80", "/c /a /b blue:80", "/a /c /d /e /f /g /h blue:80"},
		"removed": {"/a /b /c blue:80", "/a /b blue:80", "/a /d blue:80", "/a blue:80"},
		"both":    {"/a blue:80, /z blue:80", "/b /a /c blue:80, /z /y blue:80", "/z /y blue:80, /b /a /c blue:80", "/z /y /x blue:80, /a /b /c /d blue:80"},
		"swapped": {"/a blue:80 blue:81", "/a blue:81 blue:80", "/a green:80 blue:81 blue:80", "/a blue:80 blue:81"},
		"port":    {"/a blue:80", "/a blue:81 blue:80", "/a /b blue:81 blue:80", "/a blue:80"},
	}
	s := newSite(t, nil)
	users := s.newUsers()
	for step := range 4 {
		var routes []string
		var targets [][]string
		for story, steps := range stories {
			for shape, persistence := range map[string]string{"default": "{}", "named": "{sessionName: sid}", "nested": "{cookie: {name: sid}}"} {
				var rules []string
				for text := range strings.SplitSeq(steps[step], ",") {
					at := strings.LastIndexByte(text, '/') + len("/a")
					rules = append(rules, rule(text[:at], persistence, text[at:]))
				}
				host := story + "." + shape + ".test"
				routes, targets = append(routes, route("", host, rules...)), append(targets, []string{host + "/a", host + "/z"}[:len(rules)])
			}
		}
		s.apply(routes...)
		for _, ofHost := range targets {
			visit(t, users, ofHost...)
		}
	}
}

func TestAnIngressAndARouteWithOneCookie(t *testing.T) {
	s := newSite(t, nil)
	routed := route("", "app.test", rule("/route", "{cookie: {name: sid}}", "green:80"))
	s.apply(routed)
	users := s.newUsers()
	visit(t, users, "app.test/route")
	// Objects from files have no age, so this one's name lets it take the cookie's.
	s.apply(routed, ingress("a", "NGINX/affinity: cookie, NGINX/session-cookie-name: sid, NGINX/session-cookie-path: /", "app.test", "/ingress", "blue"))
	visit(t, users, "app.test/route", "app.test/ingress")
	if log := s.replicas[0].Output(); !strings.Contains(log, "code=cookie-name-clash") {
		t.Errorf("no finding in %s", log)
	}
}

func TestAttributesOfAGatewayAPICookie(t *testing.T) {
	s := newSite(t, nil)
	s.service("green", `limpet.dev/cookie: "; SameSite=None; Secure"`)
	s.apply(route(`limpet.dev/cookie: "SameSite=None; Secure; Partitioned"`, "route.test", rule("/", "{sessionName: sid}", "blue:80")),
		route("", "service.test", rule("/", "{sessionName: sid}", "green:80")))
	for host, want := range map[string]string{"route.test": "; Partitioned", "service.test": ""} {
		got := s.newUser().get(0, host+"/").Cookies()[0]
		if want = fmt.Sprintf("sid=%s; Path=/; Secure; HttpOnly; SameSite=None%s", got.Value, want); got.Raw != want {
			t.Errorf("%s sets %s, want %s", host, got.Raw, want)
		}
	}
}
