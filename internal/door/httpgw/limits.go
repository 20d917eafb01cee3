package httpgw

import (
	"cmp"

	"limpet.dev/limpet/internal/door/httpgw/http2"
	"limpet.dev/limpet/internal/door/httpgw/relay"
	"limpet.dev/limpet/internal/limits/budget"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	// What a peer can make each of these hold.
	memoryPerHandshake = 256 << 10
	memoryPerHTTP2     = 64 << 10

	// An HTTP/2 client may send a quarter of its connection's memory ahead, up to this.
	maxUploadWindow = 1 << 20
)

// limits are what a door makes of its options and its share of the process.
type limits struct {
	connections int
	// How many slots a TLS handshake and an HTTP/2 connection take: one, unless memory is short.
	handshakeWeight, http2Weight int
	streams                      int
	worker                       relay.Limits
}

func limitsFor(opts Options, b budget.Budget, workers int) limits {
	connections := cmp.Or(opts.MaxConnections, b.HTTPConnections)
	perSlot := max(b.HTTPMemory/int64(connections), budget.HTTPConnection)
	streams := int(min(int64(connections), b.HTTPMemory/relay.StreamMemory)) // each may need a connection to a pod
	return limits{
		connections:     connections,
		handshakeWeight: int((memoryPerHandshake-1)/perSlot + 1),
		http2Weight:     int((memoryPerHTTP2-1)/perSlot + 1),
		streams:         max(streams, 2*http2.MaxStreams),
		worker: relay.Limits{
			Connections: connections/workers + 1,
			Window:      int(min(perSlot/4, maxUploadWindow)), Buffers: b.HTTPBuffers / workers,
			Disk:  relay.NewDisk(opts.BodyDir, cmp.Or(opts.BodyLimit, DefaultBodyLimit), opts.Log),
			Head:  cmp.Or(opts.HeaderTimeout, DefaultHeaderTimeout),
			Idle:  cmp.Or(opts.IdleTimeout, DefaultIdleTimeout),
			Stall: cmp.Or(opts.StallTimeout, DefaultStallTimeout),
		},
	}
}

func servesSeveralPools(s *snapshot.Snapshot) bool {
	first := ""
	other := func(site *snapshot.Site) bool {
		for _, host := range site.Hosts {
			for _, rule := range host.Rules {
				for i := range rule.Backends {
					pool := rule.Backends[i].Pool
					if first = cmp.Or(first, pool); pool != "" && pool != first {
						return true
					}
				}
			}
		}
		return false
	}
	for i := range s.Listeners {
		if other(&s.Listeners[i].Site) {
			return true
		}
	}
	return other(&s.Site)
}
