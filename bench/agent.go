//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"limpet.dev/limpet/bench/rig"
	"limpet.dev/limpet/internal/door/agent"
	"limpet.dev/limpet/internal/door/agent/netfilter"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/netlab"
	"limpet.dev/limpet/test/process"
)

func init() { rig.Register("agent", agentSuite) }

const agentPods, agentClients = 3, 200

// agentBench is a node with an API server. A node has one agent table, so
// whoever starts an agent removes the table when it is done.
type agentBench struct {
	lab     *netlab.Lab
	cluster *cluster.Cluster
}

func agentSuite(b *rig.B) {
	if !b.Wants("connections", "endpoint-change") {
		return
	}
	b.Version("kube-proxy", "kube-proxy", "--version")
	a := agentBench{netlab.Here(b), cluster.Start(b, cluster.Controllers())}
	var loads rig.Together
	b.Row(rig.Row{
		Name: "connections", Unit: "connections per CPU-second", Cold: true, Setup: a.startKubeProxy,
		Contenders: []rig.Contender{
			{Name: "Limpet", Start: func(b *rig.B) rig.Trial { return loads.Add(a.withAgent(b)) }},
			{Name: "kube-proxy", Start: func(b *rig.B) rig.Trial { return loads.Add(withoutAgent(b)) }},
		},
		Targets: []rig.Target{rig.AtLeast(0.95, "kube-proxy")},
	})
	many, few := b.Size(500, 50), b.Size(50, 5)
	label := func(services int) string { return fmt.Sprintf("Limpet, %d Services", services) }
	b.Row(rig.Row{
		Name: "endpoint-change", Unit: "CPU-microseconds per change", Cold: true,
		Contenders: []rig.Contender{{Name: label(many), Start: a.changes("many", 1, many)}, {Name: label(few), Start: a.changes("few", 1000, few)}},
		Targets:    []rig.Target{rig.AtMost(2, label(few))},
	})
}

func agentServiceIP(number int) netip.Addr { return cluster.Nth(cluster.ServiceRange, 256+number) }

func agentEndpoints(pods int) string {
	var endpoints []string
	for i := range pods {
		endpoints = append(endpoints, fmt.Sprintf(`{"addresses": ["%s"], "targetRef": {"kind": "Pod", "name": "pod-%d"}}`, netlab.IPv4.Pod(i), i))
	}
	return "[" + strings.Join(endpoints, ", ") + "]"
}

func (a agentBench) addServices(b *rig.B, namespace string, first, count int) {
	c := a.cluster.For(b)
	c.AddNamespace(namespace)
	var manifests strings.Builder
	for i := first; i < first+count; i++ {
		fmt.Fprintf(&manifests, `---
apiVersion: v1
kind: Service
metadata: {namespace: %[1]s, name: service-%[2]d, annotations: {limpet.dev/affinity: client-ip}}
spec: {clusterIP: %[3]s, sessionAffinity: ClientIP, ports: [{name: a, port: 1000}, {name: b, port: 1001}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: %[1]s, name: service-%[2]d, labels: {kubernetes.io/service-name: service-%[2]d}}
addressType: IPv4
ports: [{name: a, port: 8000}, {name: b, port: 8001}]
endpoints: %[4]s
`, namespace, i, agentServiceIP(i), agentEndpoints(agentPods))
	}
	c.Apply(manifests.String())
}

func (a agentBench) startAgent(b *rig.B, namespace string) *rig.Proxy {
	b.Cleanup(func() { _ = agent.Cleanup() })
	p := b.StartProxy(process.Limpet(b), "agent", "--admin=off", "--kubeconfig="+a.cluster.Kubeconfig, "--namespace="+namespace)
	p.WaitFor("msg=ready")
	for cpu := time.Duration(0); p.CPU()-cpu > 2*time.Millisecond; time.Sleep(300 * time.Millisecond) {
		cpu = p.CPU() // until the work of starting is over
	}
	return p
}

func (a agentBench) startKubeProxy(b *rig.B) {
	a.addServices(b, "traffic", 0, 1)
	b.Cleanup(func() { process.Run(b, "nft", "flush", "ruleset") })
	process.StartCmd(b, netlab.KubeProxy(b, a.cluster))
	process.Eventually(b, "kube-proxy's rules", func() bool {
		return strings.Contains(process.Run(b, "nft", "list", "ruleset"), agentServiceIP(0).String()+" . tcp . 1000 : goto service-")
	})
}

func (a agentBench) withAgent(b *rig.B) rig.Trial {
	a.startAgent(b, "traffic")
	trial := connections(b, a.lab)
	trial(0)
	kernel := netfilter.NewConn(agent.Table)
	defer kernel.Close()
	pins, err := kernel.Elements(netfilter.Set{Name: "pins4/traffic/service-0"})
	if b.Check(err); len(pins) != agentClients {
		b.Fatalf("the agent's table has %d pins", len(pins))
	}
	return trial
}

// withoutAgent is a second node, with a copy of kube-proxy's rules, so that both
// nodes can be loaded at the same time.
func withoutAgent(b *rig.B) rig.Trial {
	lab := netlab.New(b)
	load := lab.Node.Command(b, "nft", "-f", "-")
	load.Stdin = strings.NewReader(process.Run(b, "nft", "list table ip kube-proxy"))
	process.RunCmd(b, load)
	return connections(b, lab)
}

// connections times one thread that is both client and pod. On veth links the
// kernel does all the node's work in that thread too.
func connections(b *rig.B, lab *netlab.Lab) rig.Trial {
	lab.Node.Sysctl(b, "net/netfilter/nf_conntrack_tcp_timeout_close", "1") // or the table fills
	var listener int
	b.Check(lab.Pods.Do(func() (err error) {
		listener, err = blockingSocket()
		return err
	}))
	b.Cleanup(func() { unix.Close(listener) })
	b.Check(errors.Join(unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(listener, &unix.SockaddrInet4{Port: 8000}), unix.Listen(listener, 16)))
	return func(d time.Duration) (s rig.Sample) {
		b.Check(lab.Clients.Do(func() (err error) {
			s, err = connectFor(d, listener)
			return err
		}))
		return s
	}
}

// blockingSocket closes with a reset, which leaves no port waiting.
func blockingSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	return fd, unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

func connectFor(d time.Duration, listener int) (rig.Sample, error) {
	var podOf [agentClients][4]byte
	var before, after unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before)
	start, n := time.Now(), 0
	for ; err == nil && (n < agentClients || time.Since(start) < d); n++ {
		var pod [4]byte
		client := n % agentClients
		if pod, err = connectOnce(netlab.IPv4.Client(client), listener); err == nil && n >= agentClients && pod != podOf[client] {
			err = fmt.Errorf("client %d moved from %v to %v", client, podOf[client], pod)
		}
		podOf[client] = pod
	}
	err = errors.Join(err, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after))
	return rig.Sample{Value: float64(n) / time.Duration(after.Nano()-before.Nano()).Seconds(), Rate: float64(n) / time.Since(start).Seconds()}, err
}

func connectOnce(client netip.Addr, listener int) (pod [4]byte, err error) {
	fd, err := blockingSocket()
	if err != nil {
		return pod, err
	}
	// The client resets first. After the pod's reset, conntrack would send a port
	// that comes up again to the same pod, without asking any rule.
	accepted := -1
	defer func() {
		unix.Close(fd)
		unix.Close(accepted)
	}()
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: client.As4()}); err != nil {
		return pod, err
	}
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: agentServiceIP(0).As4(), Port: 1000}); err != nil {
		return pod, err
	}
	if accepted, _, err = unix.Accept(listener); err != nil {
		return pod, err
	}
	local, err := unix.Getsockname(accepted)
	if at, ok := local.(*unix.SockaddrInet4); ok {
		pod = at.Addr
	}
	return pod, err
}

// changes counts all that the agent spends, in the kernel too, while pods come and go in turn.
func (a agentBench) changes(namespace string, first, services int) func(*rig.B) rig.Trial {
	return func(b *rig.B) rig.Trial {
		a.addServices(b, namespace, first, services)
		kernel := netfilter.NewConn(agent.Table)
		b.Cleanup(kernel.Close)
		change := func(service, pods int) {
			was, err := kernel.Generation()
			b.Check(err)
			_, err = a.cluster.Client.DiscoveryV1().EndpointSlices(namespace).Patch(context.Background(), fmt.Sprint("service-", service),
				types.MergePatchType, []byte(`{"endpoints": `+agentEndpoints(pods)+`}`), metav1.PatchOptions{})
			for now, deadline := was, time.Now().Add(time.Minute); err == nil && now == was; time.Sleep(time.Millisecond) {
				if now, err = kernel.Generation(); time.Now().After(deadline) {
					err = errors.New("a change did not reach the kernel")
				}
			}
			b.Check(err)
		}
		return func(d time.Duration) (s rig.Sample) {
			b.Scope(func(b *rig.B) {
				p := a.startAgent(b, namespace)
				s = p.Measure(func() (n float64) {
					for start := time.Now(); time.Since(start) < d; n += 2 {
						service := first + int(n)/2*37%services // all over the table
						change(service, agentPods+1)
						change(service, agentPods)
					}
					return n
				})
			})
			return rig.Sample{Value: 1e6 / s.Value, RSS: s.RSS}
		}
	}
}
