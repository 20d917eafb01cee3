package nginx

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

var corsSupport = dialect.Table{
	{Names: []string{"enable-cors", "cors-allow-origin", "cors-allow-methods", "cors-allow-headers", "cors-expose-headers", "cors-allow-credentials", "cors-max-age"}, Level: dialect.Supported},
}

const (
	corsMethods = "GET, PUT, POST, DELETE, PATCH, OPTIONS"
	corsHeaders = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization"
	corsSeconds = 1728000
)

func (x *reader) cors() {
	if !x.enabled("enable-cors", false) {
		x.unused("enable-cors", "cors-allow-origin", "cors-allow-methods", "cors-allow-headers", "cors-expose-headers", "cors-allow-credentials", "cors-max-age")
		return
	}
	origins, valid := dialect.Parse(x.Reporter, x.Annotations, Prefix+"cors-allow-origin", parseOrigins)
	cors := &snapshot.CORS{
		Origins:     origins,
		Methods:     setting(x, "cors-allow-methods", corsMethods, parseTokens),
		Headers:     setting(x, "cors-allow-headers", corsHeaders, parseTokens),
		Expose:      setting(x, "cors-expose-headers", "", parseTokens),
		Credentials: x.enabled("cors-allow-credentials", !x.given("cors-allow-credentials")),
		MaxAge:      time.Duration(setting(x, "cors-max-age", corsSeconds, dialect.WholeNumber(0, 1<<31))) * time.Second,
		AsNginx:     true,
	}
	if !valid && x.given("cors-allow-origin") { // the default would allow every origin
		return
	}
	for _, r := range x.routes {
		r.Rule.Filters.CORS = cors
	}
}

var originForm = regexp.MustCompile(`(?i)^([a-z][a-z0-9+.-]*://(\*\.)?[a-z0-9._:\[\]-]+|null)$`)

// parseOrigins returns nil for any origin. A star in one stands for one label.
func parseOrigins(text string) (*regexp.Regexp, *dialect.Problem) {
	origins := dialect.SplitList(text)
	if slices.Contains(origins, "*") {
		return nil, nil
	}
	if len(origins) == 0 {
		origins = []string{""}
	}
	for i, origin := range origins {
		if origin = strings.TrimSuffix(origin, "/"); !originForm.MatchString(origin) {
			return nil, dialect.Bad(fmt.Sprintf("%.80q is not an origin, so no origin is allowed", origin), "write ones such as https://example.com or https://*.example.com:8443, or *")
		}
		origins[i] = strings.Replace(regexp.QuoteMeta(origin), `\*`, `[a-z0-9-]+`, 1)
	}
	return dialect.ParseRegex("(?i)^(?:" + strings.Join(origins, "|") + ")$")
}

// parseTokens reads a list of methods or header names as a header value.
func parseTokens(text string) (string, *dialect.Problem) {
	tokens := dialect.SplitList(text)
	for _, token := range tokens {
		if p := dialect.CheckHeaderName(token); p != nil {
			return "", p
		}
	}
	if strings.ContainsAny(text, "\r\n") { // a list folded in YAML
		return strings.Join(tokens, ", "), nil
	}
	return text, dialect.CheckHeaderValue(text)
}
