package rules

import (
	"net/http"
	"strings"
)

// A request without the cookie may come from a browser that has one. A Set-Cookie
// of the same name would replace it, so these tell when that may be so.

// isCrossSite reports whether SameSite may have kept a cookie from the request.
// Chromium takes a cookie without the attribute for Lax. site is Sec-Fetch-Site.
func (x *Exchange) isCrossSite(sameSite, site string) bool {
	switch {
	case sameSite == "None":
		return false
	case site == "":
		// Over plain HTTP browsers send no fetch metadata, and from an https page no Referer.
		if origin := x.field("Origin"); origin != "" {
			return !x.isOwnURL(origin)
		}
		referer := x.field("Referer")
		return sameSite == "Strict" && (referer != "" || x.field("Upgrade-Insecure-Requests") != "") && !x.isOwnURL(referer)
	case site != "cross-site":
		return x.field("Sec-Fetch-Storage-Access") != "" // from within a frame on another site's page
	}
	dest := x.field("Sec-Fetch-Dest")
	topLevel := x.navigates() && (dest == "document" || dest == "")
	return sameSite == "Strict" || !topLevel || view(x.req.Method) != http.MethodGet
}

func (x *Exchange) field(name string) string {
	value, _ := x.req.Header.Get(name)
	return view(value)
}

func (x *Exchange) navigates() bool { return x.field("Sec-Fetch-Mode") == "navigate" }

// isOwnURL reports whether a URL has the request's host. Cookies know no ports.
func (x *Exchange) isOwnURL(url string) bool {
	_, rest, _ := strings.Cut(url, "://")
	authority, _ := cut(rest, '/')
	host, _, ok := x.splitHost(authority)
	return ok && host == x.host
}

// omitsCredentials reports whether the request is of a kind for which browsers
// neither send cookies nor keep them, so that it can start no session.
func (x *Exchange) omitsCredentials() bool {
	return view(x.req.Method) == http.MethodOptions && x.field("Access-Control-Request-Method") != "" ||
		x.field("Sec-Fetch-Dest") == "manifest"
}

// mayBeWithheld reports whether the client may have a live cookie that it has not sent.
func (x *Exchange) mayBeWithheld(is *issuer, j *jar) bool {
	return !inPath(is.Path, x.raw) || j.crossSite ||
		j.from != is.Name && (is.Secure || is.SecureOnTLS) && !x.secure && !j.browser && x.hostHasTLS()
}

// hostHasTLS reports whether the host has a certificate other than the default.
func (x *Exchange) hostHasTLS() bool {
	own, fallback := x.router.certificates.find(x.host), x.router.certificates.find("")
	return len(own) > 0 && (len(fallback) == 0 || &own[0] != &fallback[0])
}

// inPath is the path match of RFC 6265.
func inPath(cookiePath, path string) bool {
	rest, ok := strings.CutPrefix(path, cookiePath)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(cookiePath, "/"))
}
