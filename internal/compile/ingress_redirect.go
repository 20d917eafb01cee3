package compile

import "strings"

// securedHosts returns the hosts that some Ingress lists under tls.
func securedHosts(ingresses []*ingress) map[hostKey]bool {
	secured := map[hostKey]bool{}
	for _, in := range ingresses {
		for _, tls := range in.Spec.TLS {
			for _, text := range in.tlsHosts(tls) {
				if host, p := parseHost(text); p == nil {
					secured[hostKey{in.Namespace, host}] = true
				}
			}
		}
	}
	return secured
}

// redirectToTLS sends plain HTTP to HTTPS on the hosts that have a certificate,
// unless the Ingress says otherwise in any dialect.
func (x *nginxIngress) redirectToTLS(secured map[hostKey]bool) {
	wanted, told := annotation(&x.reporter, x.notes, AnnotationTLSRedirect, parseSwitch)
	always, ifSecured := x.enabled("force-ssl-redirect", false), x.enabled("ssl-redirect", true)
	// GKE serves both schemes, and an Ingress that still has its class was written for that.
	servesBoth := x.class == "gce" || x.class == "gce-internal" || strings.EqualFold(strings.TrimSpace(x.values[gkeAllowHTTP]), "true")
	for _, r := range x.routes {
		f := &r.rule.Filters
		hasTLS := secured[r.hostKey()] || r.host != "" && secured[hostKey{r.ingress.Namespace, wildcardOver(r.host)}]
		switch {
		case told && !wanted:
			f.RequireTLS = false
		case strings.HasPrefix(r.path, acmePath):
		case wanted, always, x.speaks && ifSecured && hasTLS:
			f.RequireTLS = true
		case !x.speaks:
			// Nobody has asked for this one, so it must not break a site: see PreferTLS.
			f.PreferTLS = hasTLS && !servesBoth && !x.opts.Gateway.HTTPS.Off
		}
	}
}
