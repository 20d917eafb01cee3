package dns

import (
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

const (
	// ttl is that of every record that is the same for all clients, as in CoreDNS.
	ttl = 5
	// schemaVersion is that of the Kubernetes DNS specification.
	schemaVersion = "1.1.0"
	maxAliases    = 8
)

// resolve looks up x.name, and leaves in x.rest whatever has to wait.
func (d *Door) resolve(x *exchange) {
	name := strings.ToLower(x.name)
	relative, inside := d.relative(name)
	if !inside {
		if !d.answerReverse(x, name) {
			d.forward(x)
		}
		return
	}
	x.source, x.reply.Authoritative = fromCluster, true
	z := d.zone.Load()
	below, kind := cutLast(relative)
	switch {
	case relative == "":
		if x.wants(dns.TypeSOA) {
			x.answer(d.soa(x.name, ttl))
		}
		if x.wants(dns.TypeNS) {
			x.answer(&dns.NS{Hdr: header(x.name, dns.TypeNS, ttl), Ns: "ns.dns." + d.domain})
		}
		d.conclude(x, true)
	case relative == "dns-version":
		if x.wants(dns.TypeTXT) {
			x.answer(&dns.TXT{Hdr: header(x.name, dns.TypeTXT, ttl), Txt: []string{schemaVersion}})
		}
		d.conclude(x, true)
	case kind == "pod":
		label, _ := cutLast(below)
		addr := undashed(label)
		if addr.IsValid() {
			x.answerAddrs([]netip.Addr{addr})
		}
		d.conclude(x, label == "" || addr.IsValid())
	case kind == "svc":
		d.resolveService(x, z, below)
	default:
		d.conclude(x, false)
	}
}

// relative returns the labels before the cluster domain, if the name is in it.
func (d *Door) relative(name string) (string, bool) {
	if name == d.domain {
		return "", true
	}
	labels, ok := strings.CutSuffix(name, d.domain)
	if !ok || labels[len(labels)-1] != '.' {
		return "", false
	}
	if strings.Contains(labels, `\`) { // a dot may be part of a label, and no name of ours has an escape
		return `\`, dns.IsSubDomain(d.domain, name)
	}
	return labels[:len(labels)-1], true
}

// cutLast splits off a name's last label.
func cutLast(name string) (before, last string) {
	i := strings.LastIndexByte(name, '.')
	return name[:max(i, 0)], name[i+1:]
}

func (d *Door) resolveService(x *exchange, z *zone, name string) {
	rest, namespace := cutLast(name)
	if rest == "" {
		d.conclude(x, name == "" || z.namespaces[namespace])
		return
	}
	below, label := cutLast(rest)
	s := z.services[name[len(rest)-len(label):]]
	switch {
	case s == nil:
		d.conclude(x, false)
	case s.ExternalName != "" && below == "":
		d.followAlias(x, dns.Fqdn(s.ExternalName))
	case s.pool == nil:
		d.conclude(x, false)
	case below != "":
		d.conclude(x, x.answerBelow(s, below))
	case s.sticky && (x.wants(dns.TypeA) || x.wants(dns.TypeAAAA)):
		d.answerClient(x, s)
	default:
		d.conclude(x, x.answerService(s))
	}
}

func (d *Door) followAlias(x *exchange, target string) {
	if x.aliases == maxAliases {
		x.fail()
		return
	}
	x.answer(&dns.CNAME{Hdr: header(x.name, dns.TypeCNAME, ttl), Target: target})
	if !x.wants(dns.TypeCNAME) {
		x.name = target
		x.aliases++
		d.resolve(x)
	}
}

// conclude makes a negative answer of a lookup that found no record: NODATA if
// the name exists, else NXDOMAIN.
func (d *Door) conclude(x *exchange, exists bool) {
	if len(x.reply.Answer) > x.aliases {
		return
	}
	if !exists {
		x.reply.Rcode = dns.RcodeNameError
	}
	negativeTTL := uint32(ttl)
	if x.personal {
		negativeTTL = 0
	}
	x.reply.Ns = []dns.RR{d.soa(d.domain, negativeTTL)}
}

func (d *Door) soa(name string, ttl uint32) dns.RR {
	// Nothing transfers the zone, so only the last field matters.
	return &dns.SOA{
		Hdr: header(name, dns.TypeSOA, ttl), Ns: "ns.dns." + d.domain, Mbox: "hostmaster." + d.domain,
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl,
	}
}
