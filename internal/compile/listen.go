package compile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/finding"
	"limpet.dev/limpet/internal/snapshot"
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
		return item, &problem{err.Error(), listenForms}
	}
	target, err := ParsePortRange(to)
	switch {
	case err != nil && item.listen.size() == 1 && len(validation.IsValidPortName(to)) == 0:
		item.first.name = to
	case err != nil:
		return item, &problem{err.Error(), listenForms}
	case target.size() != item.listen.size():
		return item, &problem{fmt.Sprintf("the two sides of %.40q differ in size", text), "map a range to one of the same size"}
	}
	item.first.number = int32(target.First)
	return item, nil
}

// streams compiles a Service's listen annotation. A bad entry leaves the others open.
func (b *builder) streams(s *service, taken map[streamPort]finding.Ref) {
	n := s.notes()
	entries, _ := annotation(&b.reporter, n, AnnotationListen, func(text string) ([]string, *problem) {
		return strings.Split(strings.TrimSuffix(text, ","), ","), nil
	})
	at, total := n.field(AnnotationListen), 0
	for _, text := range entries {
		item, p := parseListenItem(strings.TrimSpace(text))
		switch {
		case p != nil:
			b.badValue(at, p)
		case total+item.listen.size() > maxListen:
			b.fail(CodeBadValue, at, fmt.Sprintf("%.40q would open more than %d ports for one Service", text, maxListen), "use a smaller range")
		case b.mayListen(item, at, taken):
			total += item.listen.size()
			b.openStreams(s, item, at, taken)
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
		b.snapshot.Streams = append(b.snapshot.Streams, snapshot.Stream{
			Owner: at.object, Listen: listen, Protocol: item.protocol, Target: target, ProxyProtocol: s.proxyProtocol,
		})
	}
}
