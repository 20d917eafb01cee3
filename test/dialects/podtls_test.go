package dialects

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"limpet.dev/limpet/test/certs"
)

// tlsPod returns the slice of a pod that speaks TLS 1.2 or later, in HTTP/1.1 or HTTP/2. As its
// URI it reports the SNI name and the client's certificate, and as its Host the connection.
func (s *site) tlsPod(service, name string, shows, trusts *certs.Pair) string {
	pod := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		client := ""
		if len(r.TLS.PeerCertificates) > 0 {
			client = r.TLS.PeerCertificates[0].Subject.CommonName
		}
		_ = json.NewEncoder(w).Encode(seen{Pod: name, Host: r.RemoteAddr, URI: r.TLS.ServerName + "," + client,
			Header: http.Header{"Spoke": {r.Proto + " " + tls.VersionName(r.TLS.Version)}}})
	}))
	pod.Config.ErrorLog, pod.EnableHTTP2 = log.New(io.Discard, "", 0), true
	pod.TLS = &tls.Config{
		Certificates: []tls.Certificate{shows.Certificate}, NextProtos: []string{"h2", "http/1.1"},
		ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: x509.NewCertPool(),
	}
	pod.TLS.ClientCAs.AddCert(trusts.Leaf)
	pod.StartTLS()
	s.t.Cleanup(pod.Close)
	s.pods[name] = pod
	return sliceOf(service, name, pod.Listener.Addr().String())
}

func (s *site) tlsService(name string, shows, trusts *certs.Pair) string {
	return serviceOf(name, nil) + s.tlsPod(name, name+"-0", shows, trusts)
}

func TestProxySSL(t *testing.T) {
	s, ca, stranger := newSite(t), certs.NewCA(t), certs.NewCA(t)
	objects := s.tlsService("web", ca.Issue("web.default.svc", "shop.test"), ca) +
		s.tlsService("impostor", stranger.Issue("shop.test"), ca) +
		s.tlsService("deep", ca.Intermediate().Intermediate().Issue("shop.test"), ca) +
		ca.Issue("limpet").Secret("both", ca) + ca.Issue("limpet").Secret("pair", nil) +
		fmt.Sprintf("\n---\n{apiVersion: v1, kind: Secret, metadata: {name: ca}, stringData: {ca.crt: %q}}\n", ca.CertPEM)
	for _, protocol := range []string{"HTTPS", "GRPCS"} {
		loose := notes{"backend-protocol": protocol}
		strict := loose.with(notes{"proxy-ssl-secret": "default/both", "proxy-ssl-verify": "on", "proxy-ssl-name": "shop.test"})
		for _, c := range []struct {
			service     string
			notes       notes
			want, found string
		}{
			{"web", strict, "web ,limpet", ""},
			{"web", strict.with(notes{"proxy-ssl-server-name": "on"}), "web shop.test,limpet", ""},
			{"web", strict.with(notes{"proxy-ssl-secret": "ca"}), "web ,", ""},
			{"web", loose.with(notes{"proxy-ssl-secret": "ca", "proxy-ssl-verify": "on"}), "web ,", ""},
			{"deep", loose.with(notes{"proxy-ssl-secret": "ca", "proxy-ssl-verify": "on", "proxy-ssl-verify-depth": "2"}), "502", ""},
			{"web", strict.with(notes{"proxy-ssl-name": "other.test"}), "502", ""},
			{"web", loose.with(notes{"proxy-ssl-verify": "on"}), "502", ""}, // by the system's CAs
			{"impostor", strict, "502", ""},
			{"impostor", strict.with(notes{"proxy-ssl-verify": "off"}), "impostor ,limpet", ""},
			{"deep", strict, "502", ""},
			{"deep", strict.with(notes{"proxy-ssl-verify-depth": "2"}), "deep ,limpet", ""},
			{"web", strict.with(notes{"proxy-ssl-secret": "absent"}), "503", `no Secret "absent"`},
			{"web", strict.with(notes{"proxy-ssl-secret": "pair"}), "503", "no PEM certificate in ca.crt"},
			{"web", strict.with(notes{"proxy-ssl-secret": "other/both"}), "503", "another namespace"},
			{"web", strict.with(notes{"proxy-ssl-verify": "true"}), "503", "not one of off, on"},
			{"web", strict.with(notes{"proxy-ssl-name": "$host"}), "503", "not a host name"},
			{"web", strict.with(notes{"proxy-ssl-protocols": "TLSv1 TLSv1.1"}), "503", "before TLSv1.2"},
			{"web", strict.with(notes{"backend-protocol": "HTTP"}), "503", "plain text"},
			{"impostor", loose.with(notes{"proxy-ssl-verfy": "on"}), "503", "misspelt"},
		} {
			// The loose route leaves an idle connection, which the other must not take.
			s.apply(objects, ingress("loose", loose, "loose / "+c.service), ingress("web", c.notes, "h / "+c.service))
			equal(t, "without settings", s.get("loose/").outcome(), c.service+" ,")
			a := s.get("h/")
			equal(t, fmt.Sprint(c.service, c.notes), a.outcome(), c.want)
			if c.want == "502" {
				equal(t, "the error", a.header.Get("Limpet-Error"), "pod-tls")
			}
			if c.found != "" {
				s.found("proxy-ssl-", c.found)
			} else if len(s.findings) > 0 {
				t.Error(s.findings)
			}
		}
		s.applyClean(objects, ingress("web", strict.with(notes{"proxy-ssl-protocols": "TLSv1.1 TLSv1.2"}), "h / web"))
		equal(t, "versions", s.get("h/").Header.Get("Spoke"), map[string]string{"HTTPS": "HTTP/1.1", "GRPCS": "HTTP/2.0"}[protocol]+" TLS 1.2")

		s.applyClean(objects, ingress("web", strict, "h / web"), ingress("canary", notes{"canary": "true", "canary-weight": "100"}, "h / impostor"))
		s.expect(map[string]string{"h/": "502"})

		s.applyClean(objects, ingress("web", strict, "h / web"))
		before := s.get("h/").Host
		s.applyClean(objects, ingress("web", strict, "h / web", "new / web"))
		equal(t, "the connection after a compile", s.get("h/").Host, before)
		s.applyClean(objects, ca.Issue("renewed").Secret("next", ca), ingress("web", strict.with(notes{"proxy-ssl-secret": "next"}), "h / web"))
		s.expect(map[string]string{"h/": "web ,renewed"})
	}
}

func TestAWrongCAMovesNoSession(t *testing.T) {
	s, ca := newSite(t), certs.NewCA(t)
	objects := serviceOf("web", notes{"limpet.dev/affinity": "header:X-Room"}) + certs.NewCA(t).Issue("limpet").Secret("wrong", certs.NewCA(t))
	for i := range 3 {
		objects += s.tlsPod("web", fmt.Sprint("web-", i), ca.Issue("web.default.svc"), ca)
	}
	loose := notes{"backend-protocol": "HTTPS"}
	s.applyClean(objects, ingress("good", loose, "good / web"), ingress("bad", loose.with(notes{"proxy-ssl-secret": "wrong", "proxy-ssl-verify": "on"}), "bad / web"))
	for i := range 5 {
		room := fmt.Sprint("X-Room: ", i)
		home := s.get("good/", room).Pod
		equal(t, "status", s.get("bad/", room).status, http.StatusBadGateway)
		equal(t, "the room's pod", s.get("good/", room).Pod, home)
	}
}

func gatewayObject(kind, name, spec string) string {
	return fmt.Sprintf("\n---\n{apiVersion: gateway.networking.k8s.io/v1, kind: %s, metadata: {name: %s}, spec: {%s}}\n", kind, name, spec)
}

func TestBackendTLSPolicy(t *testing.T) {
	s, ca, stranger := newSite(t), certs.NewCA(t), certs.NewCA(t)
	edge := func(name, more string) string {
		return gatewayObject("Gateway", name+`, annotations: {limpet.dev/shared-address: "true"}`, fmt.Sprintf("gatewayClassName: limpet, listeners: [{name: http, port: 80, protocol: HTTP, hostname: %s}], %s", name, more))
	}
	objects := s.tlsService("web", ca.Issue("shop.test", "spiffe://test/web"), ca) +
		ca.ConfigMap("ca") + stranger.ConfigMap("stranger") + ca.Issue("limpet").Secret("both", ca) +
		edge("plain", "") + edge("known", "tls: {backend: {clientCertificateRef: {name: both}}}") +
		edge("broken", "tls: {backend: {clientCertificateRef: {name: absent}}}") +
		gatewayObject("HTTPRoute", "web", "parentRefs: [{name: plain}, {name: known}, {name: broken}], rules: [{backendRefs: [{name: web, port: 80}]}]") +
		ingress("web", nil, "ingress / web")
	const (
		ours   = "caCertificateRefs: [{kind: ConfigMap, name: ca}], "
		shop   = "hostname: shop.test"
		served = "web shop.test,"
	)
	for validation, want := range map[string]string{
		ours + shop: served,
		"caCertificateRefs: [{kind: Secret, name: both}], " + shop:                                    served,
		"caCertificateRefs: [{kind: ConfigMap, name: stranger}, {kind: Secret, name: both}], " + shop: served,
		"caCertificateRefs: [{kind: ConfigMap, name: ca}, {kind: ConfigMap, name: absent}], " + shop:  served,
		"caCertificateRefs: [{kind: ConfigMap, name: stranger}], " + shop:                             "502",
		"wellKnownCACertificates: System, " + shop:                                                    "502",
		ours + "hostname: other.test":                                                                 "502",
		ours + "hostname: sni.test, subjectAltNames: [{type: URI, uri: 'spiffe://test/web'}]":         "web sni.test,",
		ours + "hostname: sni.test, subjectAltNames: [{type: Hostname, hostname: shop.test}]":         "web sni.test,",
		ours + shop + ", subjectAltNames: [{type: URI, uri: 'spiffe://test/other'}]":                  "502",
		ours + shop + ", subjectAltName: [{type: URI, uri: 'spiffe://test/other'}]":                   "500",
		"caCertificateRefs: [{kind: ConfigMap, name: absent}], " + shop:                               "500",
	} {
		s.apply(objects, gatewayObject("BackendTLSPolicy", "p", "targetRefs: [{kind: Service, name: web}], validation: {"+validation+"}"))
		equal(t, validation, s.get("plain/").outcome(), want)
		equal(t, "an Ingress with "+validation, s.get("ingress/").outcome(), strings.Replace(want, "500", "503", 1))
		if want == served {
			s.expect(map[string]string{"known/": served + "limpet", "broken/": "500"})
		}
	}
}

func TestAuthURLIsVerified(t *testing.T) {
	s, ca, stranger := newSite(t), certs.NewCA(t), certs.NewCA(t)
	objects := s.service("web", 0) + s.tlsService("auth", ca.Issue("auth.default.svc", "127.0.0.1"), ca) +
		ca.ConfigMap("ca") + stranger.ConfigMap("stranger") + ca.Issue("limpet").Secret("both", ca)
	const caKey, verifyKey = "limpet.dev/auth-url-ca", "limpet.dev/auth-url-verify"
	for _, url := range []string{"https://auth.default.svc:80/", s.pods["auth-0"].URL} {
		for _, c := range []struct {
			notes notes
			want  string
		}{
			{notes{verifyKey: "false"}, "web /"},
			{nil, "500"},
			{notes{caKey: "configmap/ca"}, "web /"},
			{notes{caKey: "configmap/stranger"}, "500"},
			{notes{caKey: "secret/both"}, "web /"},
			{notes{verifyKey: "no"}, "500"},
			{notes{caKey: "configmap/absent"}, "503"},
			{notes{caKey: "other/ca"}, "503"},
			{notes{caKey: "configmap/ca", verifyKey: "false"}, "503"},
		} {
			s.apply(objects, ingress("web", notes{"auth-url": url}.with(c.notes), "h / web"))
			equal(t, fmt.Sprint(url, c.notes), s.get("h/").outcome(), c.want)
		}
	}
	s.applyClean(objects, ingress("web", notes{"auth-url": "https://auth:80", caKey: "configmap/ca"}, "h / web"))
	s.expect(map[string]string{"h/": "500"}) // the certificate lacks that name
	s.applyClean(objects, ingress("web", notes{"auth-url": "https://auth:80"}, "h / web"), gatewayObject("BackendTLSPolicy", "p",
		"targetRefs: [{kind: Service, name: auth}], validation: {hostname: auth.default.svc, caCertificateRefs: [{kind: ConfigMap, name: ca}]}"))
	s.expect(map[string]string{"h/": "web /"})
}
