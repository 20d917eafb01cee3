package dialects

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"

	"limpet.dev/limpet/internal/app/demo/echo"
)

const (
	configKey     = "cloud.google.com/backend-config"
	generated     = "sessionAffinity: {affinityType: GENERATED_COOKIE}"
	defaultConfig = `{"default": "c"}`
)

func backendConfig(name, spec string) string {
	return fmt.Sprintf("\n---\n{apiVersion: cloud.google.com/v1, kind: BackendConfig, metadata: {name: %s}, spec: {%s}}\n", name, spec)
}

func (s *site) gke(annotations notes, spec string, ordinals ...int) string {
	return serviceOf("web", annotations) + s.slices("web", ordinals...) + backendConfig("c", spec) + ingress("web", nil, "h /* web")
}

func TestBackendConfigLookup(t *testing.T) {
	s := newSite(t)
	for _, n := range []notes{
		{configKey: defaultConfig},
		{"beta." + configKey: `{"ports": {"80": "c"}, "default": "none"}`},
		{configKey: `{"ports": {"http": "c", "80": "none"}}`, "beta." + configKey: `{"default": "none"}`},
	} {
		s.applyClean(s.gke(n, generated, 0), backendConfig("none", ""))
		equal(t, fmt.Sprint(n), attributes(t, s.get("h/x")), "GCLB=; Path=/; HttpOnly")
	}
	s.applyClean(s.gke(notes{configKey: defaultConfig}, "sessionAffinity: {affinityType: GENERATED_COOKIE, affinityCookieTtlSec: 3600}", 0))
	equal(t, "with a TTL", attributes(t, s.get("h/")), "GCLB=; Expires=1h0m0s; Max-Age=3600; Path=/; HttpOnly")
	s.applyClean(s.gke(notes{configKey: defaultConfig, "limpet.dev/affinity": "none"}, generated, 0))
	equal(t, "under the Service's own annotation", s.get("h/").header.Get("Set-Cookie"), "")
}

func TestBackendConfigSessionsHold(t *testing.T) {
	for _, kind := range []string{"GENERATED_COOKIE", "CLIENT_IP"} {
		s, spec := newSite(t), "sessionAffinity: {affinityType: "+kind+"}"
		s.applyClean(s.gke(notes{configKey: defaultConfig}, spec, 0, 1, 2))
		first := map[string]answer{}
		for i := range 30 {
			client := fmt.Sprint("X-Forwarded-For: 192.0.2.", i)
			first[client] = s.get("h/", client)
		}
		s.applyClean(s.gke(notes{configKey: defaultConfig}, spec, 0, 1, 2, 3, 4, 5))
		for client, a := range first {
			equal(t, kind, s.get("h/", client, a.cookie()).Pod, a.Pod)
		}
	}
}

func TestBackendConfigTimeoutAndDraining(t *testing.T) {
	s := newSite(t)
	s.handlers["web"] = func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			<-r.Context().Done()
		}
		echo.Handler("web").ServeHTTP(w, r)
	}
	deploy := func(spec string, ordinals ...int) {
		s.applyClean(s.gke(notes{configKey: defaultConfig}, spec, ordinals...))
	}
	open := func() (talk func() error) {
		conn, _, err := websocket.Dial(t.Context(), "ws://"+s.plain, &websocket.DialOptions{Host: "h"})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.CloseNow() })
		return func() error {
			if err = conn.Write(t.Context(), websocket.MessageText, nil); err == nil {
				_, _, err = conn.Read(t.Context())
			}
			return err
		}
	}
	deploy("connectionDraining: {drainingTimeoutSec: 0}", 0)
	cut := open()
	deploy("timeoutSec: 2, connectionDraining: {drainingTimeoutSec: 3600}", 0)
	drained := open()
	deploy("timeoutSec: 2", 1)
	equal(t, "a slow pod", s.get("h/slow").status, http.StatusGatewayTimeout)
	for deadline := time.Now().Add(20 * time.Second); cut() == nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a connection without a draining timeout outlives its pod")
		}
	}
	equal(t, "a draining WebSocket, older than timeoutSec", drained(), nil)
}

func TestBackendConfigHeaders(t *testing.T) {
	s := newSite(t)
	s.apply(s.gke(notes{configKey: defaultConfig},
		`customRequestHeaders: {headers: ["A: 1", "Region:{client_region}", "B: x\r\nC: y", "Content-Length: 0"]}, customResponseHeaders: {headers: ["D:2"]}`, 0))
	s.found("headers[1]", "variables")
	s.found("headers[2]", "line break")
	s.found("headers[3]", "cannot be set")
	a := s.get("h/", "Region: forged")
	equal(t, "headers", a.Header.Get("A")+a.Header.Get("Region")+a.Header.Get("B")+a.Header.Get("C")+a.header.Get("D"), "12")
}

func TestBackendConfigBadValues(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct{ annotation, spec, place, finding, outcome string }{
		{`{"default": "c"`, "", "Service default/web", "cannot be read", "503"},
		{`{"ports": {"80": 1}}`, "", "Service default/web", "may not be the number", "503"},
		{`{"name": "c"}`, "", "Service default/web", "names no BackendConfig", "503"},
		{`{"default": "d"}`, "", "Service default/web", `no BackendConfig "d"`, "503"},
		{`{"ports": {"8080": "c"}}`, "", "Service default/web", `no port "8080"`, "web /"},
		{defaultConfig, "iap: {enabled: true}", "spec.iap", "503", "503"},
		{defaultConfig, `iap: {enabled: "yes"}`, "spec.iap", "503", "503"},
		{defaultConfig, "iap: true", "spec.iap", "503", "503"},
		{defaultConfig, "securityPolicy: {name: armor}", "spec.securityPolicy", "503", "503"},
		{defaultConfig, "securityPolcy: {name: armor}", "spec.securityPolcy", "the nearest is securityPolicy", "503"},
		{defaultConfig, `iap: {enabled: false}, securityPolicy: {name: ""}, cdn: {enabled: true}`, "spec.cdn", "serves without it", "web /"},
		{defaultConfig, "sessionAffinity: {affinityType: COOKIE}", "affinityType", "not one of", "web /"},
		{defaultConfig, "sessionAffinity: {affinityTyp: CLIENT_IP}", "affinityTyp", "the nearest is affinityType", "web /"},
		{defaultConfig, "sessionAffinity: {affinityCookieTtlSec: 86401}", "affinityCookieTtlSec", "0 to 86400", "web /"},
		{defaultConfig, `timeoutSec: "40"`, "timeoutSec", "may not be the string", "web /"},
	} {
		s.apply(s.gke(notes{configKey: c.annotation}, c.spec, 0))
		s.found(c.place, c.finding)
		equal(t, c.annotation+c.spec, s.get("h/").outcome(), c.outcome)
	}
}
