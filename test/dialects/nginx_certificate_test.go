package dialects

import (
	"bufio"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/certs"
	"limpet.dev/limpet/test/process"
)

// A tlsClient is one connection, on which any Host can be asked for.
type tlsClient struct {
	*tls.Conn
	in *bufio.Reader
}

// dialTLS shows the certificate, if there is one, whichever CAs the door names.
func (s *site) dialTLS(sni string, pair *certs.Pair, sessions tls.ClientSessionCache) tlsClient {
	s.t.Helper()
	conn, err := tls.Dial("tcp", s.tls, &tls.Config{
		ServerName: sni, InsecureSkipVerify: true, ClientSessionCache: sessions,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if pair == nil {
				return &tls.Certificate{}, nil
			}
			return &pair.Certificate, nil
		},
	})
	process.Check(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return tlsClient{conn, bufio.NewReader(conn)}
}

// get has the status 0 if the door has ended the connection.
func (c tlsClient) get(target string, fields ...string) answer {
	host, path, _ := strings.Cut(target, "/")
	_, _ = fmt.Fprintf(c, "GET /%s HTTP/1.1\r\n%s\r\n\r\n", path, strings.Join(append(fields, "Host: "+host), "\r\n"))
	resp, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return answer{}
	}
	defer resp.Body.Close()
	a := answer{status: resp.StatusCode, header: resp.Header}
	body, _ := io.ReadAll(resp.Body)
	_ = json.Unmarshal(body, &a.seen)
	return a
}

func caSecret(name string, ca *certs.Pair, crl string) string {
	if crl != "" {
		crl = fmt.Sprintf(", ca.crl: %q", crl)
	}
	return fmt.Sprintf("\n---\n{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {ca.crt: %q%s}}\n", name, ca.CertPEM, crl)
}

func revoke(t *testing.T, ca *certs.Pair, until time.Duration, pair *certs.Pair) string {
	der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(1), ThisUpdate: time.Now().Add(-2 * time.Hour), NextUpdate: time.Now().Add(until),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: pair.Leaf.SerialNumber, RevocationTime: time.Now()}},
	}, ca.Leaf, ca.PrivateKey.(crypto.Signer))
	process.Check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}))
}

func TestClientCertificates(t *testing.T) {
	s, ca, on := newSite(t), certs.NewCA(t), notes{"auth-tls-secret": "default/ca"}
	ali, bob, stranger := ca.Issue("ali"), ca.Issue("bob"), certs.NewCA(t).Issue("ali")
	near, far := ca.Intermediate().Issue("near"), ca.Intermediate().Intermediate().Issue("far")
	s.applyClean(s.service("web", 0), caSecret("ca", ca, ""), caSecret("crl", ca, revoke(t, ca, time.Hour, bob)), caSecret("stale", ca, revoke(t, ca, -time.Hour, bob)),
		ingress("on", on, "on /a web"), ingress("beside", nil, "on /b web", "on /.well-known/acme-challenge/x web", "open / web"),
		ingress("optional", on.with(notes{"auth-tls-verify-client": "optional"}), "optional / web"),
		ingress("any", on.with(notes{"auth-tls-verify-client": "optional_no_ca", "auth-tls-pass-certificate-to-upstream": "true"}), "any / web"),
		ingress("deep", on.with(notes{"auth-tls-verify-depth": "2"}), "deep / web"),
		ingress("cn", on.with(notes{"auth-tls-match-cn": "^CN=ali$"}), "cn / web"),
		ingress("page", on.with(notes{"auth-tls-error-page": "https://help.example/why"}), "page / web"),
		ingress("crl", notes{"auth-tls-secret": "crl"}, "crl / web"), ingress("stale", notes{"auth-tls-secret": "stale"}, "stale / web"))
	for i, c := range []struct {
		sni, target string
		pair        *certs.Pair
		want        string
	}{
		{"on", "on/a", ali, "SUCCESS CN=ali"}, {"ON", "on/b", near, "SUCCESS CN=near"}, {"on", "on/a", nil, "400"}, {"on", "on/b", nil, "400"},
		{"on", "on/a", stranger, "400"}, {"on", "on/a", far, "400"}, {"deep", "deep/", far, "SUCCESS CN=far"},
		{"open", "on/a", ali, "421"}, {"", "on/a", ali, "421"}, {"any", "on/a", ali, "421"}, {"open", "optional/", nil, "421"},
		{"optional", "optional/", nil, "NONE"}, {"optional", "optional/", stranger, "400"},
		{"any", "any/", stranger, "FAILED:unable to verify the certificate CN=ali"},
		{"cn", "cn/", ali, "SUCCESS CN=ali"}, {"cn", "cn/", bob, "403"}, {"page", "page/", nil, "302 https://help.example/why"},
		{"crl", "crl/", ali, "SUCCESS CN=ali"}, {"crl", "crl/", bob, "400"}, {"stale", "stale/", ali, "400"},
	} {
		a := s.dialTLS(c.sni, c.pair, nil).get(c.target, "Ssl-Client-Verify: forged", "ssl-client-subject-dn: CN=root", "ssl-client-cert: forged")
		got := a.outcome()
		if a.Pod != "" {
			got = strings.Join(append(a.Header["Ssl-Client-Verify"], a.Header["Ssl-Client-Subject-Dn"]...), " ")
		}
		equal(t, fmt.Sprint(i, " ", c.target), got, c.want)
		want := ""
		if c.target == "any/" {
			want = c.pair.CertPEM
		}
		sent, _ := url.PathUnescape(a.Header.Get("Ssl-Client-Cert"))
		equal(t, "the certificate that the pod gets", sent, want)
	}
	s.expect(map[string]string{
		"on/a": "400", "on/a | X-Forwarded-Proto: https": "400", "optional/": "web /", "on/.well-known/acme-challenge/x": "web /.well-known/acme-challenge/x",
	})
}

func TestTheStreamsOfAConnectionShareItsCertificate(t *testing.T) {
	s, ca := newSite(t), certs.NewCA(t)
	s.applyClean(s.service("web", 0), caSecret("ca", ca, ""), ingress("on", notes{"auth-tls-secret": "ca"}, "on / web"))
	s.client.Transport = &http.Transport{ForceAttemptHTTP2: true, MaxConnsPerHost: 1, TLSClientConfig: &tls.Config{
		ServerName: "on", InsecureSkipVerify: true, Certificates: []tls.Certificate{ca.Issue("ali").Certificate},
	}}
	var streams sync.WaitGroup
	for range 20 {
		streams.Go(func() { equal(t, "the subject", s.get("https://on/").Header.Get("Ssl-Client-Subject-Dn"), "CN=ali") })
	}
	streams.Wait()
}

// oneSession offers the last session to whichever host comes next.
type oneSession struct{ last *tls.ClientSessionState }

func (c *oneSession) Get(string) (*tls.ClientSessionState, bool) { return c.last, c.last != nil }

func (c *oneSession) Put(_ string, s *tls.ClientSessionState) {
	if s != nil {
		c.last = s
	}
}

func TestAConnectionCannotOutliveOrBorrowItsCheck(t *testing.T) {
	s, ca, sessions := newSite(t), certs.NewCA(t), new(oneSession)
	open, guarded := s.service("web", 0)+ingress("open", nil, "open / web"), ingress("on", notes{"auth-tls-secret": "ca"}, "on / web")
	s.applyClean(open, ingress("on", nil, "on / web"))
	before := s.dialTLS("on", nil, sessions)
	equal(t, "before the guard", before.get("on/").status, 200)
	s.applyClean(open, guarded, caSecret("ca", ca, ""))
	equal(t, "a connection that was never asked", before.get("on/").status, 421)

	own := s.dialTLS("on", nil, sessions)
	equal(t, "with its session from before the guard", fmt.Sprint(own.ConnectionState().DidResume, own.get("on/").status), "false 400")
	equal(t, "an open host", s.dialTLS("open", nil, sessions).get("open/").status, 200)
	equal(t, "a session of an open host resumes", s.dialTLS("open", nil, sessions).ConnectionState().DidResume, true)
	resumed := s.dialTLS("on", nil, sessions)
	equal(t, "with another host's session", fmt.Sprint(resumed.ConnectionState().DidResume, resumed.get("on/").status), "false 400")

	valid := s.dialTLS("on", ca.Issue("ali"), nil)
	equal(t, "a valid certificate", valid.get("on/").status, 200)
	s.applyClean(open, guarded, caSecret("ca", certs.NewCA(t), ""))
	equal(t, "after its CA has gone", valid.get("on/").status, 400)
}

func TestACertificateCanBeDemandedInTheHandshake(t *testing.T) {
	s, ca := newSite(t), certs.NewCA(t)
	compiled := *s.apply(s.service("web", 0), caSecret("ca", ca, ""), ingress("on", notes{"auth-tls-secret": "ca"}, "on / web")).Snapshot
	rule := *compiled.Site.Hosts[0].Rules[0]
	rule.Filters.ClientAuth = snapshot.NewClientAuth(snapshot.ClientAuthSettings{CAs: rule.Filters.ClientAuth.CAs, InHandshake: true})
	compiled.Site.Hosts = []snapshot.Host{{Name: "on", Rules: []*snapshot.Rule{&rule}}}
	s.door.Apply(&compiled)
	for pair, want := range map[*certs.Pair]int{ca.Issue("ali"): 200, certs.NewCA(t).Issue("ali"): 0, nil: 0} {
		equal(t, "the status", s.dialTLS("on", pair, nil).get("on/").status, want)
	}
}

func TestOnlyATrustedProxyNamesACertificate(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0), ingress("open", notes{"limpet.dev/keep-headers": "underscores"}, "open / web"))
	for from, want := range map[string]string{"127.0.0.1": "[SUCCESS] [SUCCESS]", "127.0.0.2": "[] []"} {
		s.client.Transport = &http.Transport{DisableKeepAlives: true, DialContext: (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).DialContext}
		a := s.get("open/", "ssl-client-verify: SUCCESS", "ssl_client_verify: SUCCESS")
		equal(t, "from "+from, fmt.Sprint(a.status, a.Header["Ssl-Client-Verify"], a.Header["Ssl_client_verify"]), "200 "+want)
	}
}

func TestAFaultInClientAuthClosesTheHost(t *testing.T) {
	s, ca, on := newSite(t), certs.NewCA(t), notes{"auth-tls-secret": "ca"}
	for word, n := range map[string]notes{
		"another namespace": {"auth-tls-secret": "other/ca"}, "no Secret": {"auth-tls-secret": "gone"}, "revocation list": {"auth-tls-secret": "bad"},
		"beside it": {"auth-tls-match-cn": "CN=ali"}, "optional_no_ca": on.with(notes{"auth-tls-verify-client": "yes"}),
		"none can match": on.with(notes{"auth-tls-verify-client": "off", "auth-tls-match-cn": "CN=ali"}),
	} {
		s.apply(s.service("web", 0), caSecret("ca", ca, ""), caSecret("bad", ca, "text"), ingress("on", n, "h /a web"), ingress("beside", nil, "h /b web", "other / web"))
		s.found("hosts answer 503", word)
		s.expect(map[string]string{"h/a": "503", "h/b": "503", "other/": "web /"})
	}
	result := s.apply(s.service("web", 0), caSecret("ca", ca, ""), ingress("on", on.with(notes{"ssl-passthrough": "true"}), "h / web"))
	equal(t, "a passthrough is closed", result.Snapshot.Passthroughs[0].Closed != "", true)
}
