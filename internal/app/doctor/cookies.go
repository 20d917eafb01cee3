package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/others"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	values "limpet.dev/limpet/internal/session/cookie"
)

// A cookie is an affinity cookie as one route hands it out.
type cookie struct {
	snapshot.Cookie
	ingress *ingress
	pool    string
	host    string
	// route is the start of every path that the route matches, and regex says that
	// doctor knows no more than that.
	route string
	regex bool
	// implied says that the path is not the user's, but the route's.
	implied bool

	// owner has the annotations that set it; key names the one for an attribute.
	owner finding.Ref
	key   func(attribute string) string
}

func (e *exam) checkCookies() {
	type session struct{ host, name, pool string }
	slots, sessions := map[cookieSlot]cookie{}, map[session][]cookie{}
	var inOrder []session
	for _, c := range slices.Concat(e.limpetCookies(), e.otherCookies()) {
		e.checkScope(c)
		if c.SameSite == "None" && !c.Secure && (!c.SecureOnTLS || len(c.ingress.Spec.TLS) == 0) {
			c.report(e, finding.Error, dialect.CodeInsecureCookie, "samesite", "browsers drop a cookie with SameSite=None unless it is Secure", c.setting("secure", "true"))
		}
		// Limpet leaves an application's cookie alone, and compile has told its own apart.
		if c.ingress.controller != limpet {
			e.checkClash(c, slots)
		}
		s := session{c.host, c.Name, c.pool}
		if sessions[s] = append(sessions[s], c); len(sessions[s]) == 1 {
			inOrder = append(inOrder, s)
		}
	}

	for _, s := range inOrder { // an annotation gets only its first finding, which must not be left to chance
		routes := sessions[s]
		widest := slices.MinFunc(routes, func(a, b cookie) int { return cmp.Compare(len(a.Path), len(b.Path)) })
		if i := slices.IndexFunc(routes, func(c cookie) bool { return c.implied && !covers(widest.Path, c.Path) }); i >= 0 {
			routes[i].report(e, finding.Warning, CodeCookiePath, "path",
				fmt.Sprintf("the cookie's path is each route's own, so a client can get one pod of %s on %s and another on %s", widest.pool, widest.Path, routes[i].Path),
				routes[i].setting("path", "/"))
		}
	}
}

// A cookieSlot is where a browser has room for one cookie.
type cookieSlot struct{ site, name, path string }

// checkClash finds a cookie of another controller that overwrites the application's, or one in slots.
func (e *exam) checkClash(c cookie, slots map[cookieSlot]cookie) {
	if values.IsFrameworkName(c.Name) {
		c.report(e, finding.Warning, dialect.CodeCookieClash, "name",
			fmt.Sprintf("%s is the name of an application's own session cookie, which this one would overwrite", c.Name),
			either(c.setting("name", "route"), fmt.Sprintf("to follow the application's cookie, use %s: learn-cookie:%s", native.AnnotationAffinity, c.Name)))
	}
	at := cookieSlot{cmp.Or(strings.ToLower(strings.TrimPrefix(c.Domain, ".")), c.host), c.Name, c.Path}
	if other, taken := slots[at]; !taken {
		slots[at] = c
	} else if other.pool != c.pool {
		c.report(e, finding.Error, dialect.CodeCookieClash, "name",
			fmt.Sprintf("Services %s and %s both have the cookie %s for the same host and path, so each overwrites the other's", other.pool, c.pool, c.Name),
			"give each Service its own name, in an Ingress of its own if need be: "+c.setting("name", c.Name+"-"+c.pool[strings.IndexByte(c.pool, '/')+1:]))
	}
}

// checkScope finds a cookie that browsers will not send back on its route.
func (e *exam) checkScope(c cookie) {
	switch under := strings.HasPrefix(c.Path, c.route); {
	case isRegex(c.Path):
		c.report(e, finding.Error, CodeCookiePath, "path",
			fmt.Sprintf("the cookie's path is %q, which browsers take as plain text, so they never send it back", c.Path), c.setting("path", "/"))
	case covers(c.Path, c.route), c.regex && under:
	case under && covers(c.route, c.Path):
		if c.ingress.controller != limpet { // whose spare cookie covers the rest
			c.report(e, finding.Warning, CodeCookiePath, "path",
				fmt.Sprintf("browsers send the cookie only below %s, so the rest of the route %s is not sticky", c.Path, c.route), c.setting("path", c.route))
		}
	default:
		c.report(e, finding.Error, CodeCookiePath, "path",
			fmt.Sprintf("browsers send the cookie only below %s, so never on the route %s", c.Path, c.route), c.setting("path", "/"))
	}
	if c.host != "" && !values.InDomain(c.Domain, c.host) {
		c.report(e, finding.Error, CodeCookieDomain, "domain",
			fmt.Sprintf("browsers refuse a cookie for %s from the host %s", c.Domain, c.host), "remove the domain, or "+c.setting("domain", strings.TrimPrefix(c.host, "*.")))
	}
}

// covers is the path match of RFC 6265, blind to a last slash.
func covers(cookiePath, path string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(cookiePath, "/")+"/")
}

const regexSigns = `()[]{}*+?|^$\`

func isRegex(path string) bool { return strings.ContainsAny(path, regexSigns) }

func (c cookie) report(e *exam, severity finding.Severity, code finding.Code, attribute, cause, fix string) {
	f := finding.Finding{Code: code, Severity: severity, Place: e.set.Place(c.owner, finding.AnnotationField(c.key(attribute))), Cause: cause, Fix: fix}
	// One annotation can hold every attribute, and so have several faults.
	if !e.reported[f.Place] || !slices.ContainsFunc(e.findings, func(o finding.Finding) bool { return o.Place == f.Place && o.Code == code }) {
		e.adopt(f)
	}
}

// setting says how to give the cookie an attribute.
func (c cookie) setting(attribute, value string) string {
	key := c.key(attribute)
	if key != native.AnnotationCookie {
		return fmt.Sprintf("set %s: %q", key, value)
	}
	text := map[string]string{"name": value, "secure": "; Secure", "path": "; Path=" + value, "domain": "; Domain=" + value}[attribute]
	return fmt.Sprintf("write %q in %s", text, key)
}

func nginxKey(attribute string) string { return nginxPrefix + "session-cookie-" + attribute }

func traefikKey(attribute string) string { return traefikSticky + "." + attribute }

// limpetCookies are those that compile has worked out, whichever dialect asked.
func (e *exam) limpetCookies() (cookies []cookie) {
	ingresses := e.ingressesOf(func(in *ingress) bool { return in.controller == limpet })
	for _, i := range e.installations {
		for _, u := range i.uses {
			in := ingresses[u.Owner]
			if in == nil || u.Rule == nil || !keyedBy(u, snapshot.IssuedCookie) {
				continue
			}
			c := cookie{
				Cookie: u.Policy.Cookie, ingress: in, pool: u.Pool, host: u.Host, route: u.Rule.Match.Path,
				owner: in.ref, key: func(string) string { return native.AnnotationCookie },
			}
			if u.Rule.Match.PathKind == snapshot.PathRegex {
				c.route, c.regex = "/", true
			}
			switch _, own := in.Annotations[native.AnnotationCookie]; {
			case own:
			case in.Annotations[nginxPrefix+"affinity"] != "":
				c.key, c.implied = nginxKey, in.Annotations[nginxKey("path")] == ""
			default:
				namespace, name, _ := strings.Cut(u.Pool, "/")
				c.owner = objects.Service.Ref(namespace, name)
				if s, ok := objects.Service.Get(&e.set, namespace, name); ok && s.Annotations[native.AnnotationCookie] == "" && others.Traefik.Asked(nil, s) != nil {
					c.key = traefikKey
				}
			}
			cookies = append(cookies, c)
		}
	}
	return cookies
}

// otherCookies are those of ingress-nginx and Traefik, as they would set them.
func (e *exam) otherCookies() (cookies []cookie) {
	for _, p := range e.paths {
		in := p.ingress
		if in.controller != nginx && in.controller != traefik || e.affinityOf(p) != "cookie" || isTrue(in.Annotations[nginxPrefix+"canary"]) {
			continue
		}
		c := cookie{ingress: in, pool: p.pool(), host: p.host, route: cmp.Or(p.path, "/"), owner: in.ref, key: nginxKey}
		if i := strings.IndexAny(c.route, regexSigns); i >= 0 {
			c.route, c.regex = c.route[:i], true
		}
		notes := in.Annotations
		c.Name, c.Path, c.SecureOnTLS = "INGRESSCOOKIE", cmp.Or(p.path, "/"), true
		if in.controller == traefik {
			notes, c.owner, c.key = p.service.Annotations, p.serviceRef(), traefikKey
			c.Name, c.Path, c.SecureOnTLS = "_"+c.pool, "/", false // it makes a name for each Service
		}
		c.implied = notes[c.key("path")] == ""
		c.Name, c.Path = cmp.Or(notes[c.key("name")], c.Name), cmp.Or(notes[c.key("path")], c.Path)
		c.Domain, c.Secure = notes[c.key("domain")], isTrue(notes[c.key("secure")])
		if strings.EqualFold(notes[c.key("samesite")], "none") {
			c.SameSite = "None"
		}
		cookies = append(cookies, c)
	}
	return cookies
}
