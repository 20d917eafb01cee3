package gatewayapi

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// assignAddresses gives Gateways addresses of their own, if the operator has
// offered some. An address in a Gateway's status stays with it, so that no other
// Gateway's arrival, edit or removal moves it.
func (p *Plan) assignAddresses() {
	holders := map[netip.Addr]*gateway{}
	for _, g := range p.gateways {
		for _, addr := range g.publishedAddresses() {
			if holders[addr] == nil && p.offered(addr) {
				holders[addr] = g
			}
		}
	}
	var open []*gateway
	for _, g := range p.gateways {
		if !g.askForAddresses(holders) && g.served() && len(p.Addresses) > 0 {
			open = append(open, g)
		}
	}
	for _, g := range open {
		addr, ok := p.chooseAddress(g, holders)
		if !ok {
			g.noAddress = fail(g.subject, gatewayv1.GatewayReasonAddressNotAssigned, &problem{CodeUnavailable, "spec.addresses",
				"every address of --gateway-addresses is taken", "widen the range, or remove a Gateway"})
			continue
		}
		holders[addr], g.addresses = g, []netip.Addr{addr}
	}
}

func (p *Plan) offered(addr netip.Addr) bool {
	return slices.ContainsFunc(p.Addresses, func(r netip.Prefix) bool { return r.Contains(addr) && isHost(r, addr) })
}

// isHost leaves out a range's first and last address, which a subnet reserves.
func isHost(r netip.Prefix, addr netip.Addr) bool {
	return addr.BitLen()-r.Bits() < 2 || r.Contains(addr.Prev()) && r.Contains(addr.Next())
}

// StatusAddresses returns those in a Gateway's status.
func StatusAddresses(gateway *unstructured.Unstructured) (addresses []string) {
	field, _, _ := unstructured.NestedFieldNoCopy(gateway.Object, "status", "addresses")
	entries, _ := field.([]any)
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		value, _ := fields["value"].(string)
		addresses = append(addresses, value)
	}
	return addresses
}

func (g *gateway) publishedAddresses() (addrs []netip.Addr) {
	for _, value := range StatusAddresses(g.object) {
		if addr, err := netip.ParseAddr(value); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// askForAddresses reads spec.addresses, and reports whether it names any. A Gateway
// that cannot have them is not served elsewhere: it may be meant to be private.
func (g *gateway) askForAddresses(holders map[netip.Addr]*gateway) (named bool) {
	p := g.plan
	if !g.refused.none() {
		return false
	}
	for i, a := range g.spec.Addresses {
		field, kind := index("spec.addresses", i), or(a.Type, gatewayv1.IPAddressType)
		unusable := func(cause, fix string) {
			g.noAddress.add(fail(g.subject, gatewayv1.GatewayReasonAddressNotUsable, &problem{CodeUnavailable, field, cause, fix}))
		}
		addr, _ := netip.ParseAddr(a.Value)
		switch holder := holders[addr]; {
		case len(p.Addresses) == 0 && slices.Contains(p.Published, a.Value):
		case kind != gatewayv1.IPAddressType:
			g.refused.add(fail(g.subject, gatewayv1.GatewayReasonUnsupportedAddress, otherAddresses.at(field+".type", kind)))
		case a.Value == "":
			continue
		case !p.offered(addr):
			unusable(fmt.Sprintf("%.64q is not one of Limpet's addresses", a.Value), "remove it, or add it to --publish-address or --gateway-addresses")
		case holder != nil && holder != g:
			unusable(fmt.Sprintf("%s belongs to %s", addr, holder.ref), "use another address")
		case !slices.Contains(g.addresses, addr):
			g.addresses = append(g.addresses, addr)
		}
		named = true
	}
	if !g.served() {
		g.addresses = nil
	}
	for _, addr := range g.addresses {
		holders[addr] = g
	}
	return named
}

// chooseAddress returns the address that g has, or else the first free one from
// a place that its name decides, so that every replica chooses alike.
func (p *Plan) chooseAddress(g *gateway, holders map[netip.Addr]*gateway) (netip.Addr, bool) {
	for _, addr := range g.publishedAddresses() {
		if holders[addr] == g {
			return addr, true
		}
	}
	start := xxhash.Sum64String(g.ref.Namespace + "/" + g.ref.Name)
	for _, r := range p.Addresses {
		size := uint64(1) << min(r.Addr().BitLen()-r.Bits(), 32)
		for i := range size {
			if addr := nth(r, uint32((start+i)%size)); holders[addr] == nil && isHost(r, addr) {
				return addr, true
			}
		}
	}
	return netip.Addr{}, false
}

func nth(r netip.Prefix, n uint32) netip.Addr {
	bytes := r.Masked().Addr().AsSlice()
	tail := bytes[len(bytes)-4:]
	binary.BigEndian.PutUint32(tail, binary.BigEndian.Uint32(tail)|n)
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}
