package compile

import (
	"slices"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/native"
	"limpet.dev/limpet/internal/compile/nginx"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// ClientOptions say how the doors learn clients' addresses.
type ClientOptions struct {
	// HTTP holds for streams and passthroughs too, but there a proxy can name a
	// client only if ProxyStreams or ProxyPassthroughs has it send a PROXY header.
	HTTP, DNS                       clientaddr.Clients
	ProxyStreams, ProxyPassthroughs bool
}

// checkClientAddresses reports each object whose affinity needs an address that the settings cannot give.
func checkClientAddresses(r *dialect.Reporter, compiled *snapshot.Snapshot, o ClientOptions) {
	report := func(at dialect.Field, pool, cause, fix string) {
		r.Fail(dialect.CodeClientHidden, at, "sessions of "+pool+" go by the client's address, but "+cause+", so its clients all get one pod", fix)
	}
	noDirect := clientaddr.Clients{Direct: o.HTTP.Direct}.Hidden()
	proxyFix := func(door string) string {
		return "have the proxy send a PROXY header, and set --trusted-proxies and --proxy-protocol=" + door + " (Helm: trustedProxies, proxyProtocol)" + dialect.OrDirect
	}
	front := compiled.Site.Front
	httpHidden := nginx.ClientsBehind(front, o.HTTP).Hidden()
	var uses []snapshot.Use
	if noDirect || httpHidden {
		uses = compiled.Uses()
	}
	for _, u := range uses {
		switch at := (dialect.Field{Object: u.Owner}); {
		case u.Rule != nil:
			if httpHidden && needsClientAddress(&u.Target) {
				report(at, u.Pool, dialect.HiddenCause, dialect.TrustFix)
			}
		case !noDirect || u.Pod != nil || !u.Policy.Has(snapshot.ClientIP):
		case !u.OnHTTPS && !o.ProxyStreams:
			if u.Owner.Kind == string(objects.Service) {
				at = dialect.AnnotationField(u.Owner, native.AnnotationListen)
			}
			report(at, u.Pool, dialect.HiddenCause, proxyFix("stream"))
		case u.OnHTTPS && !o.ProxyPassthroughs && front.ProxyProtocol == nil:
			report(at, u.Pool, dialect.HiddenCause, proxyFix("https"))
		}
	}
	for i := range compiled.Services {
		if s := &compiled.Services[i]; o.DNS.Hidden() && s.Headless && s.Policy.Has(snapshot.ClientIP) {
			report(dialect.At(objects.Service.Ref(s.Namespace, s.Name), "spec.clusterIP"), s.Pool, "the DNS door is set up behind a resolver that it does not trust",
				"put CoreDNS's range in --dns-trusted-proxies (Helm: dns.trustedProxies); if pods ask Limpet directly, set --dns-direct-clients (Helm: dns.directClients)")
		}
	}
}

// needsClientAddress is false for a key that a forwarding header gives where the address is not known.
func needsClientAddress(t *snapshot.Target) bool {
	p := &t.Policy
	hasAddress := func(s snapshot.Source) bool {
		return slices.Contains(s.Parts(), snapshot.Source{Kind: snapshot.ClientIP})
	}
	return t.Pod == nil && (slices.ContainsFunc(p.Sources, hasAddress) ||
		p.Has(snapshot.Composed) && slices.Contains(p.Template, snapshot.Part{Variable: snapshot.VarClient}))
}
