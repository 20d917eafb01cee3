package native

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/compile/ir"
	"limpet.dev/limpet/internal/model/finding"
	"limpet.dev/limpet/internal/model/ownership"
	"limpet.dev/limpet/internal/model/snapshot"
)

// ListenOptions are what the operator allows the annotation listen.
type ListenOptions struct {
	// Allowed limits the ports. With none, files may use any, and a cluster none.
	Allowed   []PortRange
	FromFiles bool
	// Reserved, if set, reports whether a TCP port is kept for Gateways.
	Reserved func(port uint16) bool
}

// Allows reports whether the operator lets the port be opened.
func (o ListenOptions) Allows(port uint16) bool {
	return len(o.Allowed) == 0 && o.FromFiles || slices.ContainsFunc(o.Allowed, func(r PortRange) bool { return r.Contains(port) })
}

type listener struct {
	*ir.Model
	ListenOptions
	taken map[streamPort]finding.Ref
}

// Listen adds the streams that the Services, which are oldest first, ask for.
func Listen(m *ir.Model, services []*ir.Service, options ListenOptions) {
	l := listener{m, options, map[streamPort]finding.Ref{}}
	var wanted []listenRequest
	for _, s := range services {
		wanted = append(wanted, l.listenRequests(s)...)
	}
	l.streams(wanted)
}

// maxListen bounds the sockets that one Service can make Limpet open.
const maxListen = 2048

// A PortRange includes both its ends.
type PortRange struct{ First, Last uint16 }

// NoPorts is a list that is not empty, and allows no port.
var NoPorts = []PortRange{{}}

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
	first    ir.PortRef // the Service's port for listen.First
	protocol affinity.Protocol
}

type streamPort struct {
	number   uint16
	protocol affinity.Protocol
}

func (p streamPort) String() string { return strconv.Itoa(int(p.number)) + "/" + p.protocol.String() }

func (p streamPort) claimBy(namespace string) ownership.Claim {
	return ownership.Claim{Namespace: namespace, Kind: ownership.Port, Name: p.String()}
}

// A listenRequest is an entry with the Service that has it.
type listenRequest struct {
	listenItem
	text  string
	owner *ir.Service
	rank  int
}

const listenForms = "write entries such as 1000, 5004/udp, 2000:1000 (listen:service port) or 30000-30100/udp"

func parseListenItem(text string) (item listenItem, p *dialect.Problem) {
	ports, protocol, named := strings.Cut(text, "/")
	if named {
		parse := dialect.OneOf(map[string]affinity.Protocol{"tcp": affinity.TCP, "udp": affinity.UDP})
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
		return item, dialect.Bad(err.Error(), listenForms)
	}
	target, err := ParsePortRange(to)
	switch {
	case err != nil && item.listen.size() == 1 && len(validation.IsValidPortName(to)) == 0:
		item.first.Name = to
	case err != nil:
		return item, dialect.Bad(err.Error(), listenForms)
	case target.size() != item.listen.size():
		return item, dialect.Bad(fmt.Sprintf("the two sides of %.40q differ in size", text), "map a range to one of the same size")
	}
	item.first.Number = int32(target.First)
	return item, nil
}

func splitListen(text string) ([]string, *dialect.Problem) {
	return strings.Split(strings.TrimSuffix(text, ","), ","), nil
}

// listenRequests parses a Service's entries. A bad one leaves the others open.
func (l listener) listenRequests(s *ir.Service) (wanted []listenRequest) {
	for _, text := range s.Listen {
		if item, p := parseListenItem(strings.TrimSpace(text)); p != nil {
			l.BadValue(s.Field(AnnotationListen), p)
		} else {
			wanted = append(wanted, listenRequest{listenItem: item, text: text, owner: s})
		}
	}
	return wanted
}

// streams leaves each port with the namespace that holds it, and gives a free one to
// the first request for it, which is the oldest Service's.
func (l listener) streams(wanted []listenRequest) {
	l.rankRequests(wanted)
	slices.SortStableFunc(wanted, func(x, y listenRequest) int { return cmp.Compare(x.rank, y.rank) })
	opened := map[*ir.Service]int{}
	for _, r := range wanted {
		switch at := r.owner.Field(AnnotationListen); {
		case opened[r.owner]+r.listen.size() > maxListen:
			l.Fail(dialect.CodeBadValue, at, fmt.Sprintf("%.40q would open more than %d ports for one Service", r.text, maxListen), "use a smaller range")
		case l.mayListen(r.listenItem, at):
			opened[r.owner] += r.listen.size()
			l.openStreams(r.owner, r.listenItem, at)
		}
	}
}

// rankRequests counts a range as held only if all its ports are, so that it cannot grow over a neighbour.
func (l listener) rankRequests(wanted []listenRequest) {
	held := map[string]map[streamPort]int{} // by namespace
	for c, rank := range l.Held {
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
		ranks := held[r.owner.Namespace]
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

func (l listener) mayListen(item listenItem, at dialect.Field) bool {
	for i := range item.listen.size() {
		port := item.listen.First + uint16(i)
		if !l.Allows(port) {
			l.Fail(dialect.CodePortNotAllowed, at, fmt.Sprintf("port %d is outside Limpet's --stream-ports", port), "use a port within them, or have it added: streamPorts in the Helm chart")
			return false
		}
		if reserved := l.Reserved; item.protocol == affinity.TCP && reserved != nil && reserved(port) {
			l.Fail(dialect.CodePortNotAllowed, at, fmt.Sprintf("port %d is kept for Gateways by Limpet's --gateway-ports", port), "listen on another port, as in 2000:1000")
			return false
		}
		if owner, ok := l.taken[streamPort{port, item.protocol}]; ok {
			l.Outcome.Add(streamPort{port, item.protocol}.claimBy(at.Object.Namespace), false)
			l.Fail(dialect.CodePortTaken, at, fmt.Sprintf("port %d/%s already belongs to %s", port, item.protocol, owner), "listen on another port, as in 2000:1000")
			return false
		}
	}
	return true
}

func (l listener) openStreams(s *ir.Service, item listenItem, at dialect.Field) {
	for i := range item.listen.size() {
		port := item.first
		port.Number += int32(i)
		// Nobody lists a hundred media ports in a Service, but a lone unknown port is a typo.
		target, failed := l.Services.Target(s, port, item.protocol, item.listen.size() > 1, at)
		if failed != nil {
			return
		}
		listen := item.listen.First + uint16(i)
		l.taken[streamPort{listen, item.protocol}] = at.Object
		l.Outcome.Add(streamPort{listen, item.protocol}.claimBy(at.Object.Namespace), true)
		l.Streams = append(l.Streams, snapshot.Stream{
			Owner: at.Object, Listen: listen, Protocol: item.protocol, Target: target, ProxyProtocol: s.ProxyProtocol,
		})
	}
}
