//go:build lab && linux

package dns

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"limpet.dev/limpet/test/clients"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

const services = `
apiVersion: v1
kind: Service
metadata: {name: foobar}
spec:
  clusterIP: None
  ipFamilyPolicy: RequireDualStack
  selector: {app: pod}
  sessionAffinity: ClientIP
  ports: [{name: http, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: plain}
spec: {clusterIP: None, ipFamilyPolicy: RequireDualStack, selector: {app: plain}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.96.0.80, selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: alias}
spec: {type: ExternalName, externalName: web.default.svc.cluster.local}
`

const foobar = "foobar.default.svc.cluster.local."

func query(name string, qtype uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name, qtype) }

func TestDNS(t *testing.T) {
	c := cluster.Start(t)
	c.Apply(services)
	addPods := func(from, to int) {
		for i := from; i < to; i++ {
			c.AddPod(cluster.PodSpec{Name: fmt.Sprint("pod-", i), Labels: map[string]string{"app": "pod"}, Subdomain: "foobar", Ports: []uint16{80}})
		}
	}
	addPods(0, 3)
	plain := append(c.AddPods("plain", 0, 2), c.AddPod(cluster.PodSpec{Name: "nameless", Labels: map[string]string{"app": "plain"}}))
	c.AddPod(cluster.PodSpec{Name: "unready", Labels: map[string]string{"app": "plain"}, Subdomain: "plain", Unready: true})
	c.AddPods("web", 0, 1)
	for service, ready := range map[string]int{"foobar": 3, "plain": 3, "web": 1} {
		c.WaitForEndpoints("default", service, ready)
	}
	machines, resolvers := clients.New(t, 12), buildResolvers(t)
	coreDNS := netip.AddrPortFrom(cluster.NodeIP, 53).String()
	serve := func(t *testing.T, addr string, flags ...string) *process.Process {
		p := process.Start(t, process.Limpet(t), append([]string{
			"serve", "--kubeconfig", c.Kubeconfig, "--state-dir", t.TempDir(), "--dns", addr,
			"--http=off", "--https=off", "--admin=off", "--control=off",
		}, flags...)...)
		p.Listening("dns")
		return p
	}
	awaitAnswers := func(t *testing.T, server, name string, qtype uint16, n int) {
		process.Eventually(t, fmt.Sprint(name, " has ", n, " answers"), func() bool {
			return len(answers(ask(t, machines[0], "tcp", server, query(name, qtype)))) == n
		})
	}
	// podsOf requires that each client gets one pod, whichever resolver it uses.
	podsOf := func(t *testing.T) map[netip.Addr]string {
		pods := map[netip.Addr]string{}
		for _, r := range resolvers {
			for _, m := range machines { // in turn, so that a shared cache would show
				got := r.get(t, m, "foobar")
				if want, seen := pods[m.Addr]; seen && got != want {
					t.Errorf("%s had %s, and with %s has %s", m.Addr, want, r.name, got)
				}
				pods[m.Addr] = got
			}
			if got := r.get(t, machines[0], "pod-1.foobar"); got != "pod-1" {
				t.Errorf("with %s, pod-1.foobar is %s", r.name, got)
			}
		}
		return pods
	}
	wantSpread := func(t *testing.T, pods map[netip.Addr]string) {
		if got := slices.Compact(slices.Sorted(maps.Values(pods))); !slices.Equal(got, []string{"pod-0", "pod-1", "pod-2"}) {
			t.Errorf("the clients reach %v", got)
		}
	}

	t.Run("as the pods' own nameserver", func(t *testing.T) {
		// On all addresses: a resolver drops replies from any but the one that it asked.
		serve(t, ":53")
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
			awaitAnswers(t, coreDNS, "pod-2."+foobar, qtype, 1)
		}
		awaitAnswers(t, coreDNS, foobar, dns.TypeSRV, 3)
		for _, nameserver := range []netip.Addr{cluster.NodeIP, cluster.NodeIP6} {
			resolveWith(t, nameserver)
			wantSpread(t, podsOf(t))
		}
	})

	door := netip.AddrPortFrom(cluster.NodeIP, cluster.FreePort()).String()
	flags := []string{"--dns-trusted-proxies", cluster.NodeIP.String(), "--dns-upstream", coreDNS}
	limpet := serve(t, door, flags...)
	startCoreDNS(t, c, door)
	resolveWith(t, cluster.NodeIP)

	t.Run("other answers are CoreDNS's", func(t *testing.T) {
		for _, server := range []string{door, coreDNS} {
			awaitAnswers(t, server, "plain.default.svc.cluster.local.", dns.TypeA, 3)
			awaitAnswers(t, server, "plain.default.svc.cluster.local.", dns.TypeAAAA, 3)
		}
		reverse := func(addr netip.Addr) string { name, _ := dns.ReverseAddr(addr.String()); return name }
		names := []string{"1-2-3-4.default.pod.cluster.local.", "default.svc.cluster.local.", "none.svc.cluster.local."}
		for _, name := range []string{"web", "WEB", "_http._tcp.web", "_none._tcp.web", "plain", "plain-1.plain", "unready.plain", "_http._tcp.plain", "none"} {
			names = append(names, name+".default.svc.cluster.local.")
		}
		questions := []*dns.Msg{
			query("dns-version.cluster.local.", dns.TypeTXT), query("alias.default.svc.cluster.local.", dns.TypeA), query("alias.default.svc.cluster.local.", dns.TypeCNAME),
		}
		for _, name := range names {
			if name[0] == '_' {
				questions = append(questions, query(name, dns.TypeSRV))
			} else {
				questions = append(questions, query(name, dns.TypeA), query(name, dns.TypeAAAA))
			}
		}
		for _, addr := range slices.Concat(plain[0].IPs, plain[2].IPs, []netip.Addr{netip.MustParseAddr("10.96.0.80")}) {
			questions = append(questions, query(reverse(addr), dns.TypePTR))
		}
		for _, q := range questions {
			ours, theirs := ask(t, machines[0], "tcp", door, q), ask(t, machines[0], "tcp", coreDNS, q)
			if ours == nil || theirs == nil || ours.Rcode != theirs.Rcode || !slices.Equal(answers(ours), answers(theirs)) {
				t.Errorf("Limpet:\n%v\nCoreDNS:\n%v", ours, theirs)
			}
		}
	})

	var before map[netip.Addr]string
	t.Run("behind CoreDNS", func(t *testing.T) {
		before = podsOf(t)
		wantSpread(t, before)
		addPods(3, 6)
		awaitAnswers(t, coreDNS, "_http._tcp."+foobar, dns.TypeSRV, 6)
		if after := podsOf(t); !maps.Equal(before, after) {
			t.Errorf("before a scale-up: %v\nafter: %v", before, after)
		}
	})

	t.Run("a client cannot speak for another", func(t *testing.T) {
		for _, server := range []string{coreDNS, door} {
			own := answers(ask(t, machines[0], "udp", server, query(foobar, dns.TypeA)))
			for _, other := range machines {
				q := query(foobar, dns.TypeA).SetEdns0(1232, false)
				q.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 32, Address: other.Addr.AsSlice()}}
				if got := answers(ask(t, machines[0], "udp", server, q)); len(own) != 1 || !slices.Equal(got, own) {
					t.Errorf("%s gave %v, and with the subnet %s %v", server, own, other.Addr, got)
				}
			}
		}
	})

	wantFallback := func(t *testing.T) {
		for _, r := range resolvers {
			if r.get(t, machines[1], "foobar") == "" || r.get(t, machines[1], "pod-1.foobar") != "pod-1" {
				t.Errorf("%s reaches no pod, or the wrong one", r.name)
			}
		}
		awaitAnswers(t, coreDNS, foobar, dns.TypeA, 6)
	}
	t.Run("while Limpet hangs, and after", func(t *testing.T) {
		limpet.Signal(syscall.SIGSTOP)
		wantFallback(t)
		limpet.Signal(syscall.SIGCONT)
		awaitAnswers(t, coreDNS, foobar, dns.TypeA, 1)
		if after := podsOf(t); !maps.Equal(before, after) { // though the main block has all pods in its cache
			t.Errorf("before: %v\nafter: %v", before, after)
		}
	})
	t.Run("while Limpet is down, and after", func(t *testing.T) {
		limpet.Kill()
		wantFallback(t)
		serve(t, door, flags...)
		awaitAnswers(t, coreDNS, foobar, dns.TypeA, 1)
	})
}
