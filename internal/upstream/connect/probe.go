package connect

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"limpet.dev/limpet/affinity"
)

// probeTimeout and maxProbes bound a look at a pod's ports.
const (
	probeTimeout = time.Second
	maxProbes    = 4
)

// Accepts reports whether a pod takes a connection. One without a TCP port
// cannot be asked, and gets the benefit of the doubt.
func Accepts(ctx context.Context, pod *affinity.Pod) bool {
	addrs := tcpAddrs(pod)
	return len(addrs) == 0 || anyAnswers(ctx, addrs)
}

// answersElsewhere reports whether another TCP port of the member takes a connection.
func answersElsewhere(ctx context.Context, m *affinity.Member, failed string) bool {
	pod := m.Pod()
	down, _ := pod.Addr(failed)
	return anyAnswers(ctx, slices.DeleteFunc(tcpAddrs(pod), func(a netip.AddrPort) bool { return a.Port() == down.Port() }))
}

func tcpAddrs(pod *affinity.Pod) (addrs []netip.AddrPort) {
	for _, e := range pod.Endpoints {
		for _, p := range e.Ports {
			if p.Protocol == affinity.TCP {
				addrs = append(addrs, netip.AddrPortFrom(e.Addr, p.Number))
			}
		}
	}
	return addrs
}

func anyAnswers(ctx context.Context, addrs []netip.AddrPort) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for _, addr := range addrs[:min(len(addrs), maxProbes)] {
		if conn, err := dial(ctx, addr, 0); err == nil {
			_ = conn.Close()
			return true
		}
	}
	return false
}
