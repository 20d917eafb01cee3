package stream

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/test/process"
)

const tcp, udp = affinity.TCP, affinity.UDP

func TestOneClientGetsOnePodOnEveryProtocol(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(6)
		r.serve(pods[:3]...)
		first, clients := map[int]string{}, map[string]int{}
		for i := range 60 {
			first[i] = r.ask(r.connect(affinity.Protocol(i%2), i))
			clients[first[i]]++
		}
		if len(clients) != 3 || clients["app-0"] < 10 || clients["app-1"] < 10 || clients["app-2"] < 10 {
			r.Errorf("60 clients are spread as %v", clients)
		}
		r.pool.Update(pods)
		for i, want := range first {
			if overTCP, overUDP := r.ask(r.connect(tcp, i)), r.ask(r.connect(udp, i)); overTCP != want || overUDP != want {
				r.Errorf("client %d had %s, and after a scale-up %s over TCP and %s over UDP", i, want, overTCP, overUDP)
			}
		}
	})
}

func TestWithoutAffinityConnectionsAreBalanced(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.pool.Update(r.echoes(3))
		s := streamTo(tcp)
		s.Target.Policy = snapshot.Policy{}
		r.apply(s)
		got := map[string]int{}
		for range 9 {
			got[r.ask(r.connect(tcp, 0))]++
		}
		if got["app-0"] != 3 || got["app-1"] != 3 || got["app-2"] != 3 {
			r.Errorf("nine connections went to %v", got)
		}
	})
}

func TestPortsFollowTheSnapshot(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.echoes(1)...)
		conn, flow := r.connect(tcp, 0), r.connect(udp, 0)
		r.ask(conn)
		r.ask(flow)
		r.apply(streamTo(tcp), streamTo(udp))
		r.wantOpen(udp, 1)

		other := streamTo(udp)
		other.Target.Pool = "ns/other"
		r.pools.Pool("ns/other").Update([]affinity.Pod{r.pod("other", nil)})
		r.apply(streamTo(tcp), other)
		process.Eventually(r, "the flow leads to the port's new pool", func() bool {
			_ = flow.SetDeadline(time.Now().Add(time.Second))
			pod, _ := ask(flow)
			return pod == "other"
		})

		addr := r.addr(tcp)
		r.apply()
		if _, err := r.dial(tcp, loopback, addr); err == nil {
			r.Error("a removed port takes connections")
		}
		r.ask(conn)
		families, _ := r.registry.Gather()
		for _, family := range families {
			if family.GetName() != "limpet_client_address_doubts_total" { // which has no pool
				r.Errorf("metrics are left of pools without ports: %v", family)
			}
		}
	})
}

func TestABusyPortIsReportedAndTriedAgain(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.pool.Update(r.echoes(1))
		occupant, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()})
		process.Check(r, err)
		defer occupant.Close()
		busy := streamTo(tcp)
		busy.Listen = clientaddr.AddrOf(occupant.Addr()).Port()
		s := &snapshot.Snapshot{Streams: []snapshot.Stream{busy, streamTo(udp)}}
		findings := r.Apply(s)
		if len(findings) != 1 || !strings.HasPrefix(findings[0].String(), "Service ns/app: metadata.annotations[limpet.dev/listen]: port ") {
			r.Fatalf("findings: %v", findings)
		}
		r.ask(r.connect(udp, 0))
		process.Check(r, occupant.Close())
		process.Eventually(r, "the port opens", func() bool { return len(r.Apply(s)) == 0 })
		conn, err := r.dial(tcp, loopback, clientaddr.AddrOf(occupant.Addr()))
		process.Check(r, err)
		r.ask(conn)
	})
}

func TestAMoveClosesTheOldPodsConnectionsAndFlows(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.echoes(2)...)
		conn, flow, bystander := r.connect(tcp, 0), r.connect(udp, 0), r.connect(tcp, 1)
		from := r.ask(conn)
		r.ask(flow)
		r.ask(bystander)
		to := map[string]string{"app-0": "app-1", "app-1": "app-0"}[from]
		process.Check(r, r.pool.MovePin(r.Context(), affinity.AddrKey(loopback), "ns/"+to))
		r.wantCut(conn)
		r.wantOpen(udp, 0)
		if got := r.ask(flow); got != to {
			r.Errorf("datagrams reach %s, want %s", got, to)
		}
		r.ask(bystander)
	})
}

func TestConnectionsOutliveTheirPodByTheDrainTimeout(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.pool.Update(r.echoes(1))
		var conns []net.Conn
		for _, timeout := range []time.Duration{time.Hour, 20 * time.Millisecond} {
			s := streamTo(tcp)
			s.Target.DrainTimeout = timeout
			r.apply(s)
			conns = append(conns, r.connect(tcp, 0))
			r.ask(conns[len(conns)-1])
		}
		r.pool.Update(nil)
		r.wantCut(conns[1])
		r.ask(conns[0])
		r.wantRefused(1, "")
		r.wantFailures(tcp, noPod, 1)
	})
}

func TestAPodThatKeepsRefusingLosesItsSession(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(2)
		r.serve(pods[0])
		r.ask(r.connect(tcp, 0))
		dead := pods[0]
		dead.Endpoints = []affinity.Endpoint{{Addr: loopback, Ports: []affinity.Port{{Name: "tcp", Number: r.refusingPort()}}}}

		alsoElsewhere := dead
		alsoElsewhere.Endpoints = []affinity.Endpoint{{Addr: loopback, Ports: append(slices.Clone(dead.Endpoints[0].Ports),
			affinity.Port{Name: "other", Number: pods[0].Endpoints[0].Ports[0].Number})}}
		r.pool.Update([]affinity.Pod{alsoElsewhere, pods[1]})
		r.wantRefused(0, "") // one port is down, and the session stays
		r.wantFailures(tcp, unreachable, 1)

		r.pool.Update([]affinity.Pod{dead, pods[1]})
		if got := r.ask(r.connect(tcp, 0)); got != "app-1" {
			r.Errorf("got %s", got)
		}
	})
}

func TestAWaitingClientHoldsUpNoOther(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.echoes(2)
		r.pool.Update(slices.Clone(pods))
		streams := []snapshot.Stream{streamTo(tcp), streamTo(udp)}
		for i := range streams {
			streams[i].Target.Policy.OnFailure, streams[i].Target.Policy.Wait = affinity.WaitOnFailure, time.Hour
		}
		r.apply(streams...)
		own := r.ask(r.connect(tcp, 0))
		r.pool.Update(withState(pods, own, affinity.NotReady))
		answers := make(chan string, 2)
		for _, conn := range []net.Conn{r.connect(tcp, 0), r.connect(udp, 0)} {
			go func() { pod, _ := ask(conn); answers <- pod }()
		}
		process.Eventually(r, "both wait", func() bool { return r.pool.Stats().Waiting == 2 })
		r.ask(r.connect(udp, 1))
		r.ask(r.connect(tcp, 1))
		r.pool.Update(pods)
		if a, b := <-answers, <-answers; a != own || b != own {
			r.Errorf("the client that waited for %s got %q and %q", own, a, b)
		}
	})
}

func TestAFloodOfConnectionsLeavesRoomForOtherPools(t *testing.T) {
	eachEngine(t, Options{MaxConnections: 16}, func(r *rig) {
		pods := r.echoes(1)
		r.pools.Pool("ns/other").Update(slices.Clone(pods))
		r.serve(pods...)
		var flood []net.Conn
		for i := range 14 {
			flood = append(flood, r.connect(tcp, 0))
			r.ask(flood[i])
		}
		r.wantRefused(0, "")
		r.wantFailures(tcp, overloaded, 1)
		r.ask(flood[0])
		process.Check(r, flood[1].Close())
		r.wantOpen(tcp, 13)
		r.ask(r.connect(tcp, 0))

		other := streamTo(tcp)
		other.Target.Pool = "ns/other"
		r.apply(other)
		r.ask(r.connect(tcp, 0))
	})
}

func TestShutdownWaitsForConnections(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.echoes(1)...)
		conn, flow := r.connect(tcp, 0), r.connect(udp, 0)
		r.ask(conn)
		done := make(chan error)
		go func() { done <- r.Shutdown(context.Background()) }()
		process.Eventually(r, "the port closes", func() bool { return !r.addr(tcp).IsValid() })
		r.ask(conn)
		r.ask(flow)
		process.Check(r, conn.Close())
		process.Check(r, <-done)
	})
}

func TestShutdownCutsConnectionsAtItsDeadline(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.serve(r.echoes(1)...)
		conn := r.connect(tcp, 0)
		r.ask(conn)
		ctx, cancel := context.WithTimeout(r.Context(), time.Millisecond)
		defer cancel()
		if err := r.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("got %v", err)
		}
		r.wantCut(conn)
	})
}
