package compile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
)

// maxListen bounds the sockets that one Service can make Limpet open.
const maxListen = 2048

// A PortRange includes both its ends.
type PortRange struct{ First, Last uint16 }

// ParsePortRange reads 1000 or 30000-30100.
func ParsePortRange(text string) (PortRange, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || last < first {
		return PortRange{}, fmt.Errorf("%.40q is not a port from 1 to 65535, or a rising range of them", text)
	}
	return PortRange{uint16(first), uint16(last)}, nil
}

// Contains reports whether the port is in the range.
func (r PortRange) Contains(port uint16) bool { return r.First <= port && port <= r.Last }

func (r PortRange) size() int { return int(r.Last-r.First) + 1 }

// A listenItem is one entry of the annotation listen.
type listenItem struct {
	listen   PortRange
	first    portRef // the Service's port for listen.First
	protocol affinity.Protocol
}

type streamPort struct {
	port     uint16
	protocol affinity.Protocol
}

func (p streamPort) String() string { return strconv.Itoa(int(p.port)) + "/" + p.protocol.String() }

func (p streamPort) claimBy(namespace string) ownership.Claim {
	return ownership.Claim{Namespace: namespace, Kind: ownership.Port, Name: p.String()}
}

// A listenRequest is an entry with the Service that has it.
type listenRequest struct {
	listenItem
	text    string
	service *service
	rank    int
}

const listenForms = "write entries such as 1000, 5004/udp, 2000:1000 (listen:service port) or 30000-30100/udp"

func parseListenItem(text string) (item listenItem, p *problem) {
	ports, protocol, named := strings.Cut(text, "/")
	if named {
		parse := oneOf(map[string]affinity.Protocol{"tcp": affinity.TCP, "udp": affinity.UDP})
		if item.protocol, p = parse(strings.ToLower(protocol)); p != nil {
			return item, p
		}
	}
	from, to, mapped := strings.Cut(ports, ":")
	if !mapped {
		to = from
	}
	var err error
	if item.listen, err = ParsePortRange(from); err != nil {
		return item, badValue(err.Error(), listenForms)
	}
	target, err := ParsePortRange(to)
	switch {
	case err != nil && item.listen.size() == 1 && len(validation.IsValidPortName(to)) == 0:
		item.first.name = to
	case err != nil:
		return item, badValue(err.Error(), listenForms)
	case target.size() != item.listen.size():
		return item, badValue(fmt.Sprintf("the two sides of %.40q differ in size", text), "map a range to one of the same size")
	}
	item.first.number = int32(target.First)
	return item, nil
}

// listenRequests reads a Service's listen annotation. A bad entry leaves the others open.
func (b *builder) listenRequests(s *service) (wanted []listenRequest) {
	n := s.notes()
	entries, _ := annotation(&b.reporter, n, AnnotationListen, func(text string) ([]string, *problem) {
		return strings.Split(strings.TrimSuffix(text, ","), ","), nil
	})
	for _, text := range entries {
		if item, p := parseListenItem(strings.TrimSpace(text)); p != nil {
			b.badValue(n.field(AnnotationListen), p)
		} else {
			wanted = append(wanted, listenRequest{listenItem: item, text: text, service: s})
		}
	}
	return wanted
}

// streams leaves each port with the namespace that holds it, and gives a free one to
// the first request for it, which is the oldest Service's.
func (b *builder) streams(wanted []listenRequest) {
	b.rankRequests(wanted)
	slices.SortStableFunc(wanted, func(x, y listenRequest) int { return cmp.Compare(x.rank, y.rank) })
	taken, opened := map[streamPort]finding.Ref{}, map[*service]int{}
	for _, r := range wanted {
		switch at := r.service.notes().field(AnnotationListen); {
		case opened[r.service]+r.listen.size() > maxListen:
			b.fail(CodeBadValue, at, fmt.Sprintf("%.40q would open more than %d ports for one Service", r.text, maxListen), "use a smaller range")
		case b.mayListen(r.listenItem, at, taken):
			opened[r.service] += r.listen.size()
			b.openStreams(r.service, r.listenItem, at, taken)
		}
	}
}

// rankRequests counts a range as held only if all its ports are, so that it cannot grow over a neighbour.
func (b *builder) rankRequests(wanted []listenRequest) {
	held := map[string]map[streamPort]int{} // by namespace
	for c, rank := range b.held {
		if c.Kind != ownership.Port {
			continue
		}
		if item, p := parseListenItem(c.Name); p == nil {
			if held[c.Namespace] == nil {
				held[c.Namespace] = map[streamPort]int{}
			}
			held[c.Namespace][streamPort{item.listen.First, item.protocol}] = rank
		}
	}
	for i := range wanted {
		r, count := &wanted[i], 0
		ranks := held[r.service.Namespace]
		for n := range min(r.listen.size(), maxListen) {
			if rank, ok := ranks[streamPort{r.listen.First + uint16(n), r.protocol}]; ok {
				r.rank, count = max(r.rank, rank), count+1
			}
		}
		if count == 0 {
			r.rank = ownership.New
		} else if count < r.listen.size() {
			r.rank = ownership.Edited
		}
	}
}

func (b *builder) mayListen(item listenItem, at field, taken map[streamPort]finding.Ref) bool {
	for i := range item.listen.size() {
		port := item.listen.First + uint16(i)
		allows := func(r PortRange) bool { return r.Contains(port) }
		if (len(b.opts.StreamPorts) > 0 || !b.opts.FromFiles) && !slices.ContainsFunc(b.opts.StreamPorts, allows) {
			b.fail(CodePortNotAllowed, at, fmt.Sprintf("port %d is outside Limpet's --stream-ports", port), "use a port within them, or have it added: streamPorts in the Helm chart")
			return false
		}
		if reserved := b.opts.Gateway.Ports; item.protocol == affinity.TCP && reserved != nil && reserved(port) {
			b.fail(CodePortNotAllowed, at, fmt.Sprintf("port %d is kept for Gateways by Limpet's --gateway-ports", port), "listen on another port, as in 2000:1000")
			return false
		}
		if owner, ok := taken[streamPort{port, item.protocol}]; ok {
			b.result.Claims.Add(streamPort{port, item.protocol}.claimBy(at.object.Namespace), false)
			b.fail(CodePortTaken, at, fmt.Sprintf("port %d/%s already belongs to %s", port, item.protocol, owner), "listen on another port, as in 2000:1000")
			return false
		}
	}
	return true
}

func (b *builder) openStreams(s *service, item listenItem, at field, taken map[streamPort]finding.Ref) {
	for i := range item.listen.size() {
		port := item.first
		port.number += int32(i)
		// Nobody lists a hundred media ports in a Service, but a lone unknown port is a slip.
		target, ok := b.target(s, port, item.protocol, item.listen.size() > 1, at)
		if !ok {
			return
		}
		listen := item.listen.First + uint16(i)
		taken[streamPort{listen, item.protocol}] = at.object
		b.result.Claims.Add(streamPort{listen, item.protocol}.claimBy(at.object.Namespace), true)
		b.snapshot.Streams = append(b.snapshot.Streams, snapshot.Stream{
			Owner: at.object, Listen: listen, Protocol: item.protocol, Target: target, ProxyProtocol: s.proxyProtocol,
		})
	}
}
