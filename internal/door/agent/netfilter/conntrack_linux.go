package netfilter

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/affinity"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_tcp.h.
const (
	ctGet, ctDelete = 1, 2

	ctOriginal, ctReply, ctProtoInfo, ctID, ctZone = 1, 2, 4, 12, 18
	ctTupleIP, ctTupleProto                        = 1, 2
	ctSource4, ctDest4, ctSource6, ctDest6         = 1, 2, 3, 4
	ctProtoNumber, ctSourcePort, ctDestPort        = 1, 2, 3
	ctInfoTCP, ctTCPState                          = 1, 1

	tcpEstablished, tcpCloseWait = 3, 5 // FIN_WAIT lies between
)

// Flows returns the flows that keep accepts. It holds no others in memory.
func (c *Conn) Flows(keep func(Flow) bool) (flows []Flow, err error) {
	err = c.query(message(unix.NFNL_SUBSYS_CTNETLINK, ctGet, unix.AF_UNSPEC, netlink.Dump, nil), func(a attributes) {
		if f, ok := parseFlow(a); ok && keep(f) {
			f.handle = none.putNested(ctOriginal, a.get(ctOriginal)).put(ctID, a.get(ctID))
			if zone := a.get(ctZone); zone != nil {
				f.handle = attributes(f.handle).put(ctZone, zone)
			}
			flows = append(flows, f)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("read the conntrack table: %w", err)
	}
	return flows, nil
}

// DeleteFlow removes a flow that [Conn.Flows] gave, unless it has ended since.
func (c *Conn) DeleteFlow(f Flow) error {
	if f.handle == nil {
		return errors.New("delete a flow: it is not from the kernel") // without a tuple, the request means all flows
	}
	request := message(unix.NFNL_SUBSYS_CTNETLINK, ctDelete, FamilyOf(f.Client.Addr()).nfproto(), netlink.Acknowledge, f.handle)
	if err := c.query(request, func(attributes) {}); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("delete the flow from %s to %s: %w", f.Client, f.Called, err)
	}
	return nil
}

func parseFlow(a attributes) (f Flow, ok bool) {
	original := a.get(ctOriginal)
	switch original.get(ctTupleProto, ctProtoNumber).number() {
	case protoTCP:
		state := a.get(ctProtoInfo, ctInfoTCP, ctTCPState).number()
		f.Protocol, f.Open = affinity.TCP, tcpEstablished <= state && state <= tcpCloseWait
	case protoUDP:
		f.Protocol, f.Open = affinity.UDP, true
	default:
		return Flow{}, false
	}
	f.Client, f.Called = parseTuple(original)
	f.Server, _ = parseTuple(a.get(ctReply))
	return f, f.Client.IsValid() && f.Called.IsValid() && f.Server.IsValid()
}

func parseTuple(a attributes) (source, dest netip.AddrPort) {
	var from, to netip.Addr
	for kind, value := range a.get(ctTupleIP).all() {
		switch kind {
		case ctSource4, ctSource6:
			from, _ = netip.AddrFromSlice(value)
		case ctDest4, ctDest6:
			to, _ = netip.AddrFromSlice(value)
		}
	}
	ports := a.get(ctTupleProto)
	return netip.AddrPortFrom(from, uint16(ports.get(ctSourcePort).number())), netip.AddrPortFrom(to, uint16(ports.get(ctDestPort).number()))
}
