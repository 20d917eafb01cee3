package rules

import (
	"context"
	"crypto/tls"
	"net/http"
	"slices"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/clientcert"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
)

var (
	noCertificate  = &refusal{400, "no-client-certificate", "this route needs a client certificate"}
	badCertificate = &refusal{400, "bad-client-certificate", "the client certificate is not valid for this route"}
	misdirected    = &refusal{421, "misdirected", "this connection was not made for this host"}
)

// A certificateRequest is how the handshakes for one host ask for the client's certificate.
type certificateRequest struct {
	// common is nil if the host's rules trust different CAs.
	common *snapshot.ClientAuth
	// enforce says that no rule would serve a client without a valid certificate, and that all want its handshake to fail.
	enforce bool
}

// newCertificateRequest returns nil if none of a host's rules wants a certificate.
func newCertificateRequest(rules []*snapshot.Rule) *certificateRequest {
	first := slices.IndexFunc(rules, func(r *snapshot.Rule) bool { return r.Filters.ClientAuth != nil })
	if first < 0 {
		return nil
	}
	c := &certificateRequest{common: rules[first].Filters.ClientAuth, enforce: true}
	for _, r := range rules {
		switch auth := r.Filters.ClientAuth; {
		case auth == nil:
			c.enforce = c.enforce && r.Match.Only == snapshot.HTTP
		case auth.ID != c.common.ID:
			return &certificateRequest{}
		default:
			c.enforce = c.enforce && auth.InHandshake && auth.Mode == snapshot.CertificateRequired
		}
	}
	return c
}

// AskForCertificate returns the settings for a handshake whose host wants the client's certificate,
// and else nil. It notes the answer in conn. Rules verify that, so a change of CAs reaches open connections.
func (r *Router) AskForCertificate(base *tls.Config, conn *message.Conn) *tls.Config {
	h := r.hosts.Find(conn.ServerName)
	if h == nil || h.certificateRequest == nil {
		return nil
	}
	ask, config := h.certificateRequest, base.Clone()
	// A resumed session would bring the answer to another host's question, or none.
	config.ClientAuth, config.SessionTicketsDisabled = tls.RequestClientCert, true
	if ask.common != nil && len(ask.common.CAs) == 1 { // a hint, by which a client chooses among its certificates
		config.ClientCAs = ask.common.CAs[0].Pool
	}
	conn.Certificate = new(clientcert.Shown)
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if conn.Certificate.Set(state.PeerCertificates); ask.enforce {
			return conn.Certificate.Verify(ask.common, time.Now()).Err
		}
		return nil
	}
	return config
}

// A certificateCheck comes before the guard's checks, and is never an alternative to them.
type certificateCheck struct{ *snapshot.ClientAuth }

func newCertificateCheck(r *rule) stage {
	return when(r.Filters.ClientAuth != nil, certificateCheck{r.Filters.ClientAuth})
}

func (c certificateCheck) run(x *Exchange) Step {
	conn := x.req.Head.Conn
	switch {
	case !conn.TLS:
		return c.judge(x, clientcert.None)
	case conn.Certificate == nil, x.router.hosts.Find(conn.ServerName) != x.site:
		return x.refuse(misdirected, nil)
	}
	if v := conn.Certificate.Known(c.ClientAuth); v != nil {
		return c.judge(x, v)
	}
	return x.wait(func(context.Context) Step { return c.judge(x, conn.Certificate.Verify(c.ClientAuth, time.Now())) })
}

func (c certificateCheck) judge(x *Exchange, v *clientcert.Verdict) Step {
	switch {
	case v.Err == nil, c.Mode == snapshot.CertificateUnchecked, c.Mode == snapshot.CertificateOptional && v == clientcert.None:
	case c.ErrorPage != nil:
		return x.redirectTo(http.StatusFound, text.Bytes(x.req.Expand(c.ErrorPage, nil)))
	case v == clientcert.None:
		return x.refuse(noCertificate, nil)
	default:
		return x.refuse(badCertificate, v.Err)
	}
	if c.Subject != nil && !c.Subject.MatchString(v.Subject) {
		return x.refuse(forbidden, nil)
	}
	h := &x.req.Head.Header
	h.DelFunc(request.NamesCertificate) // here, not even a trusted proxy's stand
	tell := func(name, value string, wanted bool) {
		if wanted && value != "" {
			h.Add(text.Bytes(name), text.Bytes(value))
		}
	}
	tell("ssl-client-verify", v.Result, c.TellPod)
	tell("ssl-client-subject-dn", v.Subject, c.TellPod)
	tell("ssl-client-issuer-dn", v.Issuer, c.TellPod)
	tell("ssl-client-cert", v.PEM, c.SendCertificate)
	return next
}
