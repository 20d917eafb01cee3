//go:build lab

package nginx

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"limpet.dev/limpet/test/certs"
	"limpet.dev/limpet/test/process"
)

// showing returns the status of a request with the certificate, and what the pod was told of that.
func showing(t *testing.T, to front, pair *certs.Pair) string {
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		ServerName: host, InsecureSkipVerify: true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair.Certificate, nil },
	}}
	req, err := http.NewRequest(http.MethodGet, "https://"+to.secure, nil)
	process.Check(t, err)
	req.Host, req.Header = host, http.Header{"Ssl-Client-Subject-Dn": {"CN=root"}}
	resp, err := transport.RoundTrip(req)
	process.Check(t, err)
	defer resp.Body.Close()
	var got received
	_ = json.Unmarshal([]byte(resp.Header.Get("Pod-Got")), &got) // absent if no pod answered
	h := got.Header
	return fmt.Sprint(resp.StatusCode, h["Ssl-Client-Verify"], h["Ssl-Client-Subject-Dn"], h["Ssl-Client-Issuer-Dn"], h["Ssl-Client-Cert"])
}

func TestClientCertificates(t *testing.T) {
	ca := certs.NewCA(t)
	for mode, withNone := range map[string]string{"on": "400", "optional": "200"} {
		nginx, limpet := comparison{
			ingresses: []ingress{{
				notes:  notes{"auth-tls-secret": "default/ca", "auth-tls-verify-client": mode, "auth-tls-pass-certificate-to-upstream": "true"},
				server: "ssl_client_certificate {dir}/ca.crt; ssl_verify_client " + mode + "; ssl_verify_depth 1;",
				location: `proxy_set_header ssl-client-cert $ssl_client_escaped_cert; proxy_set_header ssl-client-verify $ssl_client_verify;
					proxy_set_header ssl-client-subject-dn $ssl_client_s_dn; proxy_set_header ssl-client-issuer-dn $ssl_client_i_dn;`,
			}},
			tls: true, manifests: ca.Secret("ca", ca), files: map[string]string{"ca.crt": ca.CertPEM},
		}.start(t)
		for name, c := range map[string]struct {
			pair   *certs.Pair
			status string
		}{
			"valid": {ca.Issue("ali"), "200"}, "an odd name": {ca.Issue("#a,b+c\";<d>"), "200"}, "none": {&certs.Pair{}, withNone},
			"another CA's": {certs.NewCA(t).Issue("ali"), "400"}, "one intermediate": {ca.Intermediate().Issue("ali"), "200"},
			"two intermediates": {ca.Intermediate().Intermediate().Issue("ali"), "400"},
		} {
			if want, got := showing(t, nginx, c.pair), showing(t, limpet, c.pair); got != want || want[:3] != c.status {
				t.Errorf("%s, %s: want the status %s\nnginx:  %s\nLimpet: %s", mode, name, c.status, want, got)
			}
		}
	}
}
