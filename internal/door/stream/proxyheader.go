package stream

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/netio/clientaddr"
)

// proxyHeader returns the PROXY header of that version, or nil: version 1 has
// no form for UDP.
func proxyHeader(version uint8, protocol affinity.Protocol, client, local netip.AddrPort) []byte {
	if version == 0 || version == 1 && protocol != affinity.TCP {
		return nil
	}
	from, to := client.Addr(), local.Addr()
	name, family := "TCP4", byte(0x10)
	if !from.Is4() || !to.Is4() { // a header has one family
		from, to = netip.AddrFrom16(from.As16()), netip.AddrFrom16(to.As16())
		name, family = "TCP6", 0x20
	}
	if version == 1 {
		return fmt.Appendf(nil, "PROXY %s %s %s %d %d\r\n", name, from, to, client.Port(), local.Port())
	}
	const v2Proxy, stream, datagram = 0x21, 1, 2
	transport := byte(stream)
	if protocol == affinity.UDP {
		transport = datagram
	}
	b := append([]byte(clientaddr.V2Start), v2Proxy, family|transport, 0, byte(2*from.BitLen()/8+4))
	b = append(append(b, from.AsSlice()...), to.AsSlice()...)
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, client.Port()), local.Port())
}
