package dialects

import (
	"testing"

	"limpet.dev/limpet/test/certs"
)

var perPod = notes{"limpet.dev/pod-path": "/pods/{pod}"}

func TestAnInheritedGuardOpensNoWayThroughAPodPath(t *testing.T) {
	const (
		users  = "\n---\n{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {auth: 'ali:{PLAIN}one'}}\n"
		client = " | X-Forwarded-For: 192.0.2.1"
	)
	s := newConfiguredSite(t)
	s.handlers["auth"] = authService
	rest := s.service("web", 0) + s.service("auth", 0) + users + ingress("api", nil, "h /api web") +
		ingress("admin", notes{"auth-type": "basic", "auth-secret": "users"}, "h /admin web")
	for _, c := range []struct {
		config, own notes
		admin, api  string
	}{
		{notes{"block-cidrs": "203.0.113.0/24"}, nil, "403", "web /api"},
		{notes{"whitelist-source-range": "192.0.2.0/24"}, nil, "403", "web /api"},
		{notes{}, inServer("deny 203.0.113.0/24;"), "403", "web /api"},
		{notes{"block-cidrs": "203.0.113.0/24", "global-auth-url": "http://auth.default.svc/"}, notes{"enable-global-auth": "false"}, "403", "403"},
		// A guard of the route's own says who may use it.
		{notes{"block-cidrs": "203.0.113.0/24"}, notes{"allowlist-source-range": "192.0.2.0/24"}, "web /admin", "web /api"},
		{notes{"block-cidrs": "203.0.113.0/24"}, inRoute("allow 192.0.2.0/24; deny all;"), "web /admin", "web /api"},
	} {
		s.applyClean(rest, configMap(c.config), ingress("app", perPod.with(c.own), "h / web"))
		s.expect(map[string]string{
			"h/admin" + client: "401", "h/pods/web-0/a" + client: "web /a", "h/pods/web-0/admin" + client: c.admin, "h/pods/web-0/api" + client: c.api,
		})
	}
}

func TestAPodPathCountsTowardsTheLimitOfThePathThatThePodSees(t *testing.T) {
	s := newSite(t)
	s.applyClean(s.service("web", 0), ingress("app", perPod, "h / web"), ingress("login", notes{"limit-rpm": "1", "limit-burst-multiplier": "0"}, "h /login web"))
	s.expect(map[string]string{"h/pods/web-0/login": "web /login"})
	s.expect(map[string]string{"h/pods/web-0/login": "503", "h/login": "503", "h/pods/web-0/a": "web /a"})
}

func TestAPodPathIsNoWayAroundAStricterCheckOfCertificates(t *testing.T) {
	s, ca, on := newSite(t), certs.NewCA(t), notes{"auth-tls-secret": "ca"}
	s.applyClean(s.service("web", 0), caSecret("ca", ca, ""), ingress("app", perPod.with(on), "h / web"), ingress("api", on, "h /api web"),
		ingress("admin", on.with(notes{"auth-tls-match-cn": "^CN=ali$"}), "h /admin web"))
	bob := s.dialTLS("h", ca.Issue("bob"), nil)
	for target, want := range map[string]string{"h/admin": "403", "h/pods/web-0/admin": "403", "h/pods/web-0/api": "web /api"} {
		equal(t, target, bob.get(target).outcome(), want)
	}
}
