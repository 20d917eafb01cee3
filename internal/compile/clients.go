package compile

import (
	"slices"

	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// CodeClientHidden is for a route that needs clients' addresses, and gets a proxy's.
const CodeClientHidden finding.Code = "clientip-hidden"

// ClientOptions say how the doors learn clients' addresses.
type ClientOptions struct {
	// HTTP holds for streams and passthroughs too, but there a proxy can name a
	// client only if ProxyStreams or ProxyPassthroughs has it send a PROXY header.
	HTTP, DNS                       clientaddr.Clients
	ProxyStreams, ProxyPassthroughs bool
}

const (
	hiddenCause = "Limpet is set up behind a proxy that does not name clients to it"
	orDirect    = "; if clients connect directly, set --direct-clients (Helm: directClients)"
	trustFix    = "put the proxy's range in --trusted-proxies (Helm: trustedProxies)" + orDirect
)

// checkClientAddresses reports each object whose affinity needs an address that the settings cannot give.
func (b *builder) checkClientAddresses() {
	o := b.opts.Clients
	report := func(at field, pool, cause, fix string) {
		b.fail(CodeClientHidden, at, "sessions of "+pool+" go by the client's address, but "+cause+", so its clients all get one pod", fix)
	}
	if o.HTTP.Hidden() {
		sites := []*snapshot.Site{&b.snapshot.Site}
		for i := range b.snapshot.Listeners {
			sites = append(sites, &b.snapshot.Listeners[i].Site)
		}
		for _, site := range sites {
			for _, host := range site.Hosts {
				for _, rule := range host.Rules {
					for i := range rule.Backends {
						if t := &rule.Backends[i].Target; needsClientAddress(t) {
							report(field{object: rule.Owner}, t.Pool, hiddenCause, trustFix)
						}
					}
				}
			}
		}
	}

	noDirect := clientaddr.Clients{Direct: o.HTTP.Direct}.Hidden()
	proxyFix := func(door string) string {
		return "have the proxy send a PROXY header, and set --trusted-proxies and --proxy-protocol=" + door + " (Helm: trustedProxies, proxyProtocol)" + orDirect
	}
	for i := range b.snapshot.Streams {
		if s := &b.snapshot.Streams[i]; noDirect && !o.ProxyStreams && s.Target.Policy.Has(snapshot.ClientIP) {
			report(annotationField(s.Owner, AnnotationListen), s.Target.Pool, hiddenCause, proxyFix("stream"))
		}
	}
	for i := range b.snapshot.Passthroughs {
		if p := &b.snapshot.Passthroughs[i]; noDirect && !o.ProxyPassthroughs && p.Target.Pod == nil && p.Target.Policy.Has(snapshot.ClientIP) {
			report(field{object: p.Owner}, p.Target.Pool, hiddenCause, proxyFix("https"))
		}
	}
	for i := range b.snapshot.Services {
		if s := &b.snapshot.Services[i]; o.DNS.Hidden() && s.Headless && s.Policy.Has(snapshot.ClientIP) {
			report(field{objects.Service.Ref(s.Namespace, s.Name), "spec.clusterIP"}, s.Pool, "the DNS door is set up behind a resolver that it does not trust",
				"put CoreDNS's range in --dns-trusted-proxies (Helm: dns.trustedProxies); if pods ask Limpet directly, set --dns-direct-clients (Helm: dns.directClients)")
		}
	}
}

// needsClientAddress is false for a key that a forwarding header gives where the address is not known.
func needsClientAddress(t *snapshot.Target) bool {
	p := &t.Policy
	return t.Pod == nil && (slices.Contains(p.Sources, snapshot.Source{Kind: snapshot.ClientIP}) ||
		p.Has(snapshot.Composed) && slices.Contains(p.Template, snapshot.Part{Variable: snapshot.VarClient}))
}
