package nginx

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/objects"
	"limpet.dev/limpet/internal/model/snapshot"
)

var clientAuthSupport = dialect.Table{
	{Names: []string{"auth-tls-secret"}, Level: dialect.Different, Note: "From the Ingress's own namespace only. Plain HTTP does not pass. See [client certificates](ingress-nginx.md#client-certificates)."},
	{Names: []string{"auth-tls-verify-client", "auth-tls-verify-depth", "auth-tls-pass-certificate-to-upstream"}, Level: dialect.Supported},
	{Names: []string{"auth-tls-match-cn"}, Level: dialect.Different, Note: "RE2 syntax."},
	{Names: []string{"auth-tls-error-page"}, Level: dialect.Different, Note: "A whole URL, not a path."},
}

// crlKey is where the Secret of the CAs may have their revocation lists.
const crlKey = "ca.crl"

var parseVerifyClient = dialect.OneOf(map[string]snapshot.ClientAuthMode{
	"on": snapshot.CertificateRequired, "optional": snapshot.CertificateOptional, "optional_no_ca": snapshot.CertificateUnchecked,
})

// readClientAuth returns what the Ingress asks of clients' certificates, if anything. A fault closes its hosts.
func (x *reader) readClientAuth() *snapshot.ClientAuth {
	off := x.text("auth-tls-verify-client") == "off"
	if !x.given("auth-tls-match-cn") && (off || !x.given("auth-tls-secret") && !x.given("auth-tls-verify-client")) {
		if !off {
			x.unused("auth-tls-secret", "auth-tls-verify-depth", "auth-tls-error-page", "auth-tls-pass-certificate-to-upstream")
		}
		return nil
	}
	closed, closesHost := x.closed, x.closesHost
	x.closed, x.closesHost = "", true
	defer func() { x.closed, x.closesHost = cmp.Or(closed, x.closed), closesHost || x.closed != "" }()

	s := snapshot.ClientAuthSettings{
		MaxIntermediates: int(max(guardValue(x, "auth-tls-verify-depth", 1, dialect.WholeNumber(0, 100)), 1)),
		Subject:          guardValue(x, "auth-tls-match-cn", nil, dialect.ParseRegex),
		ErrorPage:        setting(x, "auth-tls-error-page", nil, parseErrorPage),
		SendCertificate:  x.enabled("auth-tls-pass-certificate-to-upstream", false),
		TellPod:          true,
	}
	switch {
	case off:
		x.close(Prefix+"auth-tls-match-cn", "no client is asked for a certificate, so none can match", "remove this, or set auth-tls-verify-client to on")
	case !x.given("auth-tls-secret") && x.given("auth-tls-match-cn"):
		x.close(Prefix+"auth-tls-match-cn", "it needs "+Prefix+"auth-tls-secret beside it", "add that, or remove this")
	case !x.given("auth-tls-secret"):
		x.close(Prefix+"auth-tls-verify-client", "it needs "+Prefix+"auth-tls-secret beside it", "add that, or remove this")
	default:
		s.Mode = guardValue(x, "auth-tls-verify-client", snapshot.CertificateRequired, parseVerifyClient)
		s = guardValue(x, "auth-tls-secret", s, func(text string) (snapshot.ClientAuthSettings, *dialect.Problem) { return x.withClientCAs(s, text) })
	}
	return snapshot.NewClientAuth(s)
}

// parseErrorPage takes no path: that would need the certificate as well.
func parseErrorPage(text string) (snapshot.Template, *dialect.Problem) {
	if !absoluteURL.MatchString(text) {
		return nil, dialect.Bad(fmt.Sprintf("%.80q is not an http or https URL", text), "write one on a host that asks for no certificate")
	}
	return parseLocation(text, forURL)
}

func (x *reader) withClientCAs(s snapshot.ClientAuthSettings, text string) (snapshot.ClientAuthSettings, *dialect.Problem) {
	ref, p := x.localRef(string(objects.Secret), text)
	if p != nil {
		return s, p
	}
	ca, p := x.Secrets.CABundle(x.Object, ref)
	if p != nil {
		return s, p
	}
	s.CAs = []*snapshot.CABundle{ca}
	secret, _ := x.Secrets.Get(x.Object, ref.Namespace, ref.Name)
	lists, has := secret.Data[crlKey]
	for block, rest := pem.Decode(lists); block != nil; block, rest = pem.Decode(rest) {
		list, err := x509.ParseRevocationList(block.Bytes)
		if err != nil {
			return s, dialect.Bad(fmt.Sprintf("%s of Secret %s cannot be read: %v", crlKey, ref.Name, err), "replace it with lists of version 2, or remove it")
		}
		s.CRLs = append(s.CRLs, list)
	}
	if has && s.CRLs == nil {
		return s, dialect.Bad(fmt.Sprintf("Secret %s has no PEM revocation list in %s", ref.Name, crlKey), "put the CA's list there, or remove the key")
	}
	return s, nil
}

// verifyClients gives each route its own Ingress's settings, or else the oldest that its host has.
func verifyClients(routes []*ir.Path, ingresses []*reader) {
	own, ofHost := map[*ir.Ingress]*snapshot.ClientAuth{}, map[ir.HostKey]*snapshot.ClientAuth{}
	for _, x := range ingresses {
		auth := x.readClientAuth()
		if auth == nil {
			continue
		}
		for _, r := range x.routes {
			own[r.Ingress] = auth
		}
		for _, host := range x.hosts {
			key := ir.KeyOf(x.Object.Namespace, host)
			ofHost[key] = cmp.Or(ofHost[key], auth)
		}
	}
	for _, r := range routes {
		if auth := cmp.Or(own[r.Ingress], ofHost[r.HostKey()]); auth != nil && !r.IsACME() {
			r.Rule.Filters.ClientAuth, r.Guarded = auth, true
		}
	}
}
