//go:build lab && linux

package agent

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"limpet.dev/limpet/test/process"
)

func TestOnePodOnEveryPortAndAddress(t *testing.T) {
	n := newNode(t)
	web := service{pods: n.runPods(0, 3), spec: `externalIPs: [198.51.100.1, "2001:db8:1::1"]`,
		status: `loadBalancer: {ingress: [{ip: 203.0.113.1}, {ip: "2001:db8:2::1"}]}`}
	n.write(web)
	n.start()
	all4 := slices.Concat(threePorts(web.ip4()), web.nodePorts(v4.ForClients), threePorts(netip.MustParseAddr("198.51.100.1")), threePorts(netip.MustParseAddr("203.0.113.1")))
	all6 := slices.Concat(threePorts(web.ip6()), web.nodePorts(v6.ForClients), threePorts(netip.MustParseAddr("2001:db8:1::1")), threePorts(netip.MustParseAddr("2001:db8:2::1")))
	old4, old6 := clients(n.Lab, v4, 0, 60), clients(n.Lab, v6, 0, 60)
	before4, before6 := survey(t, old4, all4...), survey(t, old6, all6...)
	before4.spreadOver(t, "web-0", "web-1", "web-2")
	before6.spreadOver(t, "web-0", "web-1", "web-2")

	web.pods = append(web.pods, n.runPods(3, 6)...)
	n.write(web)
	survey(t, old4, all4...).stays(t, "after a scale-up", before4)
	survey(t, old6, all6...).stays(t, "after a scale-up", before6)
	survey(t, clients(n.Lab, v6, 100, 180), all6[0]).spreadOver(t, "web-0", "web-1", "web-2", "web-3", "web-4", "web-5")
	n.stop()
	survey(t, old4, all4...).stays(t, "with the agent stopped", before4)
}

func TestNodesAgree(t *testing.T) {
	var placed []map[netip.Addr]string
	for _, order := range [][]int{{0, 1, 2}, {2, 0, 1}} {
		n := newSerialNode(t)
		pods, web := n.runPods(0, 3), service{}
		for _, i := range order {
			web.pods = append(web.pods, pods[i])
		}
		n.write(web)
		n.start()
		pod := map[netip.Addr]string{}
		for from, at := range survey(t, clients(n.Lab, v4, 0, 50), tcp(web.ip4(), 1000)) {
			pod[from.from] = at
		}
		placed = append(placed, pod)
	}
	if fmt.Sprint(placed[0]) != fmt.Sprint(placed[1]) {
		t.Errorf("two nodes place clients differently:\n%v\n%v", placed[0], placed[1])
	}
}

// The pods change under the first connections, so that the hash alone would split them.
func TestFirstConnectionsAtOnce(t *testing.T) {
	n := newNode(t)
	pods := n.runPods(0, 6)
	web := service{pods: pods[:3]}
	n.write(web)
	n.start()
	done := make(chan struct{})
	var racers sync.WaitGroup
	racers.Go(func() {
		for i := 0; i < 20000; i++ {
			select {
			case <-done:
				return
			default:
			}
			var reached [3]string
			var calls sync.WaitGroup
			for j, p := range threePorts(web.ip4()) {
				calls.Go(func() {
					a, err := caller{n.Clients, v4.Client(i)}.try(p, patience)
					if reached[j] = a.pod; err != nil {
						t.Error(err)
					}
				})
			}
			if calls.Wait(); reached[0] != reached[1] || reached[0] != reached[2] {
				t.Errorf("client %d reached %v", i, reached)
				return
			}
		}
	})
	defer racers.Wait()
	defer close(done)
	for round := range 6 {
		churn := service{pods: slices.Clone(pods)}
		for i := range churn.pods {
			if i%3 == round%3 {
				churn.pods[i].conditions = "ready: false, serving: true, terminating: true"
			}
		}
		n.write(churn)
	}
}

func TestPodsAreKnownByName(t *testing.T) {
	for _, how := range []string{"running", "restarted"} {
		t.Run(how, func(t *testing.T) {
			n := newNode(t)
			web := service{pods: n.runPods(0, 3)}
			n.write(web)
			n.start()
			callers, ports := clients(n.Lab, v4, 0, 90), threePorts(web.ip4())
			before := survey(t, callers, ports...)
			followed, orphaned := before.on("web-0")[0].open(t, ports[2]), before.on("web-1")[0].open(t, ports[2])
			_, err := ask(followed, patience)
			process.Check(t, err)
			_, err = ask(orphaned, patience)
			process.Check(t, err)
			before.on("web-1")[1].open(t, ports[0]) // it outlives its pod, and must not pin its client to the stranger

			// web-0 returns elsewhere and web-1 dies. Strangers take both addresses, and no new clients.
			if how == "restarted" {
				n.agent.Kill()
				n.agent = nil
			}
			web.pods[0].stop()
			web.pods[1].stop()
			const draining = "ready: false, serving: true, terminating: true"
			web.pods = []pod{n.run(pod{name: "web-0", address: 7}), web.pods[2],
				n.run(pod{name: "stranger-0", address: 0, conditions: draining}), n.run(pod{name: "stranger-1", address: 1, conditions: draining})}
			if n.write(web); n.agent == nil {
				n.start()
			}
			n.waitForMetric("dropped_pins_total", len(before.on("web-1")))
			if left := len(n.pins("web")); left != len(callers)-len(before.on("web-1")) {
				t.Errorf("%d pins are left of %v", left, before.counts())
			}
			survey(t, slices.Concat(before.on("web-0"), before.on("web-2")), ports...).stays(t, "when web-0 had a new address", before)
			after := survey(t, callers, ports...)
			after.spreadOver(t, "web-0", "web-2")
			if a, err := ask(followed, patience); a.pod != "web-0" {
				t.Errorf("a UDP flow to web-0 now reaches %q, %v", a.pod, err)
			}
			if a, err := ask(orphaned, patience); a.pod != "web-0" && a.pod != "web-2" {
				t.Errorf("a UDP flow to the dead pod now reaches %q, %v", a.pod, err)
			}
			n.stop()
		})
	}
}

func TestPodStates(t *testing.T) {
	n := newNode(t)
	web := service{pods: n.runPods(0, 4)}
	n.write(web)
	n.start()
	callers, ports := clients(n.Lab, v4, 0, 80), threePorts(web.ip4())
	before := survey(t, callers, ports...)

	web.pods[0].conditions = "ready: false, serving: true, terminating: true"
	drain := manifest(`{apiVersion: v1, kind: Pod, metadata: {name: web-1, annotations: {limpet.dev/drain: "true"}}}` + "\n")
	n.write(web)
	n.write(web, drain)
	survey(t, callers, ports...).stays(t, "while two pods drained", before)
	survey(t, clients(n.Lab, v4, 100, 60), ports...).spreadOver(t, "web-2", "web-3")

	// A failed probe moves nobody. Of a pod that stays not ready, only the clients that call meanwhile move.
	web.pods[2].conditions = "ready: false"
	n.write(web, drain)
	calling, idle := before.on("web-2")[:5], before.on("web-2")[5:]
	survey(t, calling, ports...).stays(t, "right after a failed probe", before)
	process.Eventually(t, "the grace is over", func() bool { return len(survey(t, calling[:1], ports[0]).on("web-3")) == 1 })
	moved := survey(t, calling, ports...)
	moved.spreadOver(t, "web-3")
	n.waitForMetric("moves_total", len(calling))
	web.pods[2].conditions = ""
	n.write(web, drain)
	survey(t, calling, ports...).stays(t, "when their first pod was back", moved)
	survey(t, idle, ports...).stays(t, "after a failed probe", before)

	web.pods = web.pods[:2]
	n.write(web, drain)
	survey(t, clients(n.Lab, v4, 200, 60), ports...).spreadOver(t, "web-0", "web-1") // none is ready

	pods := web.pods
	web.pods = nil
	n.write(web)
	callers[0].isRefused(t, ports[0])
	early := callers[0].open(t, ports[2])
	if a, err := ask(early, silence); err == nil {
		t.Errorf("with no pods, UDP reached %s", a.pod)
	}
	web.pods = pods
	n.write(web)
	process.Eventually(t, "a flow from before the first pod to reach it", func() bool {
		_, err := ask(early, silence)
		return err == nil
	})
	n.stop()
}

func TestPortsDifferByPod(t *testing.T) {
	n := newNode(t)
	want := map[string][3]uint16{"web-0": {8000, 8001, 8002}, "web-1": {9001, 9000, 9002}, "web-2": {7000, 0, 7002}}
	web := service{}
	for i := range 3 {
		name := fmt.Sprint("web-", i)
		web.pods = append(web.pods, n.run(pod{name: name, address: i, ports: want[name]}))
	}
	n.write(web)
	n.start()
	n.agent.WaitFor(`pod \\"default/web-2\\" does not have port \\"b\\"`)
	callers, ports := clients(n.Lab, v4, 0, 60), threePorts(web.ip4())
	before := survey(t, callers, ports[0])
	before.spreadOver(t, "web-0", "web-1", "web-2")
	for from, pod := range before {
		for i, p := range ports {
			if a := from.call(t, p); a.port != want[a.pod][i] || a.pod != pod && want[pod][i] != 0 {
				t.Errorf("a client of %s reached %s:%d on %s", pod, a.pod, a.port, p.at)
			}
		}
	}
	survey(t, callers, ports[0]).stays(t, "after calling a port that their pod lacks", before)
}

func TestIdleTimeout(t *testing.T) {
	n := newNode(t)
	web := service{pods: n.runPods(0, 2)}
	n.write(web)
	n.start()
	callers, p := clients(n.Lab, v4, 0, 20), tcp(web.ip4(), 1000)
	before := survey(t, callers, p)
	busy := callers[0].open(t, p)

	web.annotations = "limpet.dev/affinity-timeout: 48h"
	n.write(web)
	process.Eventually(t, "idle pins to get the longer timeout", func() bool {
		return len(regexp.MustCompile(`expires [12]d`).FindAllString(n.nft("list", "map", "inet", "limpet", "pins4/default/web"), -1)) == len(callers)
	})
	survey(t, callers, p).stays(t, "when the timeout changed", before)

	web.annotations = "limpet.dev/affinity-timeout: 3s"
	n.write(web)
	process.Eventually(t, "idle pins to expire", func() bool { return len(n.pins("web")) <= 1 })
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		if pins := n.pins("web"); !slices.Equal(pins, []string{callers[0].from.String()}) {
			t.Fatalf("the pins are %v, want that of the silent, open connection", pins)
		}
	}
	busy.Close()
	process.Eventually(t, "the last pin to expire", func() bool { return len(n.pins("web")) == 0 })
	n.stop()
}

func TestFullPinMap(t *testing.T) {
	n := newNode(t)
	web, other := service{pods: n.runPods(0, 3)}, service{name: "other", number: 1, pods: n.runPods(10, 11)}
	n.write(web, other)
	n.start()
	old, ports := clients(n.Lab, v4, 0, 30), threePorts(web.ip4())
	before := survey(t, old, ports...)
	// The rest are pinned to a pod of their own, which then leaves.
	web.pods = append(web.pods, n.runPods(3, 5)...)
	n.write(web, other)
	token := regexp.MustCompile(`(\S+) \. tcp \. 1000 comment "default/web-4"`).FindStringSubmatch(n.nft("list", "map", "inet", "limpet", "targets4/default/web"))[1]
	var filler strings.Builder
	for i := range 65535 - len(old) {
		fmt.Fprintf(&filler, "172.16.%d.%d timeout 1h : %s,", i>>8, i&255, token)
	}
	file := filepath.Join(n.dir, "filler")
	process.Check(t, os.WriteFile(file, []byte("add element inet limpet pins4/default/web { "+filler.String()+" }\n"), 0o600))
	n.nft("-f", file)

	survey(t, clients(n.Lab, v4, 100, 100), ports...).spreadOver(t, "web-0", "web-1", "web-2", "web-3", "web-4")
	n.waitForMetric("unpinned_connections_total", 300)
	survey(t, old, ports...).stays(t, "with the map full", before)
	if old[0].call(t, tcp(other.ip4(), 1000)); len(n.pins("other")) != 1 {
		t.Error("another Service made no pin")
	}
	web.pods = web.pods[:4]
	n.write(web, other)
	n.waitForMetric(`pins{pool="default/web"}`, len(old))
	survey(t, old, ports...).stays(t, "after the map was emptied of a pod", before)
}
