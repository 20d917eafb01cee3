//go:build lab && linux

package agent

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/test/process"
)

// listing is the table as nft prints it, with sets, chains and elements in a fixed order.
func (n *node) listing() []string {
	n.t.Helper()
	blocks := regexp.MustCompile(`(?s)\n\t\w.*?\n\t}`).FindAllString(n.nft("-s", "list", "table", "inet", "limpet"), -1)
	elements := regexp.MustCompile(`(?s)elements = \{(.*?)\}`)
	for i, block := range blocks {
		blocks[i] = elements.ReplaceAllStringFunc(block, func(list string) string {
			all := regexp.MustCompile(`\s*,\s*`).Split(strings.TrimSpace(elements.FindStringSubmatch(list)[1]), -1)
			slices.Sort(all)
			return strings.Join(all, "\n")
		})
	}
	slices.Sort(blocks)
	return blocks
}

// isAsDryRun compares the agent's table with what nft makes of --dry-run, on another node.
func (n *node) isAsDryRun(when string) {
	n.t.Helper()
	other := newSerialNode(n.t)
	script, err := other.Node.Command(n.t, process.Limpet(n.t), append([]string{"agent", "--dry-run", "--node-name=node-1"}, n.flags...)...).Output()
	if tables := other.nft("list", "tables"); tables != "" || len(script) == 0 {
		n.t.Fatalf("a dry run made %q and printed %d bytes: %v", tables, len(script), err)
	}
	file := filepath.Join(other.dir, "ruleset")
	process.Check(n.t, os.WriteFile(file, script, 0o600))
	other.nft("-f", file)
	if diff := cmp.Diff(other.listing(), n.listing()); diff != "" {
		n.t.Errorf("%s, the table is not as printed (-printed +kernel):\n%s", when, diff)
	}
}

func TestTableIsAsPrinted(t *testing.T) {
	n := newNode(t, podRanges, "--nodeport-addresses=10.241.0.0/17,fd00:10:241:2::1")
	pods := n.runPods(0, 4)
	pods[3].node = "node-2"
	plain := service{pods: pods[:2]}
	rich := service{name: "rich", number: 1, pods: pods, annotations: "limpet.dev/affinity-timeout: 25h1m1s",
		spec:   `externalTrafficPolicy: Local, loadBalancerSourceRanges: [192.0.2.0/25, "2001:db8::/33", 0.0.0.0/0]`,
		status: `loadBalancer: {ingress: [{ip: 203.0.113.1}, {ip: "2001:db8:2::1"}]}`}
	n.write(plain, rich)
	n.start()
	n.isAsDryRun("at first")
	// The two swap addresses, and one changes its shape.
	plain.number, rich.number, rich.spec, rich.pods = 1, 0, "internalTrafficPolicy: Local", pods[1:]
	n.write(plain, rich)
	n.isAsDryRun("after an update")
	n.stop()
	n.write(plain, service{name: "new", number: 2})
	n.start()
	n.isAsDryRun("after a restart")
	n.write()
	n.isAsDryRun("with no Services")
	n.stop()
}

func TestAnEndpointChangeTouchesOnlyItsElements(t *testing.T) {
	n := newNode(t)
	pods := n.runPods(0, 3)
	web, other := service{pods: pods[:2]}, service{name: "other", number: 1, pods: pods[:2]}
	n.write(web, other)
	n.start()
	monitor := process.StartCmd(t, n.Node.Command(t, "stdbuf", "-oL", process.Command(t, "nft").Path, "monitor"))
	process.Eventually(t, "nft monitor to listen", func() bool {
		n.nft("add table ip before; delete table ip before")
		return strings.Contains(monitor.Output(), "before")
	})
	web.pods = pods
	n.write(web, other)
	n.nft("add table ip after")
	monitor.WaitFor("table ip after")
	allowed := regexp.MustCompile(`^(add|delete) element inet limpet (hairpins[46]|(places|targets)[46]/default/web) `)
	events := regexp.MustCompile(`(?m)^.* inet limpet.*$`).FindAllString(monitor.Output(), -1)
	for _, event := range events {
		if !allowed.MatchString(event) || strings.Contains(event, "targets") && !strings.Contains(event, "web-2") {
			t.Errorf("adding a pod did this: %s", event)
		}
	}
	if commits := n.metric(`transactions_total{result="committed"}`); len(events) == 0 || commits != 2 {
		t.Errorf("there were %d events and %d commits, want some events and a commit after the first", len(events), commits)
	}
}

func TestRepair(t *testing.T) {
	for name, damage := range map[string]string{
		"ruleset": "flush ruleset",
		"table":   "flush table inet limpet",
		"chain":   "flush chain inet limpet pick4/default/web",
		"map":     "flush map inet limpet addresses4",
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			pods := n.runPods(0, 6)
			web := service{pods: pods[:3]}
			n.write(web)
			n.start()
			callers, p := clients(n.Lab, v4, 0, 30), tcp(web.ip4(), 1000)
			before := survey(t, callers, p)
			for _, c := range callers {
				c.open(t, p)
			}
			web.pods = pods // so that placement alone would move most clients
			n.write(web)
			n.nft(damage)
			n.waitForMetric("repairs_total", 1)
			process.Eventually(t, "pins for the open connections", func() bool { return len(n.pins("web")) == len(callers) })
			survey(t, callers, p).stays(t, "after "+damage, before)
			n.stop()
		})
	}
}

func TestOtherTablesAreLeftAlone(t *testing.T) {
	n := newNode(t)
	n.write(service{pods: n.runPods(0, 1)})
	n.nft("add table ip limpet; add table inet other; add chain inet other services; add set inet other hairpins4 { type ipv4_addr; }")
	before := n.nft("list", "ruleset")
	n.start()
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, body := n.get(path); status != http.StatusOK {
			t.Errorf("%s gave %d %s", path, status, body)
		}
	}
	n.stop()
	for range 2 {
		if status := n.limpet("--cleanup").Wait(); status != 0 {
			t.Errorf("--cleanup exited with status %d", status)
		}
	}
	if diff := cmp.Diff(before, n.nft("list", "ruleset")); diff != "" {
		t.Errorf("the ruleset changed (-before +after):\n%s", diff)
	}
	n.start()
	n.stop()
	n.admin = n.limpet("--cleanup", "--stay", "--admin=127.0.0.1:0").Listening("admin")
	if status, _ := n.get("/readyz"); status != http.StatusOK || n.nft("list", "ruleset") != before {
		t.Errorf("--cleanup --stay answered %d, or left the table", status)
	}
}

func TestBadInputHarmsNoOtherService(t *testing.T) {
	n := newNode(t)
	const odd = "x\" }; flush ruleset # \\\n$a é"
	oddPod := n.run(pod{name: "odd", address: 5})
	oddPod.name = odd + strings.Repeat("y", 300)
	web, oddPods := service{pods: n.runPods(0, 1)}, service{name: "odd-pods", number: 1, pods: []pod{oddPod}}
	n.write(web, oddPods,
		service{name: "odd.name", number: 2, pods: web.pods},
		service{name: "thief", number: 3, pods: []pod{oddPod}, spec: fmt.Sprintf("externalIPs: [%s, 127.0.0.1]", web.ip4())},
		service{name: "waits", number: 4, pods: web.pods, annotations: `limpet.dev/on-failure: "wait:5s", limpet.dev/affinity-timeout: soon`},
	)
	n.start()
	from := caller{n.Clients, v4.Client(0)}
	for s, want := range map[int]string{0: "web-0", 1: "odd", 4: "web-0"} {
		if got := from.call(t, tcp(service{number: s}.ip4(), 1000)).pod; got != want {
			t.Errorf("Service %d reached %s, want %s", s, got, want)
		}
	}
	for _, finding := range []string{"belongs to Service default/web", `127.0.0.1\\" is not an address`, `agent-setting-ignored.*on-failure`, `bad-value.*affinity-timeout`, `odd.name\\" is not a name`} {
		n.agent.WaitFor(`msg=finding.*` + finding)
	}
	n.nft("flush map inet limpet pins4/default/web; flush map inet limpet pins4/default/odd-pods; flush map inet limpet pins4/default/waits")
	n.isAsDryRun("with odd names")
	n.stop()
}

func TestWithoutPrivilege(t *testing.T) {
	n := newNode(t)
	n.write(service{})
	unprivileged := func(args ...string) *process.Process {
		return process.StartCmd(t, n.Node.Command(t, "setpriv", append([]string{"--bounding-set=-net_admin", "--inh-caps=-all", process.Limpet(t), "agent"}, args...)...))
	}
	for _, args := range [][]string{n.flags, {"--cleanup"}} {
		if p := unprivileged(args...); p.Wait() != 1 || !strings.Contains(p.Output(), "it needs CAP_NET_ADMIN") {
			t.Errorf("%v said %q", args, p.Output())
		}
	}
	if p := unprivileged(append(n.flags, "--dry-run")...); p.Wait() != 0 || !strings.Contains(p.Output(), "table inet limpet {") {
		t.Errorf("--dry-run said %q", p.Output())
	}
	// That one capability is enough.
	process.StartCmd(t, n.Node.Command(t, "setpriv", append([]string{"--bounding-set=-all,+net_admin", process.Limpet(t), "agent", "--admin=off"}, n.flags...)...)).WaitFor("msg=ready")
}
