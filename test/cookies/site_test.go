package cookies

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
)

// A site is two replicas that share a secret but no pins, and the Services blue and
// green. Their ports 80 and 81 answer with the pod's name and the port.
type site struct {
	t        *testing.T
	dir      string
	replicas []*process.Process
	plain    []string // their --http
	app      func(pod string) http.Handler
	edits    int
}

// newSite has pods call app, if set, before they answer.
func newSite(t *testing.T, app func(pod string) http.Handler) *site {
	s := &site{t: t, dir: t.TempDir(), app: app}
	s.write("gateway", `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
  spec: {gatewayClassName: any, listeners: [{name: http, port: 80, protocol: HTTP}]}}`)
	for _, name := range []string{"blue", "green"} {
		s.service(name, "")
		s.addPods(name, 0, 3)
	}
	secret := filepath.Join(t.TempDir(), "secret")
	process.Check(t, os.WriteFile(secret, []byte(rand.Text()), 0o600))
	for range 2 {
		s.replicas = append(s.replicas, process.Start(t, process.Limpet(t), "serve", "-f", s.dir, "--cookie-secret-file", secret, "--grace-period=0s",
			"--http", "127.0.0.1:0", "--https", "127.0.0.1:0", "--admin", "off", "--control", "off", "--state-dir", t.TempDir()))
	}
	for _, replica := range s.replicas {
		s.plain = append(s.plain, replica.Listening("http"))
	}
	return s
}

func (s *site) write(name, manifests string) {
	hidden := filepath.Join(s.dir, "."+name)
	process.Check(s.t, os.WriteFile(hidden, []byte(manifests), 0o600))
	process.Check(s.t, os.Rename(hidden, filepath.Join(s.dir, name+".yaml")))
}

func (s *site) service(name, annotations string) {
	s.write(name, fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}}, spec: {ports: [{name: a, port: 80}, {name: b, port: 81}]}}", name, annotations))
}

func (s *site) addPods(service string, from, to int) {
	for i := from; i < to; i++ {
		pod := fmt.Sprint(service, "-", i)
		listen := func(port string) int {
			var app http.Handler
			if s.app != nil {
				app = s.app(pod)
			}
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if w.Header().Set("Pod", pod+":"+port); app != nil {
					app.ServeHTTP(w, r)
				}
			}))
			s.t.Cleanup(server.Close)
			return server.Listener.Addr().(*net.TCPAddr).Port
		}
		s.write(pod, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %s, labels: {kubernetes.io/service-name: %s}},
  addressType: IPv4, ports: [{name: a, port: %d}, {name: b, port: %d}], endpoints: [{addresses: [127.0.0.1], targetRef: {kind: Pod, name: %[1]s}}]}`,
			pod, service, listen("80"), listen("81")))
	}
}

// apply replaces all routes, and waits until both replicas serve them.
func (s *site) apply(manifests ...string) {
	s.edits++
	marker := fmt.Sprintf("edit-%d.test", s.edits)
	s.write("routes", strings.Join(append(manifests, ingress("marker", "", marker, "/", "blue")), "\n---\n"))
	for i := range s.replicas {
		process.Eventually(s.t, marker, func() bool { return s.newUser().get(i, marker+"/").StatusCode == http.StatusOK })
	}
}

// ingress reads NGINX/ in annotations as ingress-nginx's prefix.
func ingress(name, annotations, host, path, service string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, annotations: {%s}},
  spec: {rules: [{host: %s, http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: %s, port: {number: 80}}}}]}}]}}`,
		name, strings.ReplaceAll(annotations, "NGINX/", "nginx.ingress.kubernetes.io/"), host, path, service)
}

func route(annotations, host string, rules ...string) string {
	return fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: %s, annotations: {%s}},
  spec: {parentRefs: [{name: edge}], hostnames: [%[1]s], rules: [%[3]s]}}`, host, annotations, strings.Join(rules, ", "))
}

// rule takes prefixes, and backends as service:port, each apart by spaces.
func rule(paths, persistence, backends string) string {
	var matches, refs []string
	for path := range strings.FieldsSeq(paths) {
		matches = append(matches, "{path: {value: "+path+"}}")
	}
	for backend := range strings.FieldsSeq(backends) {
		refs = append(refs, "{name: "+strings.Replace(backend, ":", ", port: ", 1)+"}")
	}
	return fmt.Sprintf("{matches: [%s], sessionPersistence: %s, backendRefs: [%s]}", strings.Join(matches, ", "), persistence, strings.Join(refs, ", "))
}

// A user keeps cookies by name, path and domain.
type user struct {
	*site
	jar *cookiejar.Jar
	// homes has the first pod and port of each URL.
	homes map[string]string
}

func (s *site) newUser() *user {
	jar, _ := cookiejar.New(nil)
	return &user{s, jar, map[string]string{}}
}

// get asks a replica for host/path.
func (u *user) get(replica int, target string) *http.Response {
	public, err := url.Parse("http://" + target)
	process.Check(u.t, err)
	request, err := http.NewRequest(http.MethodGet, "http://"+u.plain[replica]+public.Path, nil)
	process.Check(u.t, err)
	request.Host = public.Host
	for _, c := range u.jar.Cookies(public) {
		request.AddCookie(c)
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	process.Check(u.t, err)
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	u.jar.SetCookies(public, response.Cookies())
	return response
}

const crowd = 20

func (s *site) newUsers() (users []*user) {
	for range crowd {
		users = append(users, s.newUser())
	}
	return users
}

// visit has each user ask both replicas for each URL, and fails if any reaches another pod or port than before.
func visit(t *testing.T, users []*user, targets ...string) {
	t.Helper()
	moved := 0
	for i, u := range users {
		stayed := true
		for turn := range u.replicas {
			for _, target := range targets {
				pod := u.get((i+turn)%len(u.replicas), target).Header.Get("Pod")
				if pod == "" {
					t.Fatalf("no pod answered %s", target)
				} else if u.homes[target] == "" {
					u.homes[target] = pod
				}
				stayed = stayed && pod == u.homes[target]
			}
		}
		if !stayed {
			moved++
		}
	}
	if moved > 0 {
		t.Errorf("%d of %d users moved on %s", moved, len(users), targets)
	}
}
