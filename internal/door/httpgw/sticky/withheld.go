package sticky

import (
	"net/http"
	"strings"

	"limpet.dev/limpet/internal/door/httpgw/text"
)

// A request without the cookie may come from a browser that has one. A Set-Cookie
// of the same name would replace it, so these tell when that may be so.

// isCrossSite reports whether SameSite may have kept a cookie from the request.
// Chromium takes a cookie without the attribute for Lax. site is Sec-Fetch-Site.
func (s *Session) isCrossSite(sameSite, site string) bool {
	switch {
	case sameSite == "None":
		return false
	case site == "":
		// Over plain HTTP browsers send no fetch metadata, and from an https page no Referer.
		if origin := s.req.Field("Origin"); origin != "" {
			return !s.isOwnURL(origin)
		}
		referer := s.req.Field("Referer")
		return sameSite == "Strict" && (referer != "" || s.req.Field("Upgrade-Insecure-Requests") != "") && !s.isOwnURL(referer)
	case site != "cross-site":
		return s.req.Field("Sec-Fetch-Storage-Access") != "" // from within a frame on another site's page
	}
	dest := s.req.Field("Sec-Fetch-Dest")
	topLevel := s.navigates() && (dest == "document" || dest == "")
	return sameSite == "Strict" || !topLevel || s.req.Method() != http.MethodGet
}

func (s *Session) navigates() bool { return s.req.Field("Sec-Fetch-Mode") == "navigate" }

// isOwnURL reports whether a URL has the request's host. Cookies know no ports.
func (s *Session) isOwnURL(url string) bool {
	_, rest, _ := strings.Cut(url, "://")
	authority, _ := text.Cut(rest, '/')
	host, _, ok := s.req.SplitHost(authority)
	return ok && host == s.req.Host
}

// omitsCredentials reports whether the request is of a kind for which browsers
// neither send cookies nor keep them, so that it can start no session.
func (s *Session) omitsCredentials() bool {
	return s.req.Method() == http.MethodOptions && s.req.Field("Access-Control-Request-Method") != "" ||
		s.req.Field("Sec-Fetch-Dest") == "manifest"
}

// mayBeWithheld reports whether the client may have a live cookie that it has not sent.
func (s *Session) mayBeWithheld() bool {
	is := s.issuer
	return !inPath(is.Path, s.req.Raw) || s.crossSite ||
		s.from != is.Name && (is.Secure || is.SecureOnTLS) && !s.req.Secure && !s.browser && is.site.HasTLS(s.req.Host)
}

// inPath is the path match of RFC 6265.
func inPath(cookiePath, path string) bool {
	rest, ok := strings.CutPrefix(path, cookiePath)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(cookiePath, "/"))
}
