package httpgw_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/session/cookie"
	"limpet.dev/limpet/test/certs"
	"limpet.dev/limpet/test/process"
)

// A lastSession offers the last ticket that it got to any server, under any name.
type lastSession struct{ *tls.ClientSessionState }

func (s *lastSession) Get(string) (*tls.ClientSessionState, bool) {
	return s.ClientSessionState, s.ClientSessionState != nil
}

func (s *lastSession) Put(_ string, session *tls.ClientSessionState) { s.ClientSessionState = session }

// replica starts a door that shows the pair for every name, and has these secrets.
func replica(t *testing.T, pair *certs.Pair, secrets ...string) *rig {
	var files []string
	for _, secret := range secrets {
		files = append(files, filepath.Join(t.TempDir(), "secret"))
		process.Check(t, os.WriteFile(files[len(files)-1], []byte(strings.Repeat(secret, 16)), 0o600))
	}
	keys, err := cookie.Load(files, "")
	process.Check(t, err)
	return start(t, servePod(t, snapshot.HTTP1, hello), func(r *rig) {
		r.keys, r.snap.Site.Certificates = keys, []snapshot.Certificate{{Pair: &pair.Certificate}}
	})
}

// visit makes one request with a copy of the session, and returns the session that it ends with.
func (r *rig) visit(config *tls.Config, session lastSession, status int) (next lastSession, resumed bool) {
	r.t.Helper()
	config = config.Clone()
	config.InsecureSkipVerify, config.ClientSessionCache = true, &session
	conn := tls.Client(dial(r.t, r.https).Conn, config)
	want(r.t, newLine(r.t, conn).send(getRoot).response(), status, "*")
	return session, conn.ConnectionState().DidResume
}

func TestWhereATLSSessionResumes(t *testing.T) {
	ca := certs.NewCA(t)
	pair := ca.Issue("a.test", "b.test")
	first := replica(t, pair, "old")
	for name, c := range map[string]struct {
		at           *rig
		host         string
		tls12, tls13 bool
	}{
		"at the same replica":       {first, "a.test", true, true},
		"at another replica":        {replica(t, pair, "old"), "a.test", false, true},
		"while the secret rotates":  {replica(t, pair, "new", "old"), "a.test", false, true},
		"after the secret has gone": {replica(t, pair, "new"), "a.test", false, false},
		"for another host":          {first, "b.test", false, false},
		"with another certificate":  {replica(t, ca.Issue("a.test"), "old"), "a.test", false, false},
	} {
		for version, want := range map[uint16]bool{tls.VersionTLS12: c.tls12, tls.VersionTLS13: c.tls13} {
			session, _ := first.visit(&tls.Config{ServerName: "a.test", MaxVersion: version}, lastSession{}, 200)
			if _, got := c.at.visit(&tls.Config{ServerName: c.host, MaxVersion: version}, session, 200); got != want {
				t.Errorf("%s, %s resumes: %v", name, tls.VersionName(version), got)
			}
		}
	}
}

func TestATicketIsNoWayAroundAClientCertificate(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		ca := certs.NewCA(t)
		r := replica(t, ca.Issue("a.test"), "secret")
		trust := func(ca *certs.Pair) {
			bundle := &snapshot.CABundle{Pool: x509.NewCertPool(), Digest: [32]byte(ca.Leaf.Signature)}
			bundle.Pool.AddCert(ca.Leaf)
			rule := ruleFor("web")
			rule.Filters.ClientAuth = snapshot.NewClientAuth(snapshot.ClientAuthSettings{CAs: []*snapshot.CABundle{bundle}})
			r.snap.Site.Hosts = []snapshot.Host{{Rules: []*snapshot.Rule{rule}}}
			r.apply()
		}
		stranger := &tls.Config{ServerName: "a.test", MaxVersion: version}
		member := stranger.Clone()
		member.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &ca.Issue("member").Certificate, nil
		}

		session, _ := r.visit(stranger, lastSession{}, http.StatusOK)
		trust(ca)
		r.visit(stranger, session, http.StatusBadRequest)
		session, _ = r.visit(member, session, http.StatusOK)
		r.visit(stranger, session, http.StatusBadRequest)
		trust(certs.NewCA(t))
		if _, resumed := r.visit(member, session, http.StatusBadRequest); resumed {
			t.Errorf("a session of %s has resumed after the CA changed", tls.VersionName(version))
		}
	}
}

func TestOpenSSLResumesAtAnotherReplica(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("there is no openssl")
	}
	pair, session := certs.NewCA(t).Issue("a.test"), filepath.Join(t.TempDir(), "session")
	for _, step := range [][2]string{{"-sess_out", "New, TLSv1.3"}, {"-sess_in", "Reused, TLSv1.3"}} {
		cmd := exec.Command("openssl", "s_client", "-connect", replica(t, pair, "secret").https, "-servername", "a.test", "-ign_eof", step[0], session)
		cmd.Stdin = strings.NewReader("GET / HTTP/1.0\r\n\r\n")
		if out, _ := cmd.Output(); !strings.Contains(string(out), step[1]) || !strings.Contains(string(out), "hello") {
			t.Fatalf("want %q and the response in:\n%s", step[1], out)
		}
	}
}
