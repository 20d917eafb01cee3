package netfilter

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/affinity"
)

func tuple(protocol byte, from, to string) attributes {
	source, dest := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	return none.putNested(ctTupleIP, none.put(ctSource4, source.Addr().AsSlice()).put(ctDest4, dest.Addr().AsSlice())).
		putNested(ctTupleProto, none.put(ctProtoNumber, []byte{protocol}).
			put(ctSourcePort, []byte(PortData(source.Port())[:2])).put(ctDestPort, []byte(PortData(dest.Port())[:2])))
}

func flowMessage(protocol, state byte) attributes {
	return none.putNested(ctOriginal, tuple(protocol, "192.0.2.1:1234", "10.96.0.1:80")).
		putNested(ctReply, tuple(protocol, "10.244.0.1:8080", "192.0.2.1:1234")).
		putNested(ctProtoInfo, none.putNested(ctInfoTCP, none.put(ctTCPState, []byte{state})))
}

func TestParseFlow(t *testing.T) {
	const synSent, timeWait = 1, 7
	for state, open := range map[byte]bool{synSent: false, tcpEstablished: true, tcpCloseWait: true, timeWait: false} {
		f, ok := parseFlow(flowMessage(protoTCP, state))
		if !ok || f.Open != open || f.Protocol != affinity.TCP ||
			f.Client.String() != "192.0.2.1:1234" || f.Called.String() != "10.96.0.1:80" || f.Server.String() != "10.244.0.1:8080" {
			t.Errorf("state %d gave %+v, %v", state, f, ok)
		}
	}
	if f, ok := parseFlow(flowMessage(unix.IPPROTO_ICMP, 0)); ok {
		t.Errorf("ICMP gave %+v", f)
	}
}

func elementsMessage(s Set) attributes {
	var b batch
	b.elements(unix.NFT_MSG_NEWSETELEM, []Set{s})
	return b.messages[0].Data[genHeader:]
}

var intervals = Set{Key: []Type{Token}, Value: []Type{Token}, Kind: Interval, Elements: []Element{
	{Key: TokenData(0x100), Last: TokenData(0x1ff), Value: TokenData(1)},
	{Key: TokenData(0x200), Last: TokenData(0x10000), Value: TokenData(2)},
}}

func TestIntervalsReadBackAsWritten(t *testing.T) {
	if diff := cmp.Diff(intervals.Elements, joinBounds(appendElements(nil, elementsMessage(intervals)))); diff != "" {
		t.Error(diff)
	}
}

func FuzzKernelMessages(f *testing.F) {
	f.Add([]byte(flowMessage(protoUDP, 0)))
	f.Add([]byte(elementsMessage(intervals)))
	f.Add([]byte(encodeSet(intervals)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if flow, ok := parseFlow(data); ok && (!flow.Client.IsValid() || !flow.Server.IsValid()) {
			t.Errorf("accepted %+v", flow)
		}
		table := Table{Sets: appendSet(nil, data)}
		for i := range table.Sets {
			table.Sets[i].Elements = joinBounds(appendElements(nil, data))
		}
		if !table.Matches(table) {
			t.Errorf("%+v differs from itself", table)
		}
	})
}
