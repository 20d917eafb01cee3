package agent

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	nf "limpet.dev/limpet/internal/door/agent/netfilter"
)

func TestReview(t *testing.T) {
	p := Node{}.plan(testService(testPod("a", affinity.Ready, "10.244.0.1"), testPod("b", affinity.Draining, "10.244.0.2"),
		testPod("sick", affinity.NotReady, "10.244.0.3")))
	const a, b, sick, nobody = "10.244.0.1", "10.244.0.2", "10.244.0.3", "10.244.0.9"
	refresh := tasks{refresh: true}
	for _, c := range []struct {
		name     string
		tasks    tasks
		pin      string
		life     time.Duration
		protocol affinity.Protocol
		flowTo   string
		want     string
	}{
		{name: "idle", tasks: refresh, pin: "a", life: time.Minute},
		{name: "open connection", tasks: refresh, pin: "b", life: time.Minute, flowTo: b, want: "renew 1h4m16s"},
		{name: "connection to another pod", tasks: refresh, pin: "a", life: time.Minute, flowTo: b},
		{name: "UDP to another pod", pin: "a", protocol: affinity.UDP, flowTo: b, want: "stale"},
		{name: "UDP to its pod", pin: "a", protocol: affinity.UDP, flowTo: a},
		{name: "UDP to a pod that is not ready", pin: "sick", protocol: affinity.UDP, flowTo: sick, want: "stale"},
		{name: "UDP to a stranger", pin: "gone", protocol: affinity.UDP, flowTo: a, want: "stale drop"},
		{name: "UDP to nobody", protocol: affinity.UDP, flowTo: nobody, want: "stale"},
		{name: "UDP without a pin", protocol: affinity.UDP, flowTo: a},
		{name: "connection without a pin", tasks: refresh, flowTo: a},
		{name: "connection and a new map", tasks: tasks{adopt: true}, flowTo: a, want: "renew 1h4m16s"},
		{name: "connection to nobody and a new map", tasks: tasks{adopt: true}, flowTo: nobody},
		{name: "shorter timeout", pin: "a", life: 3 * time.Hour, want: "renew 1h0m0s"},
		{name: "longer timeout", tasks: tasks{extend: 30 * time.Minute}, pin: "a", life: time.Minute, want: "renew 31m0s"},
		{name: "longer timeout and used since", tasks: tasks{extend: 30 * time.Minute}, pin: "a", life: 59 * time.Minute, want: "renew 1h0m0s"},
	} {
		t.Run(c.name, func(t *testing.T) {
			client, pins := netip.MustParseAddrPort("192.0.2.1:1234"), map[netip.Addr]nf.Element{}
			if c.pin != "" {
				pins[client.Addr()] = nf.Element{Value: nf.TokenData(uint32(affinity.IDOf("shop/"+c.pin) >> 32)), Life: c.life}
			}
			var calls []call
			if c.flowTo != "" {
				calls = []call{{nf.Flow{Protocol: c.protocol, Client: client, Server: netip.MustParseAddrPort(c.flowTo + ":8080")}, c.protocol.String()}}
			}
			o := p.stacks[nf.IPv4].review(p, c.tasks, pins, calls)
			got := strings.Repeat("stale ", len(o.stale)) + strings.Repeat("drop ", len(o.drop))
			for _, pin := range o.renew {
				got += fmt.Sprint("renew ", pin.Life)
			}
			if got = strings.TrimSpace(got); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestOnlyLossesNeedAPurge(t *testing.T) {
	a, b := testPod("a", affinity.Ready, "10.244.0.1"), testPod("b", affinity.Ready, "10.244.0.2")
	for name, c := range map[string]struct {
		before, after []affinity.Pod
		purge         bool
	}{
		"scale-up":       {[]affinity.Pod{a}, []affinity.Pod{a, b}, false},
		"drain":          {[]affinity.Pod{a}, []affinity.Pod{testPod("a", affinity.Draining, "10.244.0.1")}, false},
		"first pod":      {nil, []affinity.Pod{a}, true},
		"scale-down":     {[]affinity.Pod{a, b}, []affinity.Pod{a}, true},
		"not ready":      {[]affinity.Pod{a}, []affinity.Pod{testPod("a", affinity.NotReady, "10.244.0.1")}, true},
		"then gone":      {[]affinity.Pod{testPod("a", affinity.NotReady, "10.244.0.1"), b}, []affinity.Pod{b}, true},
		"swap addresses": {[]affinity.Pod{a, b}, []affinity.Pod{testPod("a", affinity.Ready, "10.244.0.2"), testPod("b", affinity.Ready, "10.244.0.1")}, true},
	} {
		if got := tasksOf(Node{}.plan(testService(c.before...)), Node{}.plan(testService(c.after...)), nil); got != (tasks{purge: c.purge}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
