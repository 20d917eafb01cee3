//go:build lab && linux

package dns

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"limpet.dev/limpet/test/clients"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func TestMain(m *testing.M) { cluster.Main(m) }

func file(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	process.Check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// resolveWith gives every client a pod's resolv.conf. The mount namespace is the test's own.
func resolveWith(t *testing.T, nameserver netip.Addr) {
	conf := fmt.Sprintf("nameserver %s\nsearch default.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n", nameserver)
	process.Check(t, unix.Mount(file(t, "resolv.conf", conf), "/etc/resolv.conf", "", unix.MS_BIND, ""))
	t.Cleanup(func() { process.Check(t, unix.Unmount("/etc/resolv.conf", unix.MNT_DETACH)) })
}

// A resolver is a command that prints the body of http://HOST/, given HOST.
type resolver struct {
	name    string
	command []string
}

func buildResolvers(t *testing.T) []resolver {
	musl, pureGo := filepath.Join(t.TempDir(), "get-musl"), filepath.Join(t.TempDir(), "get-go")
	process.Run(t, "musl-gcc", "-static", "-o", musl, "testdata/get.c")
	process.Run(t, "go", "build", "-o", pureGo, "testdata/get.go")
	return []resolver{{"glibc", []string{"curl", "-sS", "--noproxy", "*"}}, {"musl", []string{musl}}, {"Go", []string{pureGo}}}
}

func (r resolver) get(t *testing.T, c *clients.Client, host string) string {
	t.Helper()
	return strings.TrimSpace(process.RunCmd(t, c.Command(t, r.command[0], slices.Concat(r.command[1:], []string{host})...)))
}

// startCoreDNS runs kubeadm's main block, cache and all, beside the stanza that is shipped.
func startCoreDNS(t *testing.T, c *cluster.Cluster, limpet string) {
	stanza, err := os.ReadFile(filepath.Join(process.Root(t), "deploy/coredns/limpet.server"))
	process.Check(t, err)
	corefile := fmt.Sprintf(`.:53 {
		errors
		kubernetes cluster.local in-addr.arpa ip6.arpa {
			kubeconfig %s
			pods insecure
			ttl 30
		}
		cache 30
		loadbalance
	}
	%s`, c.Kubeconfig, strings.ReplaceAll(string(stanza), "10.96.0.53", limpet))
	process.Start(t, "coredns", "-conf", file(t, "Corefile", corefile)).WaitFor(`CoreDNS-\d`)
}

// ask returns nil if no response comes.
func ask(t *testing.T, c *clients.Client, network, server string, q *dns.Msg) *dns.Msg {
	conn, err := c.Dial(network, server)
	process.Check(t, err)
	defer conn.Close()
	reply, _, _ := (&dns.Client{Timeout: 20 * time.Second}).ExchangeWithConn(q, &dns.Conn{Conn: conn})
	return reply
}

// answers returns a response's sorted records, without what may differ between servers.
func answers(reply *dns.Msg) (records []string) {
	if reply == nil {
		return nil
	}
	for _, rr := range reply.Answer {
		if srv, ok := rr.(*dns.SRV); ok {
			srv.Weight = 0
		}
		records = append(records, strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	slices.Sort(records)
	return records
}
