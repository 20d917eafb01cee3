package dns

import (
	"encoding/binary"
	"net/netip"

	"github.com/miekg/dns"
	"golang.org/x/crypto/cryptobyte"
)

// A question is what the door uses of a query, beyond its header.
type question struct {
	dns.Question
	// The rest is from the OPT record.
	edns, dnssec bool
	version      uint8
	udpSize      uint16
	// subnet is the first, which is the one that CoreDNS overwrites.
	subnet subnet
}

// A subnet is an EDNS client subnet. It is invalid if there is none.
type subnet struct {
	netip.Prefix
	family uint16
}

const (
	// subnetFixed is the size of a subnet's family, length and scope.
	subnetFixed = 4
	familyIPv4  = 1
	familyIPv6  = 2
)

// newSubnet takes missing bytes of the address as zero.
func newSubnet(family uint16, bits uint8, ip []byte) subnet {
	var whole [16]byte
	copy(whole[:], ip)
	addr := netip.AddrFrom16(whole)
	if family == familyIPv4 {
		addr = netip.AddrFrom4([4]byte(whole[:]))
	}
	prefix, _ := addr.Prefix(int(bits))
	return subnet{prefix, family}
}

// echo appends the option's data for a response that is for this subnet alone, or for all.
func (s subnet) echo(b []byte, personal bool) []byte {
	bits, scope := byte(s.Bits()), byte(0)
	if personal {
		scope = bits
	}
	ip := s.Addr().As16()
	return append(append(binary.BigEndian.AppendUint16(b, s.family), bits, scope), ip[len(ip)-s.Addr().BitLen()/8:][:(bits+7)/8]...)
}

func sectionSizes(packet []byte) (questions, answers, authorities, extras int) {
	count := func(at int) int { return int(binary.BigEndian.Uint16(packet[at:])) }
	return count(4), count(6), count(8), count(10)
}

// unpack reads any query. If that is malformed, q is as much as the response can repeat.
func unpack(packet []byte) (q question, ok bool) {
	questions, answers, authorities, extras := sectionSizes(packet)
	if questions != 1 || answers != 0 || authorities > 1 || extras > 2 {
		return q, false
	}
	// Unpack takes a message that ends early for a shorter one.
	var m dns.Msg
	if m.Unpack(packet) != nil || len(m.Question) != 1 || m.Question[0].Qclass == 0 || len(m.Extra) != extras {
		return q, false
	}
	q.Question = m.Question[0]
	for _, rr := range m.Extra {
		opt, isOPT := rr.(*dns.OPT)
		if !isOPT {
			continue
		}
		if q.edns || opt.Hdr.Name != "." {
			return q, false
		}
		q.edns, q.dnssec, q.version, q.udpSize = true, opt.Do(), opt.Version(), opt.UDPSize()
		for _, option := range opt.Option {
			if s, isSubnet := option.(*dns.EDNS0_SUBNET); isSubnet && !q.subnet.IsValid() {
				if s.Family == familyIPv4 {
					s.Address = s.Address.To4()
				}
				q.subnet = newSubnet(s.Family, s.SourceNetmask, s.Address)
			}
		}
	}
	return q, true
}

// readPlain is unpack, at a fraction of the cost, for the queries that resolvers
// send: a host name, and no option but a subnet and a cookie. It declines all others.
func readPlain(packet []byte) (q question, ok bool) {
	questions, answers, authorities, extras := sectionSizes(packet)
	if questions != 1 || answers != 0 || authorities != 0 || extras > 1 {
		return q, false
	}
	s := cryptobyte.String(packet[headerSize:])
	q.Name = readHostName(&s)
	ok = q.Name != "" && s.ReadUint16(&q.Qtype) && s.ReadUint16(&q.Qclass) && q.Qclass != 0 && (extras == 0 || q.readOPT(&s))
	return q, ok && s.Empty()
}

// readHostName returns "" for the root, and for a name that is compressed or needs escapes.
func readHostName(s *cryptobyte.String) string {
	const longestLabel, longestName = 63, 254
	name := make([]byte, 0, longestName)
	var label cryptobyte.String
	for s.ReadUint8LengthPrefixed(&label) && len(label) <= longestLabel {
		if label.Empty() {
			return string(name)
		}
		for _, c := range label {
			if letter := c | ('a' - 'A'); (letter < 'a' || letter > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				return ""
			}
		}
		if name = append(append(name, label...), '.'); len(name) > longestName {
			break
		}
	}
	return ""
}

func (q *question) readOPT(s *cryptobyte.String) bool {
	const dnssecOK = 0x8000
	var root uint8
	var rrtype, flags uint16
	var options cryptobyte.String
	if !s.ReadUint8(&root) || root != 0 || !s.ReadUint16(&rrtype) || rrtype != dns.TypeOPT || !s.ReadUint16(&q.udpSize) ||
		!s.Skip(1) || !s.ReadUint8(&q.version) || !s.ReadUint16(&flags) || !s.ReadUint16LengthPrefixed(&options) {
		return false
	}
	q.edns, q.dnssec = true, flags&dnssecOK != 0
	for !options.Empty() {
		var code, family uint16
		var bits, scope uint8
		var data cryptobyte.String
		if !options.ReadUint16(&code) || !options.ReadUint16LengthPrefixed(&data) {
			return false
		}
		if code == dns.EDNS0COOKIE {
			continue
		}
		if code != dns.EDNS0SUBNET || q.subnet.IsValid() || !data.ReadUint16(&family) || family != familyIPv4 && family != familyIPv6 ||
			!data.ReadUint8(&bits) || !data.ReadUint8(&scope) || scope != 0 {
			return false
		}
		if q.subnet = newSubnet(family, bits, data); !q.subnet.IsValid() {
			return false
		}
	}
	return true
}
