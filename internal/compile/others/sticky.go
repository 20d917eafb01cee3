package others

// Each controller's settings, in Limpet's terms.

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/model/snapshot"
)

// A Sticky is the affinity that a controller is asked for.
type Sticky struct {
	Sources []snapshot.Source
	// Cookie is for an issued one. Without a name it takes Limpet's for the Service.
	Cookie snapshot.Cookie
}

func issued(c snapshot.Cookie) *Sticky {
	c.Path, c.SecureOnTLS = cmp.Or(c.Path, "/"), true
	return &Sticky{[]snapshot.Source{{Kind: snapshot.IssuedCookie}}, c}
}

// keyed takes a value of limpet.dev/affinity.
func keyed(words string) (*Sticky, *dialect.Problem) {
	sources, p := native.ParseSources(words)
	return &Sticky{Sources: sources}, p
}

const (
	byAddress = "client-ip"
	byPath    = "path:/{key...}"
)

var (
	parseName   = dialect.Checked(dialect.CheckCookieName)
	parseDomain = dialect.Checked(dialect.CheckCookieDomain)
	parsePath   = dialect.Checked(dialect.CheckCookiePath)
)

func parseBool(text string) (bool, *dialect.Problem) {
	if on, err := strconv.ParseBool(text); err == nil {
		return on, nil
	}
	return dialect.ParseSwitch(text)
}

func azureCookie(s settings) *Sticky {
	switch {
	case !setting(s, "cookie-based-affinity", false, parseBool):
		return nil
	case setting(s, "cookie-based-affinity-distinct-name", false, parseBool):
		return issued(snapshot.Cookie{HTTPOnly: true})
	}
	return issued(snapshot.Cookie{Name: "ApplicationGatewayAffinity", HTTPOnly: true})
}

// parseStickiness returns a target group's attributes below "stickiness.", or nil if it is not enabled.
func parseStickiness(text string) (map[string]string, *dialect.Problem) {
	attributes := map[string]string{}
	for _, item := range dialect.SplitList(text) {
		key, value, ok := strings.Cut(item, "=")
		if !ok {
			return nil, dialect.Bad(fmt.Sprintf("%.60q has no value", item), "write key=value, such as stickiness.enabled=true, with commas between them")
		}
		if name, ok := strings.CutPrefix(strings.TrimSpace(key), "stickiness."); ok {
			attributes[name] = strings.TrimSpace(value)
		}
	}
	if on, p := parseBool(cmp.Or(attributes["enabled"], "false")); !on {
		return nil, p
	}
	return attributes, nil
}

func albCookie(s settings) *Sticky {
	return setting(s, "target-group-attributes", nil, func(text string) (*Sticky, *dialect.Problem) {
		attributes, p := parseStickiness(text)
		if attributes == nil {
			return nil, p
		}
		kind := cmp.Or(attributes["type"], "lb_cookie")
		name, p := dialect.OneOf(map[string]string{"lb_cookie": "AWSALB", "app_cookie": "AWSALBAPP"})(kind)
		seconds, badDuration := dialect.WholeNumber(1, 604800)(cmp.Or(attributes[kind+".duration_seconds"], "86400"))
		d := time.Duration(seconds) * time.Second
		return issued(snapshot.Cookie{Name: name, MaxAge: d, Idle: d, HTTPOnly: true}), cmp.Or(p, badDuration)
	})
}

const nlbAttributes = "aws-load-balancer-target-group-attributes"

func nlbSource(s settings) *Sticky {
	return setting(s, nlbAttributes, nil, func(text string) (*Sticky, *dialect.Problem) {
		attributes, p := parseStickiness(text)
		if attributes == nil {
			return nil, p
		}
		if kind := cmp.Or(attributes["type"], "source_ip"); kind != "source_ip" {
			return nil, dialect.UnknownWord(kind, []string{"source_ip"})
		}
		return keyed(byAddress)
	})
}

func haproxyCookie(s settings) *Sticky {
	parse := func(text string) (*Sticky, *dialect.Problem) {
		if text == "" {
			return nil, nil
		}
		name, p := parseName(strings.Fields(text)[0]) // the controller drops the rest too
		return issued(snapshot.Cookie{Name: name, HTTPOnly: true}), p
	}
	return cmp.Or(setting(s, "cookie-persistence", nil, parse), setting(s, "cookie-persistence-no-dynamic", nil, parse))
}

var (
	haproxyBalancers = regexp.MustCompile(`^(roundrobin|static-rr|leastconn|first|random(\(\d+\))?|)$`)
	haproxyKeys      = regexp.MustCompile(`^(?:url_param[ (]\s*([\w.-]+)\)?|hdr\(([\w-]+)\))$`)
)

func haproxyHash(name string) func(settings) *Sticky {
	return func(s settings) *Sticky { return setting(s, name, nil, parseBalance) }
}

func parseBalance(text string) (*Sticky, *dialect.Problem) {
	switch m := haproxyKeys.FindStringSubmatch(text); {
	case haproxyBalancers.MatchString(text):
		return nil, nil
	case text == "source":
		return keyed(byAddress)
	case text == "uri":
		return keyed(byPath)
	case m == nil:
		return nil, dialect.Bad(fmt.Sprintf("Limpet cannot balance by %.60q", text), "write source, uri, url_param NAME or hdr(NAME), or name the key in "+native.AnnotationAffinity)
	case m[1] != "":
		return keyed("query:" + m[1])
	case strings.EqualFold(m[2], "host"):
		return keyed("host")
	default:
		return keyed("header:" + m[2])
	}
}

func haproxyIngressCookie(s settings) *Sticky {
	if !setting(s, "affinity", false, dialect.OneOf(map[string]bool{"cookie": true, "false": false})) {
		return nil
	}
	c := snapshot.Cookie{
		Name:     setting(s, "session-cookie-name", "INGRESSCOOKIE", parseName),
		Domain:   setting(s, "session-cookie-domain", "", parseDomain),
		Secure:   slices.Contains(strings.Fields(s.text("session-cookie-keywords")), "secure"),
		HTTPOnly: true,
	}
	if setting(s, "session-cookie-same-site", false, parseBool) {
		c.SameSite, c.Secure = "None", true
	}
	edits := setting(s, "session-cookie-strategy", false, dialect.OneOf(map[string]bool{"insert": false, "prefix": true, "rewrite": true}))
	if setting(s, "session-cookie-preserve", false, parseBool) || edits {
		c.Name = "" // that one is the application's
	}
	return issued(c)
}

const traefikSticky = "service.sticky.cookie"

func traefikCookie(s settings) *Sticky {
	const of = traefikSticky + "."
	implied := slices.ContainsFunc([]string{"name", "secure", "httponly", "samesite", "maxage", "path", "domain"}, func(name string) bool { return s.text(of+name) != "" })
	if !setting(s, traefikSticky, implied, parseBool) {
		return nil
	}
	age := time.Duration(min(setting(s, of+"maxage", 0, dialect.WholeNumber(0, 1<<31)), int64(dialect.MaxCookieAge/time.Second))) * time.Second
	return issued(snapshot.Cookie{
		Name:     setting(s, of+"name", "", parseName),
		Path:     setting(s, of+"path", "", parsePath),
		Domain:   setting(s, of+"domain", "", parseDomain),
		SameSite: setting(s, of+"samesite", "", dialect.ParseSameSite),
		Secure:   setting(s, of+"secure", false, parseBool),
		HTTPOnly: setting(s, of+"httponly", true, parseBool),
		MaxAge:   age,
	})
}

func traefikV1Cookie(s settings) *Sticky {
	if !setting(s, "affinity", false, parseBool) {
		return nil
	}
	return issued(snapshot.Cookie{Name: setting(s, "session-cookie-name", "", parseName), HTTPOnly: true})
}

func f5Cookie(s settings) *Sticky {
	return setting(s, "sticky-cookie-services", nil, parseStickyServices)[s.service]
}

// parseStickyServices reads "serviceName=S COOKIE expires=1h path=/; …".
func parseStickyServices(text string) (map[string]*Sticky, *dialect.Problem) {
	all := map[string]*Sticky{}
	for entry := range strings.SplitSeq(text, ";") {
		words := strings.Fields(entry)
		if len(words) == 0 {
			continue
		}
		service, ok := strings.CutPrefix(words[0], "serviceName=")
		if !ok || len(words) < 2 {
			return nil, dialect.Bad(fmt.Sprintf("%.60q does not name a Service and a cookie", entry), `write "serviceName=SERVICE COOKIE expires=1h path=/", with ; between Services`)
		}
		c, p := snapshot.Cookie{Name: words[1], HTTPOnly: true}, dialect.CheckCookieName(words[1])
		for _, word := range words[2:] {
			p = cmp.Or(p, setF5Parameter(&c, word))
		}
		if p != nil {
			return nil, p
		}
		all[service] = issued(c)
	}
	return all, nil
}

func setF5Parameter(c *snapshot.Cookie, word string) (p *dialect.Problem) {
	switch name, value, _ := strings.Cut(word, "="); name {
	case "expires":
		c.MaxAge, p = parseNginxTime(value)
	case "path":
		c.Path, p = parsePath(value)
	case "domain":
		c.Domain, p = parseDomain(value)
	case "samesite":
		c.SameSite, p = dialect.ParseSameSite(value)
	case "secure":
		c.Secure = true
	case "httponly":
	default:
		p = dialect.UnknownWord(name, []string{"domain", "expires", "httponly", "path", "samesite", "secure"})
	}
	return p
}

var (
	nginxTime     = regexp.MustCompile(`^(\d{1,9}[smhdwMy]){0,6}\d{1,9}[smhdwMy]?$`)
	nginxTimePart = regexp.MustCompile(`(\d+)(\D?)`)
	nginxSeconds  = map[string]int64{"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "M": 30 * 86400, "y": 365 * 86400}
)

// parseNginxTime stops where browsers do.
func parseNginxTime(text string) (time.Duration, *dialect.Problem) {
	if text == "max" {
		return dialect.MaxCookieAge, nil
	} else if !nginxTime.MatchString(text) {
		return 0, dialect.Bad(fmt.Sprintf("%.60q is not a time", text), "write one such as 30m, 1h or 7d, or max")
	}
	var seconds int64
	for _, m := range nginxTimePart.FindAllStringSubmatch(text, -1) {
		n, _ := strconv.ParseInt(m[1], 10, 64) // it has at most nine digits
		seconds += n * nginxSeconds[m[2]]
	}
	return time.Duration(min(seconds, int64(dialect.MaxCookieAge/time.Second))) * time.Second, nil
}

var (
	f5Balancers = regexp.MustCompile(`^(round_robin|least_conn|least_time|random)\b|^$`)
	f5Variable  = regexp.MustCompile(`^hash\s+\$\{?(\w+)\}?(\s+consistent)?$`)
)

func f5Hash(s settings) *Sticky { return setting(s, "lb-method", nil, parseLBMethod) }

func parseLBMethod(text string) (*Sticky, *dialect.Problem) {
	variable := ""
	if m := f5Variable.FindStringSubmatch(text); m != nil {
		variable = m[1]
	}
	switch kind, name, _ := strings.Cut(variable, "_"); {
	case f5Balancers.MatchString(text):
		return nil, nil
	case text == "ip_hash", variable == "remote_addr", variable == "binary_remote_addr":
		return keyed(byAddress)
	case variable == "uri":
		return keyed(byPath)
	case kind == "http":
		return keyed("header:" + strings.ReplaceAll(name, "_", "-"))
	case kind == "cookie":
		return keyed("cookie:" + name)
	case kind == "arg":
		return keyed("query:" + name)
	}
	return nil, dialect.Bad(fmt.Sprintf("Limpet cannot balance by %.60q", text), "name the key in "+native.AnnotationAffinity+", or in ingress-nginx's upstream-hash-by")
}
