package dns

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/miekg/dns"
)

const (
	headerSize = 12
	// maxQuery is many times what a question and its options need.
	maxQuery = 4096
	// maxUDP is the largest response that crosses any IPv6 path in one piece.
	maxUDP = 1232
)

// An exchange is one query and its response.
type exchange struct {
	query, reply dns.Msg
	// name is the one being looked up: the question's, or the target of an alias.
	name    string
	qtype   uint16
	aliases int
	client  netip.Addr
	edns    *dns.OPT
	subnet  *dns.EDNS0_SUBNET // only from a trusted peer
	size    int               // the most that the client takes
	source  source
	// personal says that the answer depends on the client, so no cache may keep it.
	personal bool
	// rest, if set, is what remains to be done. It blocks, and must be called.
	rest func()
}

// begin does all for a query that takes no waiting. It returns nil if no response is due.
func (d *Door) begin(packet []byte, from netip.Addr, tcp bool) *exchange {
	const isResponse = 0x80
	if len(packet) < headerSize || packet[2]&isResponse != 0 {
		d.metrics.malformed.Inc()
		return nil
	}
	x := &exchange{client: from, size: dns.MinMsgSize}
	if tcp {
		x.size = dns.MaxMsgSize
	}
	x.reply.MsgHdr = dns.MsgHdr{
		Id: binary.BigEndian.Uint16(packet), Response: true,
		Opcode: int(packet[2] >> 3 & 0xf), RecursionDesired: packet[2]&1 != 0,
		RecursionAvailable: d.upstreams.exist(),
	}
	switch x.reply.Rcode = x.parse(packet); x.reply.Rcode {
	case dns.RcodeSuccess:
		d.identify(x)
		d.resolve(x)
	case dns.RcodeFormatError:
		d.metrics.malformed.Inc()
	}
	return x
}

// parse returns the response code of a query that cannot be looked up, or success.
func (x *exchange) parse(packet []byte) int {
	if x.reply.Opcode != dns.OpcodeQuery {
		return dns.RcodeNotImplemented
	}
	count := func(section int) int { return int(binary.BigEndian.Uint16(packet[4+2*section:])) }
	if count(0) != 1 || count(1) != 0 || count(2) > 1 || count(3) > 2 {
		return dns.RcodeFormatError
	}
	// Unpack takes a message that ends early for a shorter one.
	q := &x.query
	if q.Unpack(packet) != nil || len(q.Question) != 1 || q.Question[0].Qclass == 0 || len(q.Extra) != count(3) {
		return dns.RcodeFormatError
	}
	x.reply.Question, x.reply.CheckingDisabled = q.Question, q.CheckingDisabled
	x.name, x.qtype = q.Question[0].Name, q.Question[0].Qtype
	for _, rr := range q.Extra {
		if opt, ok := rr.(*dns.OPT); ok {
			if x.edns != nil || opt.Hdr.Name != "." {
				return dns.RcodeFormatError
			}
			x.edns, x.size = opt, max(x.size, min(int(opt.UDPSize()), maxUDP))
		}
	}
	switch class := q.Question[0].Qclass; {
	case x.edns != nil && x.edns.Version() != 0:
		return dns.RcodeBadVers
	case class != dns.ClassINET && class != dns.ClassANY, x.qtype == dns.TypeAXFR, x.qtype == dns.TypeIXFR:
		return dns.RcodeRefused
	}
	return dns.RcodeSuccess
}

// identify takes the client from the query's first client subnet, which is the
// one that CoreDNS overwrites.
func (d *Door) identify(x *exchange) {
	if x.edns == nil {
		return
	}
	for _, option := range x.edns.Option {
		subnet, ok := option.(*dns.EDNS0_SUBNET)
		if !ok {
			continue
		}
		if !d.opts.Trusted.Contains(x.client) {
			d.metrics.untrustedSubnet.Inc()
			d.untrusted.Do(func() {
				d.opts.Log.Warn("ignoring EDNS client subnet: all clients behind this peer get one pod; if it is your cluster DNS, add it to --dns-trusted-proxies", "peer", x.client)
			})
			return
		}
		x.subnet = subnet
		ip := subnet.Address.To16()
		if subnet.Family == 1 {
			ip = ip.To4()
		}
		addr, _ := netip.AddrFromSlice(ip)
		if prefix, err := addr.Prefix(int(subnet.SourceNetmask)); err == nil && prefix.Bits() > 0 {
			x.client = prefix.Addr().Unmap()
		}
		return
	}
}

// finish does what remains, which may block.
func (x *exchange) finish() {
	for x.rest != nil {
		rest := x.rest
		x.rest = nil
		rest()
	}
}

func (x *exchange) fail() {
	x.reply.Rcode, x.reply.Authoritative = dns.RcodeServerFailure, false
	x.reply.Answer, x.reply.Ns, x.reply.Extra = nil, nil, nil
}

// pack writes the response, into buf if it fits there.
func (d *Door) pack(x *exchange, buf []byte) []byte {
	packet, err := x.pack(buf)
	if err != nil { // such as a name that the cluster domain makes too long
		x.fail()
		packet, _ = x.pack(buf)
	}
	d.metrics.responded(x.source, x.reply.Rcode)
	return packet
}

func (x *exchange) pack(buf []byte) ([]byte, error) {
	r := &x.reply
	var opt []dns.RR
	if x.edns != nil {
		opt = []dns.RR{x.options()}
	}
	r.Extra = slices.Concat(r.Extra, opt)
	if r.Len() > x.size {
		// Additional records only save a query, so they go first, and silently.
		if r.Compress = true; len(r.Extra) > len(opt) && r.Len() > x.size {
			r.Extra = opt
		}
		r.Truncate(x.size)
	}
	return r.PackBuffer(buf)
}

func (x *exchange) options() *dns.OPT {
	opt := &dns.OPT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT}}
	opt.SetUDPSize(maxUDP)
	opt.SetDo(x.edns.Do())
	if x.subnet != nil {
		if x.subnet.SourceScope = 0; x.personal {
			x.subnet.SourceScope = x.subnet.SourceNetmask
		}
		opt.Option = []dns.EDNS0{x.subnet}
	}
	return opt
}

func (x *exchange) wants(qtype uint16) bool { return x.qtype == qtype || x.qtype == dns.TypeANY }

func (x *exchange) wantsAddr(addr netip.Addr) bool {
	if addr.Is4() {
		return x.wants(dns.TypeA)
	}
	return x.wants(dns.TypeAAAA)
}

// full reports whether the response is sure to be truncated, which bounds the
// work for a large pool.
func (x *exchange) full() bool {
	const shortestRecord = 16
	return len(x.reply.Answer)*shortestRecord > x.size
}

func (x *exchange) answer(rr dns.RR) { x.reply.Answer = append(x.reply.Answer, rr) }

func header(name string, rrtype uint16, ttl uint32) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: rrtype, Class: dns.ClassINET, Ttl: ttl}
}

func addressRecord(name string, addr netip.Addr, ttl uint32) dns.RR {
	if addr.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA, ttl), A: net.IP(addr.AsSlice())}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA, ttl), AAAA: net.IP(addr.AsSlice())}
}
