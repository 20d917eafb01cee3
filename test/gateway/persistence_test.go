package gateway

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

// A site is two replicas that follow one directory, and the Services blue and green.
type site struct {
	t        *testing.T
	dir      string
	replicas []string
	edits    int
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir()}
	s.write("gateway", `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
  spec: {gatewayClassName: any, listeners: [{name: http, port: 80, protocol: HTTP}]}}`)
	for _, name := range []string{"blue", "green"} {
		s.addService(name, "{}")
	}
	s.addService("rooms", `{limpet.dev/affinity: "header:X-Room"}`)
	secret := secretFile(t)
	for range 2 {
		s.replicas = append(s.replicas, serve(t, "-f", s.dir, "--cookie-secret-file", secret))
	}
	return s
}

func (s *site) write(name, manifests string) {
	hidden := filepath.Join(s.dir, "."+name)
	process.Check(s.t, os.WriteFile(hidden, []byte("# "+name+"\n"+manifests), 0o600))
	process.Check(s.t, os.Rename(hidden, filepath.Join(s.dir, name+".yaml")))
}

func (s *site) addService(name, annotations string) {
	s.write(name, fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: %s}, spec: {ports: [{port: 80}]}}", name, annotations))
	for i := range 3 {
		s.addPod(name, i)
	}
}

func (s *site) addPod(service string, i int) {
	pod, err := echo.Start(fmt.Sprint(service, "-", i), netip.MustParseAddr("127.0.0.1"), 0)
	process.Check(s.t, err)
	s.t.Cleanup(pod.Close)
	s.write(pod.Name, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %s, labels: {kubernetes.io/service-name: %s}},
  addressType: IPv4, ports: [{port: %d}], endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: %[1]s}}]}`, pod.Name, service, pod.TCP[0].Port()))
}

// route replaces the route's rules and any further objects, and waits until both
// replicas serve them.
func (s *site) route(rules []string, objects ...string) {
	s.edits++
	marker := fmt.Sprint("/edit-", s.edits)
	rules = append(rules, fmt.Sprintf(`{matches: [{path: {value: %s}}], backendRefs: [{name: rooms, port: 80}]}`, marker))
	s.write("route", strings.Join(append(objects, fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: shop},
  spec: {parentRefs: [{name: edge}], rules: [%s]}}`, strings.Join(rules, ", "))), "\n---\n"))
	for _, replica := range s.replicas {
		awaitPod(s.t, replica, marker, "rooms")
	}
}

func rule(path string, blue, green int, persistence string) string {
	return fmt.Sprintf(`{matches: [{path: {value: %s}}], sessionPersistence: %s,
  backendRefs: [{name: blue, port: 80, weight: %d}, {name: green, port: 80, weight: %d}]}`, path, persistence, blue, green)
}

func policy(apiVersion, kind, persistence string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: sticky},
  spec: {targetRefs: [{group: "", kind: Service, name: blue}], sessionPersistence: %s}}`, apiVersion, kind, persistence)
}

func TestSessionPersistence(t *testing.T) {
	s := newSite(t)
	for _, story := range []struct {
		name string
		run  func(*testing.T, *site)
	}{
		{"cookie attributes", testCookieAttributes},
		{"weights, pods and other rules change", testEdits},
		{"rules do not share sessions", testSeparateRules},
		{"policy on one backend", testPolicy},
		{"header", testHeader},
		{"timeouts", testTimeouts},
		{"the Service's own affinity", testServiceAffinity},
		{"a guard that cannot run", testGuard},
	} {
		t.Run(story.name, func(t *testing.T) {
			outer := s.t
			defer func() { s.t = outer }()
			s.t = t
			story.run(t, s)
		})
	}
}

func testCookieAttributes(t *testing.T, s *site) {
	for _, c := range []struct{ persistence, want string }{
		{`{}`, `^limpet-[0-9a-f]{10}=[\w-]+; Path=/; HttpOnly; SameSite=Lax$`},
		{`{sessionName: sid, absoluteTimeout: 1h}`, `^sid=[\w-]+; Path=/cart; HttpOnly; SameSite=Lax$`},
		{`{sessionName: sid, absoluteTimeout: 1h, cookieConfig: {lifetimeType: Permanent}}`, `^sid=[\w-]+; Max-Age=3600; Path=/cart; `},
		{`{type: Cookie, absoluteTimeout: 90s, cookie: {name: sid, lifetimeType: Permanent}}`, `^sid=[\w-]+; Max-Age=90; Path=/; `},
		{`{sessionName: "a\r\nX-Evil: 1"}`, `^limpet-[0-9a-f]{10}=`},
	} {
		s.route([]string{rule("/cart", 1, 1, c.persistence)})
		if got := newBrowser().get(t, s.replicas[0], "/cart").Header.Get("Set-Cookie"); !regexp.MustCompile(c.want).MatchString(got) {
			t.Errorf("%s sets %q, want %s", c.persistence, got, c.want)
		}
		open(t, s.replicas, "/cart/items", 20).mustHold(t, s.replicas)
	}
}

func testEdits(t *testing.T, s *site) {
	s.route([]string{rule("/cart", 1, 0, "{}")})
	onBlue := open(t, s.replicas, "/cart", 50)

	s.addPod("blue", 3)
	for _, replica := range s.replicas {
		awaitPod(t, replica, "/cart", "blue-3")
	}
	s.route([]string{rule("/new", 1, 1, "{}"), rule("/cart", 0, 1, "{}")})
	onBlue.mustHold(t, s.replicas)
	onGreen := open(t, s.replicas, "/cart", 50)
	for _, session := range onGreen {
		if !strings.HasPrefix(session.home, "green") {
			t.Fatalf("a new session went to %s, of weight 0", session.home)
		}
	}
	s.route([]string{rule("/cart", 5, 5, "{}")})
	append(onBlue, onGreen...).mustHold(t, s.replicas)

	// The pod ends with this story.
	s.write("blue-3", "")
	s.route(nil)
}

func testSeparateRules(t *testing.T, s *site) {
	for _, persistence := range []string{"{}", "{sessionName: sid}", "{cookie: {name: sid}}"} {
		s.route([]string{rule("/a", 1, 0, persistence), rule("/a/b", 0, 1, persistence)})
		all := open(t, s.replicas, "/a", 20)
		for _, first := range all {
			second := session{first.browser, "/a/b", first.pod(t, s.replicas[0], "/a/b")}
			if all = append(all, second); !strings.HasPrefix(second.home, "green") {
				t.Fatalf("with %s, /a/b followed the session of /a to %s", persistence, second.home)
			}
		}
		all.mustHold(t, s.replicas)
	}
}

func testPolicy(t *testing.T, s *site) {
	for _, p := range []string{
		policy("gateway.networking.x-k8s.io/v1alpha1", "XBackendTrafficPolicy", "{sessionName: by-policy}"),
		policy("gateway.networking.k8s.io/v1alpha2", "BackendLBPolicy", "{sessionName: by-policy, idleTimeout: 1h}"),
	} {
		s.route([]string{rule("/a", 1, 1, "null"), rule("/b", 1, 1, "{sessionName: by-rule}")}, p)
		open(t, s.replicas, "/a", 50).mustHold(t, s.replicas)
		for path, want := range map[string]string{"/a": "by-policy", "/b": "by-rule"} {
			if got := newBrowser().get(t, s.replicas[0], path).Cookies(); len(got) != 1 || got[0].Name != want {
				t.Errorf("%s sets %v, want %s alone", path, got, want)
			}
		}
	}
}

// headerSession starts a session that is carried in X-Sid.
func headerSession(t *testing.T, s *site, path string) session {
	b := newBrowser()
	response := b.get(t, s.replicas[0], path)
	if response.Header.Get("X-Sid") == "" || len(response.Cookies()) > 0 {
		t.Fatalf("want X-Sid and no cookie, got %v", response.Header)
	}
	b.header.Set("X-Sid", response.Header.Get("X-Sid"))
	return session{b, path, response.Header.Get(echo.Header)}
}

func testHeader(t *testing.T, s *site) {
	s.route([]string{rule("/api", 1, 0, "{type: Header, sessionName: X-Sid}")})
	var all sessions
	for range 20 {
		all = append(all, headerSession(t, s, "/api"))
	}
	s.route([]string{rule("/api", 0, 1, "{type: Header, header: {name: X-Sid}}")})
	all.mustHold(t, s.replicas)
}

// testTimeouts sees a session end by its move from the backend of weight 0. The
// client keeps its cookie, so only Limpet can have ended it.
func testTimeouts(t *testing.T, s *site) {
	rules := func(blue, green int) []string {
		return []string{
			rule("/absolute", blue, green, "{absoluteTimeout: 1s}"),
			rule("/idle", blue, green, "{idleTimeout: 1s}"),
			rule("/long", blue, green, "{absoluteTimeout: 1h, idleTimeout: 1h}"),
		}
	}
	s.route(rules(1, 0))
	b, start := newBrowser(), time.Now()
	for _, path := range []string{"/absolute", "/idle", "/long"} {
		b.pod(t, s.replicas[0], path)
	}
	idleSince := time.Now()
	s.route(rules(0, 1))
	process.Eventually(t, "a session in use to reach its absolute timeout", func() bool {
		return strings.HasPrefix(b.pod(t, s.replicas[1], "/absolute"), "green")
	})
	if lived := time.Since(start); lived < 990*time.Millisecond {
		t.Errorf("the session ended after %v", lived)
	}
	time.Sleep(time.Until(idleSince.Add(1500 * time.Millisecond))) // any request would be use
	if pod := b.pod(t, s.replicas[1], "/idle"); !strings.HasPrefix(pod, "green") {
		t.Errorf("an idle session is still on %s", pod)
	}
	if pod := b.pod(t, s.replicas[1], "/long"); !strings.HasPrefix(pod, "blue") {
		t.Errorf("a live session moved to %s", pod)
	}
}

func testServiceAffinity(t *testing.T, s *site) {
	s.route([]string{`{matches: [{path: {value: /a}}], backendRefs: [{name: rooms, port: 80}]}`})
	var all sessions
	for i := range 20 {
		b := newBrowser()
		b.header.Set("X-Room", fmt.Sprint(i))
		all = append(all, session{b, "/a", b.pod(t, s.replicas[0], "/a")})
	}
	all.mustHold(t, s.replicas)
}

func testGuard(t *testing.T, s *site) {
	s.route([]string{rule("/app", 1, 1, "null"), `{matches: [{path: {value: /app/admin}}], backendRefs: [{name: blue, port: 80}],
  filters: [{type: ExtensionRef, extensionRef: {group: example.com, kind: Auth, name: staff}}]}`})
	for path, want := range map[string]int{"/app": http.StatusOK, "/app/admin/users": http.StatusServiceUnavailable} {
		if got := newBrowser().get(t, s.replicas[0], path).StatusCode; got != want {
			t.Errorf("GET %s: %d, want %d", path, got, want)
		}
	}
}
