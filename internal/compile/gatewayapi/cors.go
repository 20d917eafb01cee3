package gatewayapi

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/internal/model/snapshot"
)

// defaultCORSMaxAge is the specification's, in seconds.
const defaultCORSMaxAge = 5

var originPattern = regexp.MustCompile(`^(https?)://(\*|(?:\*\.)?[a-z0-9-]+(?:\.[a-z0-9-]+)*)(:[0-9]{1,5})?$`)

func (u *rule) readCORS(field string, filter *gatewayv1.HTTPCORSFilter) *snapshot.CORS {
	spec := settings(u, field, filter)
	c := &snapshot.CORS{
		Methods:     tokenList(u, field+".allowMethods", spec.AllowMethods),
		Headers:     tokenList(u, field+".allowHeaders", spec.AllowHeaders),
		Expose:      tokenList(u, field+".exposeHeaders", spec.ExposeHeaders),
		Credentials: or(spec.AllowCredentials, false),
		MaxAge:      time.Duration(cmp.Or(max(spec.MaxAge, 0), defaultCORSMaxAge)) * time.Second,
	}
	if slices.Contains(spec.AllowOrigins, "*") {
		return c
	}
	patterns := []string{`[^\s\S]`} // with no origin listed, none matches
	for i, origin := range spec.AllowOrigins {
		parts := originPattern.FindStringSubmatch(strings.ToLower(string(origin)))
		if parts == nil {
			u.reject(invalid(index(field+".allowOrigins", i), fmt.Sprintf("%.128q is not an origin", origin),
				"write a scheme and a host without a path, such as https://app.example.com or https://*.example.com"))
			continue
		}
		scheme, host, port := parts[1], strings.Replace(regexp.QuoteMeta(parts[2]), `\*`, `[a-z0-9_.-]+`, 1), parts[3]
		if standard := map[string]string{"http": ":80", "https": ":443"}[scheme]; port == "" || port == standard {
			port = "(?:" + standard + ")?"
		}
		patterns = append(patterns, scheme+"://"+host+port)
	}
	var err error
	if c.Origins, err = regexp.Compile("(?i)^(?:" + strings.Join(patterns, "|") + ")$"); err != nil {
		u.reject(invalid(field+".allowOrigins", "there are too many origins", "use a wildcard"))
	}
	return c
}

func tokenList[T ~string](u *rule, field string, tokens []T) string {
	var list []string
	for i, token := range tokens {
		u.reject(checkToken(index(field, i), string(token)))
		list = append(list, string(token))
	}
	if slices.Contains(list, "*") {
		return "*"
	}
	return strings.Join(list, ", ")
}
