package stream

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/upstream/connect"
	"limpet.dev/limpet/test/process"
)

func TestDatagramsKeepTheirSize(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.echoes(1)...)
		flow, buf := r.connect(udp, 0), make([]byte, 1<<16)
		process.Check(r, flow.(*net.UDPConn).SetWriteBuffer(1<<17))
		for _, size := range []int{0, 1, 1472, 9000} {
			sent := noise(0, size)
			_, err := flow.Write(sent)
			process.Check(r, err)
			if n, err := flow.Read(buf); err != nil || !bytes.Equal(buf[:n], append([]byte("app-0 "), sent...)) {
				r.Errorf("%d bytes came back as %d: %v", size, n, err)
			}
		}
	})
}

func TestSilentFlowsExpireAndBusyOnesDoNot(t *testing.T) {
	eachEngine(t, Options{FlowTimeout: 500 * time.Millisecond}, func(r *rig) {
		r.serve(r.echoes(1)...)
		busy := r.connect(udp, 0)
		r.ask(busy)
		r.ask(r.connect(udp, 0))
		member := r.pool.Members()[0]
		process.Eventually(r, "only the busy flow is left", func() bool { r.ask(busy); return member.Connections() == 1 })
		r.wantOpen(udp, 0)
		r.ask(busy)
	})
}

func TestAFloodOfFlowsEvictsOnlyItsLike(t *testing.T) {
	eachEngine(t, Options{MaxFlows: 16}, func(r *rig) {
		r.serve(r.echoes(1)...)
		establish := func() net.Conn {
			flow := r.connect(udp, 0)
			r.ask(flow)
			r.ask(flow)
			return flow
		}
		first := establish()
		for range 100 {
			r.ask(r.connect(udp, 0))
		}
		r.wantOpen(udp, 12)
		for range 13 {
			establish()
		}
		r.wantOpen(udp, 14) // had the first been evicted there would be room
		_, _ = r.connect(udp, 0).Write(nil)
		r.wantFailures(udp, overloaded, 1)
		r.ask(first)
	})
}

func TestAFlowGoesOnThroughAFailedProbe(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(3)
		r.pool = affinity.NewPool("ns/app", affinity.Options{Accepts: connect.Accepts})
		r.pools["ns/app"] = r.pool
		r.pool.Update(slices.Clone(pods))
		r.apply(streamTo(udp))
		flow := r.connect(udp, 0)
		first := r.ask(flow)
		if r.pool.Update(withState(pods, first, affinity.NotReady)); r.ask(flow) != first {
			r.Error("the flow left its pod")
		}
	})
}

func TestAFlowLeavesAPodThatCannotServe(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(3)
		r.pool.Update(slices.Clone(pods))
		s := streamTo(udp)
		s.Target.DrainTimeout = time.Hour
		r.apply(s)
		flow := r.connect(udp, 0)
		first := r.ask(flow)
		if r.pool.Update(withState(pods, first, affinity.Draining)); r.ask(flow) != first {
			r.Error("the flow left a draining pod")
		}
		r.pool.Update(withState(pods, first, affinity.NotReady))
		second := r.ask(flow)
		if second == first {
			r.Fatal("the flow stayed on a pod that is not ready")
		}
		r.pool.Update(without(without(pods, first), second))
		r.wantOpen(udp, 0)
		if third := r.ask(flow); third == second {
			r.Error("the flow stayed on a pod that has gone")
		}
	})
}

func TestANewFlowPassesOverAPodWithoutThePort(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(2)
		pods[0].Endpoints[0].Ports = pods[0].Endpoints[0].Ports[:1]
		r.serve(pods...)
		for i := range 10 {
			if got := r.ask(r.connect(udp, i)); got != "app-1" {
				r.Errorf("got %s", got)
			}
		}
	})
}

func TestAClosedUDPPortMovesNoSession(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(2)
		// A connected socket takes nothing from others, and keeps the port from other tests.
		closed, err := r.dial(udp, loopback, netip.AddrPortFrom(loopback, pods[1].Endpoints[0].Ports[1].Number))
		process.Check(r, err)
		pods[0].Endpoints[0].Ports[1].Number = uint16(closed.LocalAddr().(*net.UDPAddr).Port)
		r.serve(pods[0])
		conn, flow := r.connect(tcp, 0), r.connect(udp, 0)
		r.ask(conn)
		r.pool.Update(pods)
		for i := range 6 {
			_, _ = flow.Write([]byte("anyone?"))
			r.wantFailures(udp, unreachable, float64(i+1))
		}
		if r.ask(conn) != "app-0" || r.ask(r.connect(tcp, 0)) != "app-0" {
			r.Error("the session moved")
		}
	})
}
