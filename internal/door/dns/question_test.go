package dns

import (
	"bytes"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func withOption(q *dns.Msg, option dns.EDNS0) *dns.Msg {
	q.IsEdns0().Option = append(q.IsEdns0().Option, option)
	return q
}

// usualQueries are those of glibc and musl, Go, CoreDNS and dig.
func usualQueries() []*dns.Msg {
	return []*dns.Msg{
		query(stickyName, dns.TypeA), query("_http._TCP.Web-1.", dns.TypeSRV).SetEdns0(1232, true),
		from("192.0.2.7", query(stickyName, dns.TypeA)), from("2001:db8:0:ff::/57", query(stickyName, dns.TypeAAAA)),
		withOption(from("192.0.2.128/25", query(stickyName, dns.TypeA)), &dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}),
	}
}

func TestUsualQueriesNeedNoLibrary(t *testing.T) {
	for _, q := range usualQueries() {
		if _, ok := readPlain(packed(q)); !ok {
			t.Errorf("declined %v", q)
		}
	}
}

// FuzzPlainQuery holds the fast parser, and the echo of a subnet, to the library.
func FuzzPlainQuery(f *testing.F) {
	labels := strings.Repeat(strings.Repeat("a", 63)+".", 3)
	for _, q := range append(usualQueries(),
		query(labels+strings.Repeat("b", 61)+".", dns.TypeA), query(`a\.b.`, dns.TypeA), query(".", dns.TypeNS),
		from("::ffff:0:0/95", query("a.", dns.TypeA)),
		withOption(query("a.", dns.TypeA).SetEdns0(0, false), &dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET}),
		withOption(from("192.0.2.1", query("a.", dns.TypeA)), from("192.0.2.2", new(dns.Msg)).IsEdns0().Option[0]),
	) {
		f.Add(packed(q))
	}
	f.Add(bytes.Replace(packed(query(labels+strings.Repeat("b", 61)+".", dns.TypeA)), []byte("\x3db"), []byte("\x3ebb"), 1)) // one too long
	f.Fuzz(func(t *testing.T, packet []byte) {
		if len(packet) < headerSize {
			return
		}
		want, valid := unpack(packet)
		if got, plain := readPlain(packet); plain && (!valid || got != want) {
			t.Fatalf("got %+v; the library has %+v, valid: %v", got, want, valid)
		}
		if !valid || !want.subnet.IsValid() {
			return
		}
		var m dns.Msg
		_ = m.Unpack(packet)
		for _, option := range m.IsEdns0().Option {
			if s, ok := option.(*dns.EDNS0_SUBNET); ok {
				s.SourceScope = s.SourceNetmask
				reply := func(option dns.EDNS0) []byte { return packed(withOption(new(dns.Msg).SetEdns0(0, false), option)) }
				if echo := want.subnet.echo(nil, true); !bytes.Equal(reply(&dns.EDNS0_LOCAL{Code: dns.EDNS0SUBNET, Data: echo}), reply(s)) {
					t.Errorf("%v is echoed as %x", s, echo)
				}
				return
			}
		}
	})
}
