package gatewayapi

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/ownership"
)

// A socket is where a listener is served. Without an address Gateways share it;
// the zero value is the pair --http and --https.
type socket struct {
	addr     netip.Addr
	port     uint16
	protocol affinity.Protocol
}

func (s socket) addrPort() netip.AddrPort { return netip.AddrPortFrom(s.addr, s.port) }

// placeListeners gives each listener its sockets, as far as the operator allows. A
// port that Gateways share keeps the protocol that it has, else takes the oldest's.
func (p *Plan) placeListeners() {
	var listeners []*listener
	for _, g := range p.gateways {
		for _, l := range g.listeners {
			if g.served() && l.refused.none() {
				listeners = append(listeners, l)
			}
		}
	}
	slices.SortStableFunc(listeners, func(a, b *listener) int { return cmp.Compare(p.model.Held.Of(a.claim()), p.model.Held.Of(b.claim())) })
	first := map[socket]*listener{}
	for _, l := range listeners {
		sockets, unavailable := p.socketsOf(l)
		if unavailable == nil && !l.speaksHTTP() && sockets[0] != (socket{}) {
			unavailable = p.takePort(l)
		}
		if unavailable != nil {
			l.refuse(gatewayv1.ListenerReasonPortUnavailable, unavailable)
			continue
		}
		s := sockets[0]
		if first[s] == nil {
			first[s] = l
		}
		fits := s == (socket{}) || first[s] == l || first[s].Protocol == l.Protocol && l.hasHosts()
		if s.port != 0 && (!s.addr.IsValid() || !l.speaksHTTP()) {
			p.model.Outcome.Add(l.claim(), fits)
		}
		if !fits {
			l.conflictWith(first[s], gatewayv1.ListenerReasonProtocolConflict, fmt.Sprintf("protocol %s, and came first", first[s].Protocol), "use another port")
			continue
		}
		l.sockets = sockets
	}
}

func (l *listener) claim() ownership.Claim {
	if !l.speaksHTTP() {
		return ownership.Claim{Namespace: l.owner.ref.Namespace, Kind: ownership.Port, Name: fmt.Sprintf("%d/%s", l.Port, l.transport())}
	}
	return ownership.Claim{Namespace: l.owner.ref.Namespace, Kind: ownership.Listener, Name: fmt.Sprintf("%d/%s", l.Port, l.Protocol)}
}

func (p *Plan) socketsOf(l *listener) ([]socket, *problem) {
	port, own := uint16(l.Port), l.gateway.addresses
	door, flag, standard := p.HTTP, "--http", uint16(80)
	if l.hasSNI() {
		door, flag, standard = p.HTTPS, "--https", 443
	}
	unavailable := func(cause, fix string) ([]socket, *problem) {
		return nil, &problem{CodeUnavailable, l.field + ".port", cause, fix}
	}
	tcp, onStandard := l.transport() == affinity.TCP, l.hasHosts() && port == standard
	onDoor := len(own) == 0 && l.hasHosts() && (port == standard || p.fromFiles && port == door.Port)
	switch {
	case onDoor && door.Off:
		return unavailable(flag+" is off", "give limpet serve an address for "+flag)
	case onDoor:
		return []socket{{}}, nil
	case onStandard:
	case !l.speaksHTTP() && (p.StreamPorts == nil || !p.StreamPorts(port)):
		return unavailable(fmt.Sprintf("port %d is outside Limpet's --stream-ports", port), "use a port within them, or have it added: streamPorts in the Helm chart")
	case l.speaksHTTP() && (p.Ports == nil || !p.Ports(port)):
		return unavailable(fmt.Sprintf("Gateways may not open port %d", port),
			fmt.Sprintf("use port %d, which is served on %s, or add %d to --gateway-ports", standard, flag, port))
	case len(own) == 0 && tcp && (port == p.HTTP.Port || port == p.HTTPS.Port):
		fix := "use another port"
		if l.hasHosts() {
			fix = fmt.Sprintf("use port %d, which is served on %s", standard, flag)
		}
		return unavailable(fmt.Sprintf("--http or --https listens on port %d", port), fix)
	}
	if len(own) == 0 {
		return []socket{{port: port, protocol: l.transport()}}, nil
	}
	var sockets []socket
	for _, addr := range own {
		sockets = append(sockets, socket{addr, port, l.transport()})
	}
	return sockets, nil
}
