package agent

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
)

var update = flag.Bool("update", false, "write the golden ruleset")

func frontend(kind snapshot.FrontendKind, addr string, protocol affinity.Protocol) snapshot.Frontend {
	return snapshot.Frontend{Kind: kind, Socket: snapshot.Socket{Addr: netip.MustParseAddrPort(addr), Protocol: protocol}, PortName: protocol.String()}
}

func testPod(name string, state affinity.State, addrs ...string) affinity.Pod {
	p := affinity.Pod{Name: "shop/" + name, Node: "node-1", State: state}
	for _, addr := range addrs {
		p.Endpoints = append(p.Endpoints, affinity.Endpoint{Addr: netip.MustParseAddr(addr), Ports: []affinity.Port{
			{Name: "tcp", Number: 8080}, {Name: "udp", Number: 8080, Protocol: affinity.UDP},
		}})
	}
	return p
}

func testService(pods ...affinity.Pod) *snapshot.NodeService {
	return &snapshot.NodeService{Namespace: "shop", Name: "web", Timeout: time.Hour, Pods: pods, Frontends: []snapshot.Frontend{
		frontend(snapshot.ClusterIP, "10.96.0.1:80", affinity.TCP), frontend(snapshot.ClusterIP, "10.96.0.1:80", affinity.UDP),
	}}
}

// The pin maps' names and types, the tokens and the hash are a stored format: the
// next release finds them in the kernel.
func TestGoldenRuleset(t *testing.T) {
	s := testService(testPod("web-0", affinity.Ready, "10.244.0.1", "fd00:244::1"), testPod("web-1", affinity.Ready, "10.244.1.1"),
		testPod("web-2", affinity.Draining, "10.244.0.2"), testPod("web-3", affinity.NotReady, "10.244.0.3"))
	s.Pods[1].Node, s.ExternalLocal, s.SourceRanges = "node-2", true, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	s.Frontends = append(s.Frontends, frontend(snapshot.ClusterIP, "[fd00:96::1]:80", affinity.TCP),
		frontend(snapshot.NodePort, "0.0.0.0:30080", affinity.TCP), frontend(snapshot.LoadBalancer, "203.0.113.1:80", affinity.TCP))
	got := Ruleset(Node{Name: "node-1", ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}}, []*snapshot.NodeService{s})
	const golden = "testdata/ruleset.nft"
	if *update {
		if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

// Whatever objects are called, the ruleset has the same syntax.
func FuzzNamesStayText(f *testing.F) {
	names := regexp.MustCompile(`4/[\w.-]*/[\w.-]*|comment "[\w./:-]{1,127}"|\b[0-9a-f]{1,4}:[0-9a-f]{1,4}\b`)
	shape := func(namespace, name, pod string) string {
		s := testService(testPod(pod, affinity.Ready, "10.244.0.1"))
		s.Namespace, s.Name = namespace, name
		return names.ReplaceAllString(Ruleset(Node{}, []*snapshot.NodeService{s}), "_")
	}
	want := shape("a", "b", "c")
	for _, text := range []string{"", `x" }; flush ruleset # `, "a\n}\\$b\x00\xffé/", strings.Repeat(`"`, 300)} {
		f.Add(text, text, text)
	}
	f.Fuzz(func(t *testing.T, namespace, name, pod string) {
		if diff := cmp.Diff(want, shape(namespace, name, pod)); diff != "" {
			t.Error(diff)
		}
	})
}

func TestCollidingPodsGetTheirOwnTokens(t *testing.T) {
	seen := map[affinity.PodID]string{}
	for i := 0; ; i++ {
		name := fmt.Sprint("shop/web-", i)
		hash := affinity.IDOf(name) >> 32
		if other, ok := seen[hash]; ok {
			if pods := withTokens([]affinity.Pod{{Name: other}, {Name: name}}); pods[0].token == pods[1].token {
				t.Errorf("%s and %s share a token", other, name)
			}
			return
		}
		seen[hash] = name
	}
}

func TestBucketsAreSharedEvenly(t *testing.T) {
	for _, n := range []int{1, 2, 3, 7, 1000, 10_000} {
		next := uint32(firstBucket)
		for _, e := range shareBuckets(slices.Repeat([]pod{{Pod: &affinity.Pod{}}}, n)) {
			if size := e.Last.Token() - e.Key.Token() + 1; e.Key.Token() != next || size-buckets/uint32(n) > 1 {
				t.Fatalf("one of %d pods has %d buckets from %d, after %d", n, size, e.Key.Token(), next)
			}
			next = e.Last.Token() + 1
		}
		if next != firstBucket+buckets {
			t.Errorf("the buckets of %d pods end at %d", n, next)
		}
	}
}

func TestPortThatNoPodHasIsLeftAlone(t *testing.T) {
	s := testService(testPod("web-0", affinity.Ready, "10.244.0.1"))
	s.Pods[0].Endpoints[0].Ports = s.Pods[0].Endpoints[0].Ports[:1]
	if got := Ruleset(Node{}, []*snapshot.NodeService{s}); !strings.Contains(got, "10.96.0.1 . tcp . 80") || strings.Contains(got, "udp") {
		t.Errorf("want only the TCP port in:\n%s", got)
	}
}

func TestExplain(t *testing.T) {
	for errno, fix := range map[syscall.Errno]string{
		syscall.EPERM: "CAP_NET_ADMIN", syscall.ENOENT: "modprobe", syscall.EOPNOTSUPP: "modprobe", syscall.EPROTONOSUPPORT: "modprobe",
	} {
		if got := explain(fmt.Errorf("netlink: %w", errno)).Error(); !strings.Contains(got, fix) || !strings.Contains(got, errno.Error()) {
			t.Errorf("%v is explained as %q, want %q", errno, got, fix)
		}
	}
}
