package stream

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// A hostTable has the route of each passthrough's host. A name whose TLS ends
// here has a nil one, so that it outranks a wildcard.
type hostTable map[string]*route

func (d *Door) newHostTable(s *snapshot.Snapshot) *hostTable {
	if len(s.Passthroughs) == 0 {
		return nil
	}
	hosts := hostTable{}
	for _, h := range s.Site.Hosts {
		hosts[h.Name] = nil
	}
	for _, p := range s.Passthroughs {
		switch {
		case hosts[p.Host] != nil:
		case p.Closed != "":
			hosts[p.Host] = &route{account: d.ledger.account(p.Target.Pool, affinity.TCP), closed: p.Closed}
		default:
			hosts[p.Host] = d.newRoute(p.Target, affinity.TCP, p.ProxyProtocol)
		}
	}
	return &hosts
}

func (t *hostTable) find(name string) *route {
	if t == nil {
		return nil
	}
	if r, exact := (*t)[name]; exact {
		return r
	}
	if dot := strings.IndexByte(name, '.'); dot > 0 {
		return (*t)["*"+name[dot:]]
	}
	return nil
}

// Intercept takes a new TLS connection if its SNI name is that of a passthrough.
// Otherwise rest is all that has been read from it, beginning with read. It
// blocks until the ClientHello is there, under the caller's read deadline.
func (d *Door) Intercept(conn net.Conn, read []byte, client, local netip.AddrPort) (rest []byte, taken bool) {
	if d.hosts.Load() == nil {
		return read, false
	}
	name, read := readServerName(conn, read)
	r := d.hosts.Load().find(name)
	if r == nil {
		return read, false
	}
	if r.closed != "" {
		r.fail(closedHost, errors.New(r.closed))
		turnAway(conn, accessDenied)
		return nil, true
	}
	c := d.admit(r, client)
	if c == nil {
		turnAway(conn, internalError)
		return nil, true
	}
	c.local, c.serverName = local, name
	c.named = client != clientaddr.AddrOf(conn.RemoteAddr())
	_ = conn.SetDeadline(time.Time{})
	taking := &eventloop.Conn{Conn: conn, Unread: slices.Clone(read)}
	c.worker.Post(func() { c.begin(c.worker.Adopt(taking, nil)) })
	return nil, true
}

// The TLS alerts that tell a client why it was refused.
const (
	accessDenied     = 49
	internalError    = 80
	unrecognizedName = 112
)

func alert(description byte) []byte {
	const recordAlert, fatal = 21, 2
	return []byte{recordAlert, 3, 3, 0, 2, fatal, description}
}

func turnAway(conn net.Conn, description byte) {
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write(alert(description))
	_ = conn.Close()
}
