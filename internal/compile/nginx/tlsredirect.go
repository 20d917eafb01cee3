package nginx

import (
	"strings"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/gke"
	"limpet.dev/limpet/internal/compile/ir"
)

var redirectSupport = dialect.Table{
	{Names: []string{"ssl-redirect", "force-ssl-redirect"}, Level: dialect.Different, Note: "The redirect keeps a trailing slash."},
}

// securedHosts returns the hosts that some Ingress lists under tls, or has a certificate for.
func securedHosts(ingresses []*reader) map[ir.HostKey]bool {
	secured := map[ir.HostKey]bool{}
	for _, x := range ingresses {
		in := x.ingress
		for _, host := range in.Hosts {
			if key := ir.KeyOf(in.Namespace, host); !secured[key] && x.forNginx && in.Covering(host) != nil {
				secured[key] = true
			}
		}
		for _, tls := range in.Spec.TLS {
			for _, text := range in.TLSHosts(tls) {
				if host, p := dialect.ParseHost(text); p == nil {
					secured[ir.KeyOf(in.Namespace, host)] = true
				}
			}
		}
	}
	return secured
}

// redirectToTLS sends plain HTTP to HTTPS on the hosts that have a certificate,
// unless the Ingress says otherwise.
func (x *reader) redirectToTLS(secured map[ir.HostKey]bool) {
	always, ifSecured := x.enabled("force-ssl-redirect", x.config.forceRedirect), x.enabled("ssl-redirect", x.config.redirect)
	// GKE serves both schemes, and an Ingress that still has its class was written for that.
	servesBoth := x.class == "gce" || x.class == "gce-internal" || strings.EqualFold(strings.TrimSpace(x.Values[gke.AllowHTTP]), "true")
	for _, r := range x.routes {
		f := &r.Rule.Filters
		hasTLS := secured[r.HostKey()] || r.Host != "" && secured[ir.KeyOf(r.Ingress.Namespace, dialect.WildcardOver(r.Host))]
		switch {
		case isAmong(r, x.config.noRedirect):
		case always, x.forNginx && ifSecured && hasTLS:
			f.RequireTLS = true
		case !x.forNginx:
			// Nobody has asked for this one, so it must not break a site: see PreferTLS.
			f.PreferTLS = hasTLS && !servesBoth && !x.HTTPSOff
		}
	}
}
