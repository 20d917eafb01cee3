package stream

import (
	"fmt"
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
// here has a nil one, so that it outranks a wildcard. A wildcard of any depth has two stars.
type hostTable map[string]*route

func hostKey(name string, anyDepth bool) string {
	if anyDepth {
		return "*" + name
	}
	return name
}

func (d *Door) newHostTable(passthroughs []snapshot.Passthrough, ended []snapshot.Host) *hostTable {
	if len(passthroughs) == 0 {
		return nil
	}
	hosts := hostTable{}
	for _, h := range ended {
		if len(h.Rules) == 0 || slices.ContainsFunc(h.Rules, func(r *snapshot.Rule) bool { return r.Match.Only != snapshot.HTTP }) {
			hosts[hostKey(h.Name, h.AnyDepth)] = nil
		}
	}
	for _, p := range passthroughs {
		switch key := hostKey(p.Host, p.AnyDepth); {
		case hosts[key] != nil:
		case p.Closed != "":
			hosts[key] = d.closedRoute(p.Target.Pool, affinity.TCP, p.Closed)
		case len(p.Shares) > 0:
			hosts[key] = d.newSplit(p.Shares, affinity.TCP)
		default:
			hosts[key] = d.newRoute(p.Target, affinity.TCP, p.ProxyProtocol)
		}
	}
	return &hosts
}

func (t *hostTable) find(name string) *route {
	const maxName = 253
	if t == nil || name == "" || len(name) > maxName {
		return nil
	}
	if r, exact := (*t)[name]; exact {
		return r
	}
	if dot := strings.IndexByte(name, '.'); dot > 0 {
		if r, ok := (*t)["*"+name[dot:]]; ok {
			return r
		}
	}
	for _, parent, more := strings.Cut(name, "."); more; _, parent, more = strings.Cut(parent, ".") {
		if r, ok := (*t)["**."+parent]; ok {
			return r
		}
	}
	return (*t)[""]
}

// maxHelloReads bounds how often the start of one ClientHello is parsed.
const maxHelloReads = 64

// awaitHello chooses the route of a port's client by its SNI name. It leaves the bytes in the client's input, for the pod.
func (c *call) awaitHello() {
	var wanted, reads int
	c.await(func(c *call) {
		var err error
		for err == nil {
			if input := c.client.Input(); len(input) >= wanted {
				h := helloReader{read: input}
				c.serverName = serverName(h.message())
				if wanted, reads = h.wanted, reads+1; wanted <= len(input) || wanted > maxHello || reads == maxHelloReads {
					if c.turnTo(c.hosts.find(c.serverName)) {
						c.findKey()
					}
					return
				}
			}
			if err = errNoBuffers; len(c.client.Input()) <= usualConnect || !c.worker.Pressed() {
				err = c.readMore()
			}
		}
		if eventloop.IsAgain(err) {
			return
		}
		if len(c.client.Input()) > 0 { // else it is a health check
			c.fail(noKey, fmt.Errorf("reading the ClientHello of %s: %w", c.peer.Addr(), err))
		}
		c.abort()
	}, headerTimeout)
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
		r.fail(closedHost, r.refusal())
		turnAway(conn, accessDenied)
		return nil, true
	}
	c := d.admit(r, client, local.Port())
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
