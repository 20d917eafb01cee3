//go:build lab && linux

package agent

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/agent"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/test/process"
)

type services = map[string]*snapshot.NodeService

// door runs the agent's door in this process, to give it what compile never would.
func (n *node) door() (apply func(services), log *strings.Builder) {
	log, n.registry = new(strings.Builder), prometheus.NewRegistry()
	var d *agent.Door
	process.Check(n.t, n.Node.Do(func() (err error) {
		d, err = agent.New(agent.Options{Node: agent.Node{Name: "node-1"}, Log: slog.New(slog.NewTextHandler(log, nil)), Metrics: n.registry})
		return err
	}))
	n.t.Cleanup(d.Close)
	return func(changes services) {
		n.t.Helper()
		process.Check(n.t, n.Node.Do(func() error {
			d.Apply(changes)
			return d.Ready()
		}))
	}, log
}

// nodeService has the TCP port 1000, as a cluster IP and a node port.
func nodeService(name string, number int, addresses ...int) *snapshot.NodeService {
	s := &snapshot.NodeService{Namespace: "default", Name: name, Timeout: time.Hour, Frontends: []snapshot.Frontend{
		{Kind: snapshot.ClusterIP, Socket: snapshot.Socket{Addr: netip.AddrPortFrom(service{number: number}.ip4(), 1000)}},
		{Kind: snapshot.NodePort, Socket: snapshot.Socket{Addr: netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(30000+number))}},
	}}
	for i, address := range addresses {
		s.Pods = append(s.Pods, affinity.Pod{Name: fmt.Sprint("default/web-", i), Node: "node-1", State: affinity.Ready,
			Endpoints: []affinity.Endpoint{{Addr: v4.Pod(address), Ports: []affinity.Port{{Number: 8000}}}}})
	}
	return s
}

func TestRefusedServiceBlocksNoOther(t *testing.T) {
	n := newNode(t)
	n.runPods(0, 2)
	apply, log := n.door()
	tooLong := strings.Repeat("x", 300)
	apply(services{"default/a": nodeService("a", 0, 0), "default/" + tooLong: nodeService(tooLong, 1, 0), "default/z": nodeService("z", 2, 0)})
	from := caller{n.Clients, v4.Client(0)}
	from.call(t, tcp(service{}.ip4(), 1000))
	apply(services{"default/z": nodeService("z", 2, 1), "default/" + tooLong: nodeService(tooLong, 1, 1)})
	if got := from.call(t, tcp(service{number: 2}.ip4(), 1000)).pod; got != "web-1" || len(n.pins("a")) != 1 {
		t.Errorf("beside a refused Service, an update led to %s and left the pins %v", got, n.pins("a"))
	}
	if !strings.Contains(log.String(), `left to kube-proxy" service=default/xxx`) || strings.Contains(log.String(), "service=default/z") {
		t.Errorf("the log does not name just the refused Service:\n%s", log)
	}
	isCounted := func(refused int) {
		t.Helper()
		const name = "limpet_agent_refused_services"
		all, err := n.registry.Gather()
		process.Check(t, err)
		for _, family := range all {
			if got := family.GetMetric()[0].GetGauge().GetValue(); family.GetName() == name && got == float64(refused) {
				return
			}
		}
		t.Errorf("%s is not %d", name, refused)
	}
	isCounted(1)
	apply(services{"default/" + tooLong: nil})
	isCounted(0)
}

func TestUpdatesEndWhereAFreshStartDoes(t *testing.T) {
	n := newNode(t)
	apply, log := n.door()
	random, all := rand.New(rand.NewPCG(1, 2)), services{}
	for range 150 {
		changes := services{}
		for _, number := range random.Perm(8)[:1+random.IntN(3)] {
			s := nodeService(fmt.Sprint("s", number), number, random.Perm(12)[:random.IntN(4)]...)
			s.InternalLocal, s.ExternalLocal, s.Timeout = random.IntN(4) == 0, random.IntN(4) == 0, time.Duration(1+random.IntN(2))*time.Hour
			for i := range s.Pods {
				s.Pods[i].State, s.Pods[i].Node = affinity.State(random.IntN(3)), fmt.Sprint("node-", random.IntN(2))
			}
			name := "default/" + s.Name
			if random.IntN(6) == 0 {
				s = nil
			}
			changes[name], all[name] = s, s
		}
		apply(changes)
	}
	fresh := newSerialNode(t)
	applyFresh, _ := fresh.door()
	applyFresh(all)
	if diff := cmp.Diff(fresh.listing(), n.listing()); diff != "" || strings.Contains(log.String(), "refuse") {
		t.Errorf("(-fresh +updated):\n%s\n%s", diff, log)
	}
}

// The transaction is far larger than a socket's buffer, and a map's elements than an attribute.
func TestLargeTable(t *testing.T) {
	n := newNode(t)
	n.runPods(0, 1)
	many := make([]int, 3000)
	for i := range many {
		many[i] = i
	}
	all := services{"default/large": nodeService("large", 0, many...)}
	for i := 1; i <= 300; i++ {
		all[fmt.Sprint("default/s", i)] = nodeService(fmt.Sprint("s", i), i, 0)
	}
	for range 2 { // the second is a restart
		apply, log := n.door()
		if apply(all); !strings.Contains(log.String(), "services=301") {
			t.Errorf("the log says:\n%s", log)
		}
	}
	caller{n.Clients, v4.Client(0)}.call(t, tcp(service{number: 300}.ip4(), 1000))
}
