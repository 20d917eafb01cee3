package dns

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/miekg/dns"

	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/clientaddr"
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
	asked question
	// authenticate is the query's AD bit, which only an upstream server heeds.
	authenticate bool
	reply        dns.Msg
	// name is the one being looked up: the question's, or the target of an alias.
	name    string
	qtype   uint16
	aliases int
	client  netip.Addr
	trusted bool // the query has a subnet, and it counts
	size    int  // the most that the client takes
	source  source
	// personal says that the answer depends on the client, so no cache may keep it.
	personal bool
	// rest, if set, is what remains to be done. It blocks, and must be called.
	rest func()

	// room is memory for the parts of the usual response.
	room struct {
		question      [1]dns.Question
		answer, extra [1]dns.RR
		opt           dns.OPT
		options       [1]dns.EDNS0
		subnet        dns.EDNS0_LOCAL
		subnetData    [subnetFixed + net.IPv6len]byte
	}
}

// begin starts x afresh, and does all for a query that takes no waiting. It reports
// whether a response is due.
func (d *Door) begin(x *exchange, packet []byte, from netip.Addr, tcp bool) (due bool) {
	const isResponse, recursionDesired, authenticData, checkingDisabled = 0x8000, 0x100, 0x20, 0x10
	if len(packet) < headerSize || binary.BigEndian.Uint16(packet[2:])&isResponse != 0 {
		d.metrics.malformed.Inc()
		return false
	}
	flags := binary.BigEndian.Uint16(packet[2:])
	*x = exchange{client: from, size: dns.MinMsgSize, authenticate: flags&authenticData != 0}
	if tcp {
		x.size = dns.MaxMsgSize
	}
	x.reply.Answer = x.room.answer[:0]
	x.reply.MsgHdr = dns.MsgHdr{
		Id: binary.BigEndian.Uint16(packet), Response: true, Opcode: int(flags >> 11 & 0xf),
		RecursionDesired: flags&recursionDesired != 0, CheckingDisabled: flags&checkingDisabled != 0,
		RecursionAvailable: d.upstreams.exist(),
	}
	defer panics.DNS.Recover(func() { due = true; x.fail() })
	switch x.reply.Rcode = x.parse(packet); x.reply.Rcode {
	case dns.RcodeSuccess:
		d.identify(x)
		d.resolve(x)
	case dns.RcodeFormatError:
		d.metrics.malformed.Inc()
	}
	return true
}

// parse returns the response code of a query that cannot be looked up, or success.
func (x *exchange) parse(packet []byte) int {
	if x.reply.Opcode != dns.OpcodeQuery {
		return dns.RcodeNotImplemented
	}
	q, ok := readPlain(packet)
	if !ok {
		q, ok = unpack(packet)
	}
	x.asked = q
	if q.Name != "" {
		x.reply.Question = append(x.room.question[:0], q.Question)
	}
	x.name, x.qtype, x.size = q.Name, q.Qtype, max(x.size, min(int(q.udpSize), maxUDP))
	switch {
	case !ok:
		return dns.RcodeFormatError
	case q.version != 0:
		return dns.RcodeBadVers
	case q.Qclass != dns.ClassINET && q.Qclass != dns.ClassANY, q.Qtype == dns.TypeAXFR, q.Qtype == dns.TypeIXFR:
		return dns.RcodeRefused
	}
	return dns.RcodeSuccess
}

// identify takes the client from the query's subnet, if its peer may name one.
func (d *Door) identify(x *exchange) {
	subnet := x.asked.subnet
	if !subnet.IsValid() {
		return
	}
	if x.trusted = d.opts.Trusted.Contains(x.client); !x.trusted {
		d.metrics.untrustedSubnet.Inc()
	} else if subnet.Bits() > 0 {
		x.client = subnet.Addr().Unmap()
	}
}

// doubt trusts a whole address from a trusted resolver even if it is in the trusted
// range, which is often that of all pods.
func (d *Door) doubt(x *exchange) clientaddr.Doubt {
	switch subnet := x.asked.subnet; {
	case !x.trusted:
		return clientaddr.Clients{Trusted: d.opts.Trusted, Direct: d.opts.Direct}.Judge(clientaddr.Source{Addr: x.client, Forwards: subnet.IsValid()})
	case subnet.IsSingleIP():
		return clientaddr.NoDoubt
	}
	return clientaddr.Unnamed
}

// finish does what remains, which may block.
func (x *exchange) finish() {
	defer panics.DNS.Recover(x.fail)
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
func (d *Door) pack(x *exchange, buf []byte) (packet []byte) {
	defer panics.DNS.Recover(func() { x.fail(); packet, _ = x.pack(buf) })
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
	if x.asked.edns {
		opt = append(x.room.extra[:0], x.options())
	}
	if len(r.Extra) == 0 {
		r.Extra = opt
	} else {
		r.Extra = append(r.Extra, opt...)
	}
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
	opt := &x.room.opt
	opt.Hdr = dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT}
	opt.SetUDPSize(maxUDP)
	opt.SetDo(x.asked.dnssec)
	if x.trusted {
		// As plain bytes: the library's own type allocates thrice each time that it is measured.
		x.room.subnet = dns.EDNS0_LOCAL{Code: dns.EDNS0SUBNET, Data: x.asked.subnet.echo(x.room.subnetData[:0], x.personal)}
		opt.Option = append(x.room.options[:0], &x.room.subnet)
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
