package forward

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
)

func otherThan(pod string) string { return map[string]string{"a": "b", "b": "a"}[pod] }

func TestEachRunChoosesAtRandom(t *testing.T) {
	chosen := map[string]bool{}
	for range 60 {
		c := start(t, Options{}, readyPods("a", "b", "c")...)
		pod := c.ask(dbPort)
		expect(t, "the other port's pod", c.ask(metricsPort), pod)
		c.waitFor("using " + pod + ", chosen at random among 3 ready pods")
		chosen[pod] = true
	}
	expect(t, "pods chosen in 60 runs", len(chosen), 3)
}

func TestStickyMovesOnceAndOnlyWhenItMust(t *testing.T) {
	c := start(t, Options{}, readyPods("a")...)
	open := c.sendTo(dbPort)
	expect(t, "at first", open.answer(), "a")
	c.set(readyPods("a", "b", "c", "d", "e", "f", "g")...)
	expect(t, "after a scale-up", c.ask(dbPort), "a")
	c.set(fakePod("a", affinity.Draining), fakePod("b", affinity.Ready))
	expect(t, "while it drains", c.ask(dbPort), "a")

	c.set(fakePod("a", affinity.NotReady), fakePod("b", affinity.Ready))
	expect(t, "after one failed probe", c.ask(metricsPort), "a")
	c.setClosed("a", dbPort, true)
	c.setClosed("a", metricsPort, true)
	expect(t, "once it refuses connections too", c.ask(metricsPort), "b")
	c.waitFor("service/db: moved from a to b, because a is not ready\n")
	expect(t, "the connection to the old pod", open.answer(), "")
	c.set(readyPods("a", "b")...)
	expect(t, "when it is back", c.ask(dbPort), "b")
}

func TestRefusedBytesReachTheNextPodWhole(t *testing.T) {
	t.Parallel()
	for _, balance := range []Balance{Sticky, RoundRobin, LeastConn} {
		c := start(t, Options{Balance: balance}, readyPods("a", "b")...)
		first := c.ask(dbPort)
		c.setClosed(first, dbPort, true)
		for range 4 {
			expect(t, string(balance), c.ask(dbPort), otherThan(first))
		}
	}
}

func TestAClosedPortDoesNotMoveTheOthers(t *testing.T) {
	t.Parallel()
	c := start(t, Options{}, readyPods("a", "b")...)
	pod := c.ask(dbPort)
	c.setClosed(pod, metricsPort, true)
	expect(t, "the closed port's answer", c.ask(metricsPort), "")
	c.waitFor("port 2 of " + pod + ": connection refused")
	expect(t, "the database's pod", c.ask(dbPort), pod)
}

func TestAPortThatHasWorkedIsWaitedFor(t *testing.T) {
	c := start(t, Options{}, readyPods("a")...)
	c.ask(dbPort)
	c.setClosed("a", dbPort, true)
	waiting := c.sendTo(dbPort)
	c.waitFor("connection refused; trying again")
	c.setClosed("a", dbPort, false)
	expect(t, "after the restart", waiting.answer(), "a")
}

func TestAnOutageMovesNothingButALostNodeDoes(t *testing.T) {
	t.Parallel()
	c := start(t, Options{Wait: tunnelLimit + time.Second}, readyPods("a", "b")...)
	pod := c.ask(dbPort)
	c.locked(func() { c.broken["a"], c.broken["b"] = io.ErrUnexpectedEOF, io.ErrUnexpectedEOF })
	expect(t, "during the outage", c.ask(dbPort), "")
	c.waitFor("gave up on a connection after 6s (--wait): cannot reach " + pod)
	c.locked(func() { clear(c.broken) })
	expect(t, "after it", c.ask(dbPort), pod)

	c = start(t, Options{}, readyPods("a", "b")...)
	pod = c.ask(dbPort)
	c.locked(func() { c.broken[pod] = errors.New("error dialing backend") })
	expect(t, "with one node lost", c.ask(dbPort), otherThan(pod))
	c.waitFor("because " + pod + " cannot be reached")
}

func TestStartWithoutAPodSaysWhy(t *testing.T) {
	c := &fakeCluster{t: t, ready: make(chan struct{})}
	_, err := Start(t.Context(), Options{Targets: []Target{{Name: "service/db", Ports: twoPorts, Source: c}}, Dialer: c, StartTimeout: time.Millisecond})
	expect(t, "the error", fmt.Sprint(err), "service/db: no ready pod: there is none, after 1ms (--pod-running-timeout)")
}

func TestLeastConnFillsTheEmptiestPod(t *testing.T) {
	c := start(t, Options{Balance: LeastConn}, readyPods("a", "b")...)
	counts := map[string]int{}
	for range 6 {
		counts[c.sendTo(dbPort).answer()]++
	}
	expect(t, "six connections", fmt.Sprint(counts), "map[a:3 b:3]")
	c.set(append(readyPods("a", "b", "c"), fakePod("d", affinity.Draining))...)
	for range 3 {
		expect(t, "after a scale-up", c.sendTo(dbPort).answer(), "c")
	}
}

func TestAPodWithoutThePortIsPassedOver(t *testing.T) {
	pods := readyPods("a", "b")
	pods[0].Endpoints[0].Ports = pods[0].Endpoints[0].Ports[:1]
	for range 10 {
		expect(t, "sticky", start(t, Options{}, pods...).ask(dbPort), "b")
	}
	c := start(t, Options{Balance: RoundRobin}, pods...)
	expect(t, "round-robin", c.ask(metricsPort)+c.ask(metricsPort), "bb")
}

func TestOutputThatNobodyReadsStopsNothing(t *testing.T) {
	r, w := io.Pipe()
	c := newConsole(Options{Out: w}, nil)
	for range 2 * maxQueued {
		c.say("a line")
	}
	if c.dropped.Load() == 0 {
		t.Error("no line was dropped")
	}
	r.Close()
	c.close()
}

func TestTextFromTheClusterStaysText(t *testing.T) {
	c := start(t, Options{}, readyPods("a")...)
	pod := fakePod("b", affinity.NotReady)
	pod.Status = "\x1b[2J\nForwarding from"
	c.set(append(readyPods("a"), pod)...)
	c.waitFor("b is \ufffd[2J Forwarding from\n")
}

func TestTheTableFitsTheScreen(t *testing.T) {
	c := start(t, Options{Screen: func() (int, int, bool) { return 21, 7, true }}, readyPods("a", "b", "c", "d")...)
	c.waitFor("\n  POD  STATUS  OPEN \n")
	c.waitFor("\nand 3 more\n")
}

func TestOptionsAtOdds(t *testing.T) {
	for want, opts := range map[string]Options{
		"--balance":                  {Balance: "random"},
		"--key names one pod":        {Key: "k", Balance: LeastConn},
		"--each-pod gives":           {Key: "k", EachPod: true},
		"add --each-pod":             {HostsFile: "hosts"},
		"with --address they share":  {HostsFile: "hosts", EachPod: true, Addresses: []string{"::1"}},
		"not an IP address or local": {Addresses: []string{"example.com"}},
	} {
		if err := opts.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", opts, err, want)
		}
	}
}
