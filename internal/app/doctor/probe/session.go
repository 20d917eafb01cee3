package probe

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"time"
)

// A session is one browser.
type session struct {
	key string
	jar *cookiejar.Jar

	pods     []string // of each answer that named one
	failures []error
	// sent names the cookies that went back, and replaced those that were given a
	// new value by a response from another pod.
	sent, replaced []string
	refused        []refusal
}

// A refusal is why a browser would not send a cookie back.
type refusal struct{ name, cause, fix string }

func newSession() *session {
	jar, _ := cookiejar.New(nil) // it has no way to fail
	return &session{key: strings.ToLower(rand.Text()[:16]), jar: jar}
}

type response struct {
	*http.Response
	body []byte
	// site is the URL as a browser would have it, and sent the cookies that went with it.
	site *url.URL
	sent []*http.Cookie
}

func (t *test) get(ctx context.Context, s *session) (*response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.ReplaceAll(t.URL, Placeholder, s.key), nil)
	if err != nil {
		return nil, err
	}
	for name, values := range t.header {
		for _, value := range values {
			request.Header.Add(name, strings.ReplaceAll(value, Placeholder, s.key))
		}
	}
	r := &response{site: new(*request.URL)}
	if host := request.Header.Get("Host"); host != "" {
		request.Host, r.site.Host = host, host
	}
	r.sent = s.jar.Cookies(r.site)
	for _, c := range r.sent {
		request.AddCookie(c)
	}
	if r.Response, err = t.client.Do(request); err != nil {
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			err = fmt.Errorf("%w; --insecure accepts any certificate", err)
		}
		return nil, err
	}
	defer r.Body.Close()
	if t.marker.header == "" { // else it is not needed, and may be a stream that never ends
		r.body, err = io.ReadAll(io.LimitReader(r.Body, maxBody))
	}
	return r, err
}

func (t *test) visit(ctx context.Context, s *session) {
	r, err := t.get(ctx, s)
	if err != nil {
		s.failures = append(s.failures, err)
		return
	}
	pod := t.marker.pod(r)
	moved := pod != "" && len(s.pods) > 0 && pod != s.pods[len(s.pods)-1]
	switch {
	case r.StatusCode >= http.StatusInternalServerError:
		s.failures = append(s.failures, fmt.Errorf("status %d", r.StatusCode))
	case pod == "":
		s.failures = append(s.failures, fmt.Errorf("status %d without %s", r.StatusCode, t.marker))
	default:
		s.pods = append(s.pods, pod)
	}

	for _, c := range r.sent {
		s.sent = appendNew(s.sent, c.Name)
	}
	for _, c := range r.Cookies() {
		if why, dropped := browserDrops(c); dropped {
			s.refused = appendNew(s.refused, why)
			continue
		}
		s.jar.SetCookies(r.site, []*http.Cookie{c})
		if !slices.ContainsFunc(s.jar.Cookies(r.site), func(kept *http.Cookie) bool { return kept.Name == c.Name }) {
			s.refused = appendNew(s.refused, outOfScope(c, r.site))
		} else if moved && slices.ContainsFunc(r.sent, func(old *http.Cookie) bool { return old.Name == c.Name && old.Value != c.Value }) {
			s.replaced = appendNew(s.replaced, c.Name)
		}
	}
}

// browserDrops has the rules of browsers that package cookiejar lacks.
func browserDrops(c *http.Cookie) (refusal, bool) {
	switch {
	case !c.Secure && c.SameSite == http.SameSiteNoneMode:
		return refusal{c.Name, "it has SameSite=None without Secure", "make the cookie Secure, or use SameSite=Lax"}, true
	case !c.Secure && (c.Partitioned || strings.HasPrefix(c.Name, "__Secure-") || strings.HasPrefix(c.Name, "__Host-")):
		return refusal{c.Name, "a cookie that is Partitioned, or has such a name, must be Secure", "make the cookie Secure"}, true
	case strings.HasPrefix(c.Name, "__Host-") && (c.Domain != "" || c.Path != "/"):
		return refusal{c.Name, "a __Host- cookie must have Path=/ and no Domain", "correct those, or rename the cookie"}, true
	}
	return refusal{}, false
}

// outOfScope says why the jar does not return a cookie for the URL that set it.
func outOfScope(c *http.Cookie, site *url.URL) refusal {
	host, domain := strings.ToLower(site.Hostname()), strings.ToLower(strings.TrimPrefix(c.Domain, "."))
	switch {
	case c.MaxAge < 0 || c.MaxAge == 0 && !c.Expires.IsZero() && c.Expires.Before(time.Now()):
		return refusal{c.Name, "it has expired already", "give it a Max-Age of more than zero, and check the server's clock"}
	case domain != "" && host != domain && !strings.HasSuffix(host, "."+domain):
		return refusal{c.Name, fmt.Sprintf("its Domain is %q, and the host is %s", c.Domain, host), "remove the cookie's Domain, or test with -H 'Host: NAME'"}
	case c.Secure && site.Scheme == "http":
		return refusal{c.Name, "it is Secure, and the URL is not https", "use https, or make the cookie not Secure"}
	}
	return refusal{c.Name, fmt.Sprintf("its Path is %q, which the URL is not below", c.Path), "give the cookie Path=/"}
}

func appendNew[T comparable](list []T, item T) []T {
	if len(list) >= 20 || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
