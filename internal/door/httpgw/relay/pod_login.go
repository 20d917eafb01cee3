package relay

import (
	"net/http"
	"net/netip"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/rules"
)

// maxLogins bounds the private connections that wait for one client's connection.
const maxLogins = 64

// A login makes a connection to a pod private to a client's connection. NTLM and Negotiate
// log in the connection, and the pod takes whatever follows on it for the same user's.
type login struct {
	owner  *Client // nil if the connection is anyone's
	client netip.Addr
	// shared says that the owner may carry several users, as a proxy's connection does.
	// The login is then kept only between the steps of its handshake.
	shared bool
}

// resumable reports whether the request may follow those that c has carried.
func (x *exchange) resumable(c *podConn) bool {
	client, shared := x.rules.Sender()
	return c.login.client == client && c.login.shared == shared && (!shared || rules.LogsIn(x.req.Header))
}

// followLogin sends a request that any pod could serve to the one that its client logs in at.
func (x *exchange) followLogin() {
	for _, c := range x.from.logins {
		if x.resumable(c) && x.rules.Prefer(c.port.pod.member) {
			return
		}
	}
}

// takeLogin returns the client's own idle connection to the port, or nil. Its age does not
// matter: no other connection would do.
func (x *exchange) takeLogin(p *port) *podConn {
	for _, c := range x.from.logins {
		if c.port == p && x.resumable(c) {
			if c.unlist(); c.silent() {
				c.timer.Set(0)
				return c
			}
			c.close()
			return nil
		}
	}
	return nil
}

// noteLogin is given each request that is sent on c.
func (c *podConn) noteLogin(x *exchange) {
	if c.login.owner == nil && rules.LogsIn(x.req.Header) {
		c.login.owner = x.from
		c.login.client, c.login.shared = x.rules.Sender()
	}
}

// outlasts reports whether the connection may be used again after this response.
func (l *login) outlasts(resp *http1.Response) bool {
	return !l.shared || resp.Status == http.StatusUnauthorized && slices.ContainsFunc(resp.Header, func(f message.Field) bool {
		return f.Is("WWW-Authenticate") && rules.ContinuesLogin(f.Value)
	})
}

// parkLogin keeps an idle connection for its owner.
func (c *podConn) parkLogin() {
	owner := c.login.owner
	if len(owner.logins) == maxLogins {
		owner.logins[0].evict()
	}
	if c.port.logins == nil {
		c.port.logins = map[*podConn]struct{}{}
	}
	owner.logins, c.port.logins[c] = append(owner.logins, c), struct{}{}
}

// unlist undoes parkLogin.
func (c *podConn) unlist() {
	owner := c.login.owner
	owner.logins = slices.DeleteFunc(owner.logins, func(other *podConn) bool { return other == c })
	delete(c.port.logins, c)
}

// closeLogins is called when the client's connection closes.
func (c *Client) closeLogins() {
	for len(c.logins) > 0 {
		c.logins[0].evict()
	}
}
