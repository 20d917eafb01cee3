package dialects

import "testing"

func TestAHostWithACertificateRedirects(t *testing.T) {
	s := newSite(t)
	secured := func(name string, n notes, paths ...string) string {
		return ingress(name, n, append(paths, name+" / web")...) + "  tls: [{hosts: [" + name + "]}]\n"
	}
	s.applyClean(s.service("web", 0),
		secured("plain", notes{"kubernetes.io/ingress.class": "limpet"}),
		ingress("solver", nil, "plain /.well-known/acme-challenge/t web Exact"),
		ingress("neighbour", nil, "plain /api web"),
		ingress("bare", nil, "bare / web"),
		ingress("wild", nil, "a.w.test / web")+"  tls: [{hosts: ['*.w.test']}]\n",
		secured("told", notes{"limpet.dev/tls-redirect": "false", "force-ssl-redirect": "true"}),
		ingress("forced", notes{"limpet.dev/tls-redirect": "true"}, "forced / web"),
		secured("gke", notes{"kubernetes.io/ingress.class": "gce"}),
		secured("both", notes{"kubernetes.io/ingress.allow-http": "true"}))
	s.expect(map[string]string{
		"plain/a?q": "308 https://plain/a?q", "https://plain/a": "web /a", "plain/api": "308 https://plain/api", "a.w.test/": "308 https://a.w.test/",
		"plain/.well-known/acme-challenge/t": "web /.well-known/acme-challenge/t", "plain/ | X-Forwarded-Proto: https": "web /",
		"bare/": "web /", "told/": "web /", "forced/": "308 https://forced/", "gke/": "web /", "both/": "web /",
	})

	s.options.Gateway.HTTPS.Off = true
	s.applyClean(s.service("web", 0), secured("plain", nil))
	s.expect(map[string]string{"plain/": "web /"})
}
