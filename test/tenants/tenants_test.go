package tenants

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"limpet.dev/limpet/test/process"
)

// tenant is a namespace's Ingress, whose hosts answer with a redirect that names it.
func tenant(namespace string, hosts ...string) string {
	var rules []string
	for _, host := range hosts {
		rules = append(rules, "{host: "+host+", http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}")
	}
	return fmt.Sprintf(`
---
{apiVersion: v1, kind: Service, metadata: {namespace: %[1]s, name: web}, spec: {ports: [{port: 80}]}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {namespace: %[1]s, name: web, annotations: {nginx.ingress.kubernetes.io/temporal-redirect: "http://%[1]s"}}
spec: {ingressClassName: limpet, rules: [%[2]s]}
`, namespace, strings.Join(rules, ", "))
}

// A site is one way to give Limpet objects.
type site struct {
	t *testing.T
	// serve and doctor are those commands' arguments.
	serve, doctor []string
	apply         func(namespace, manifest string)
	record        func() string
	home          string
}

type replica struct {
	*process.Process
	t *testing.T
}

func (s site) start() replica {
	cmd := process.Command(s.t, process.Limpet(s.t), append([]string{"serve", "--http", "127.0.0.1:0", "--https", "off", "--admin", "off", "--control", "off"}, s.serve...)...)
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+s.home)
	r := replica{process.StartCmd(s.t, cmd), s.t}
	r.WaitFor("msg=ready")
	return r
}

func (r replica) server(host string) string {
	request, err := http.NewRequest(http.MethodGet, "http://"+r.Listening("http"), nil)
	process.Check(r.t, err)
	request.Host = host
	response, err := http.DefaultTransport.RoundTrip(request)
	process.Check(r.t, err)
	defer response.Body.Close()
	return strings.TrimPrefix(response.Header.Get("Location"), "http://")
}

func (r replica) await(host, namespace string) {
	r.t.Helper()
	process.Eventually(r.t, namespace+" to serve "+host, func() bool { return r.server(host) == namespace })
}

func (r replica) expect(when, namespace string) {
	r.t.Helper()
	if got := r.server("shop.test"); got != namespace {
		r.t.Errorf("%s, shop.test is served by %q, want %q", when, got, namespace)
	}
}

// contest has the older namespace, early, ask for the host of the newer one, shop.
func (s site) contest() replica {
	s.apply("early", tenant("early", "early.test"))
	s.apply("shop", tenant("shop", "shop.test"))
	running := s.start()
	running.await("shop.test", "shop")
	s.apply("early", tenant("early", "shop.test", "edited.test"))
	running.await("edited.test", "early")
	running.expect("after the edit", "shop")
	return running
}

func (s site) testHostStays() {
	recorded := func(line string) {
		process.Eventually(s.t, "the record to have "+line, func() bool { return strings.Contains(s.record(), line) })
	}
	running := s.contest()
	recorded("shop host shop.test")
	running.Stop()
	one, two := s.start(), s.start()
	one.expect("on a new replica", "shop")

	cmd := process.Command(s.t, process.Limpet(s.t), append([]string{"doctor"}, s.doctor...)...)
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+s.home)
	doctor := process.StartCmd(s.t, cmd)
	if doctor.Wait(); !strings.Contains(doctor.Output(), "namespace shop already serves shop.test") {
		s.t.Errorf("doctor says:\n%s", doctor.Output())
	}

	s.apply("shop", tenant("shop", "moved.test"))
	one.await("shop.test", "early")
	two.await("shop.test", "early")
	recorded("early host shop.test")
	if strings.Contains(s.record(), "shop host shop.test") {
		s.t.Errorf("the record keeps what was given up:\n%s", s.record())
	}
}

func inFiles(t *testing.T) site {
	dir, home := t.TempDir(), t.TempDir()
	return site{
		t: t, home: home, serve: []string{"-f", dir}, doctor: []string{"-f", dir},
		apply: func(namespace, manifest string) {
			process.Check(t, os.WriteFile(filepath.Join(dir, ".next"), []byte(manifest), 0o600))
			process.Check(t, os.Rename(filepath.Join(dir, ".next"), filepath.Join(dir, namespace+".yaml")))
		},
		record: func() (all string) {
			paths, _ := filepath.Glob(filepath.Join(home, "limpet", "owners-*"))
			for _, path := range paths {
				text, _ := os.ReadFile(path)
				all += string(text)
			}
			return all
		},
	}
}

func TestAHostStaysInFiles(t *testing.T) { inFiles(t).testHostStays() }

func TestAReplicaFollowsWhatAnotherHasRecorded(t *testing.T) {
	s, record := inFiles(t), filepath.Join(t.TempDir(), "owners")
	s.serve = append(s.serve, "--owners", record)
	running := s.contest()
	process.Eventually(t, "the record to be written", func() bool {
		text, _ := os.ReadFile(record)
		return strings.Contains(string(text), "edited.test")
	})
	process.Check(t, os.WriteFile(record+".next", []byte("early host shop.test\n"), 0o600))
	process.Check(t, os.Rename(record+".next", record))
	running.await("shop.test", "early")
}
