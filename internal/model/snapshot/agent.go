package snapshot

import (
	"net/netip"
	"time"

	"limpet.dev/limpet/affinity"
)

// A NodeService is a Service as the node agent serves it. The kernel stands in
// for its pool, so it holds its pods, and is replaced when they change.
type NodeService struct {
	Namespace, Name string
	Timeout         time.Duration
	// No two frontends of any Services have the same address and protocol. Within
	// a Service, a family, port number and protocol lead to one PortName.
	Frontends []Frontend
	// InternalLocal and ExternalLocal are the Local traffic policies.
	InternalLocal, ExternalLocal bool
	// SourceRanges, if there are any, hold the clients that may use a LoadBalancer frontend.
	SourceRanges []netip.Prefix
	Pods         []affinity.Pod
}

// A Frontend is one way for a client to call a Service's port.
type Frontend struct {
	Kind FrontendKind
	Socket
	// PortName is the name that the port has on the pods; see [affinity.Port].
	PortName string
}

// A Socket is where clients connect. A node port has its family's unspecified address.
type Socket struct {
	Addr     netip.AddrPort
	Protocol affinity.Protocol
}

// FrontendKind says which field of a Service gave a [Frontend].
type FrontendKind uint8

// The kinds of frontend. Where Services claim one socket, the lesser kind wins.
const (
	ClusterIP FrontendKind = iota
	NodePort
	LoadBalancer
	ExternalIP
)
