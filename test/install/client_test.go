//go:build lab

package install

import (
	"crypto/tls"
	"io"
	"net/http"
	"testing"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
)

// An answer has status zero if the request failed.
type answer struct {
	status    int
	pod, body string
	cookie    string // name=value, if one was set
	certified []string
}

func get(url, host string, header http.Header) (a answer) {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return a
	}
	if req.Host = host; header != nil {
		req.Header = header
	}
	// The test reads the certificate's names itself.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{ServerName: host, InsecureSkipVerify: true}}
	resp, err := (&http.Client{Transport: transport, Timeout: process.Patience}).Do(req)
	if err != nil {
		return a
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	a = answer{status: resp.StatusCode, pod: resp.Header.Get(echo.Header), body: string(body)}
	for _, cookie := range resp.Cookies() {
		a.cookie = cookie.Name + "=" + cookie.Value
	}
	if resp.TLS != nil {
		a.certified = resp.TLS.PeerCertificates[0].DNSNames
	}
	return a
}

// beginSessions waits until a site gives cookies, and returns some with their pods.
func beginSessions(t *testing.T, url, host string) map[string]string {
	t.Helper()
	sessions, pods := map[string]string{}, map[string]bool{}
	process.Eventually(t, "sessions on three pods at "+host, func() bool {
		if a := get(url, host, nil); a.status == http.StatusOK && a.cookie != "" {
			sessions[a.cookie], pods[a.pod] = a.pod, true
		}
		return len(pods) == 3 && len(sessions) >= 12
	})
	return sessions
}

// moved asks five times for each session, and counts the answers from another pod.
func moved(t *testing.T, url, host string, sessions map[string]string) (n int) {
	t.Helper()
	for cookie, pod := range sessions {
		for range 5 {
			a := get(url, host, http.Header{"Cookie": {cookie}})
			if a.status != http.StatusOK {
				t.Fatalf("%s answered %+v", host, a)
			}
			if a.pod != pod {
				n++
			}
		}
	}
	return n
}
