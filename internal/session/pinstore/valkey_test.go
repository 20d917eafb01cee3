//go:build lab && unix

package pinstore

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/valkey"
)

// patient keeps a busy machine from looking like an outage.
const patient = "timeout=20s"

func write(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestValkeyContract(t *testing.T) {
	server := valkey.Start(t, "--requirepass", "hunter2")
	contract(t, "valkey://:hunter2@"+server.Addr+"/2?"+patient)

	for spec, want := range map[string]string{
		"valkey://:hunter3@" + server.Addr:         "refused the user or password",
		"valkey://" + server.Addr:                  "wants a password",
		"valkey://:hunter2@" + server.Addr + "/99": "correct the address",
	} {
		if _, err := Open(spec, options()); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
}

func TestValkeyContractOverTLS(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // only for its certificate, which is valid for 127.0.0.1
	issuer.Close()
	private, err := x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	cert := write(t, "tls.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}))
	port := valkey.FreePort(t)
	server := valkey.Start(t, "--tls-port", port, "--tls-cert-file", cert, "--tls-auth-clients", "no",
		"--tls-key-file", write(t, "tls.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	server.WaitForPort("127.0.0.1:" + port)
	if _, err := Open("valkeys://127.0.0.1:"+port, options()); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("without the ca: %v", err)
	}
	contract(t, fmt.Sprintf("valkeys://127.0.0.1:%s?ca=%s&%s", port, cert, patient))
}

func TestValkeyContractInACluster(t *testing.T) {
	var nodes []*valkey.Server
	for i := range 3 {
		bus := valkey.FreePort(t)
		node := valkey.Start(t, "--cluster-enabled", "yes", "--cluster-port", bus)
		node.CLI("cluster", "addslotsrange", fmt.Sprint(i*16384/3), fmt.Sprint((i+1)*16384/3-1))
		node.CLI("cluster", "set-config-epoch", fmt.Sprint(i+1))
		for _, other := range nodes {
			other.CLI("cluster", "meet", "127.0.0.1", node.Port, bus)
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		process.Eventually(t, "the cluster forms", func() bool { return strings.Contains(node.CLI("cluster", "info"), "cluster_state:ok") })
	}
	spec := "valkey://" + nodes[0].Addr + "?" + patient
	contract(t, spec)
	mirrors(t, start(t, spec), start(t, spec), 0)
	for _, node := range nodes {
		node.CLI("acl", "setuser", "limpet", "on", ">pass", "~limpet:*", "&limpet:*", "+@all", "-@dangerous")
	}
	if pins := start(t, "valkey://limpet:pass@"+nodes[0].Addr+"?"+patient).pools.Pool("default/web").Stats().Pins; pins != 20 {
		t.Errorf("a user who may not ask for ROLE loaded %d pins", pins)
	}
	for _, node := range nodes {
		if node.CLI("dbsize") == "0" {
			t.Errorf("%s has no key", node.Addr)
		}
	}
}

func TestValkeyContractAndFailoverBehindSentinel(t *testing.T) {
	primary := valkey.Start(t, "--repl-diskless-sync-delay", "0")
	standby := valkey.Start(t, "--replicaof", "127.0.0.1", primary.Port)
	process.Eventually(t, "replication", func() bool { return strings.Contains(standby.CLI("info", "replication"), "link_status:up") })
	sentinel := valkey.Start(t, write(t, "sentinel.conf", []byte("sentinel monitor pins 127.0.0.1 "+primary.Port+" 1\nsentinel failover-timeout pins 3000\n")), "--sentinel")
	spec := "valkey://" + sentinel.Addr + "?master_set=pins&" + patient
	contract(t, spec)

	a, b := start(t, spec), start(t, spec)
	mirrors(t, a, b, 0)
	process.Eventually(t, "the sentinel knows the standby", func() bool {
		return strings.Contains(sentinel.CLI("sentinel", "replicas", "pins"), "master-link-status\nok")
	})
	sentinel.CLI("sentinel", "set", "pins", "down-after-milliseconds", "1000")
	primary.Kill()
	process.Eventually(t, "the failover", func() bool {
		return strings.HasPrefix(standby.CLI("role"), "master") && a.Up() && b.Up() && strings.HasSuffix(standby.CLI("pubsub", "numsub", "limpet:1:changes:0"), "2")
	})
	mirrors(t, a, b, 100)
}

// mirrors checks that pins made at one replica reach the other unasked.
func mirrors(t *testing.T, a, b *replica, first int) {
	t.Helper()
	pool := a.pools.Pool("default/web")
	pool.Update(pods(0, 3))
	for i := first; i < first+20; i++ {
		want := podOf(t, pool, i)
		process.Eventually(t, "the other replica has the pin", func() bool {
			a.pools.Flush(t.Context())
			got, _ := b.pools.Pool("default/web").Lookup(key(i))
			return got.Pod == want
		})
	}
}

func pair(t *testing.T, query string) (server *valkey.Server, a, b *replica, poolA, poolB *affinity.Pool) {
	server = valkey.Start(t)
	a, b = start(t, "valkey://"+server.Addr+"?"+query), start(t, "valkey://"+server.Addr+"?"+query)
	return server, a, b, a.pools.Pool("default/web"), b.pools.Pool("default/web")
}

func TestReplicasAgreeOnANewRoomWhateverTheirViews(t *testing.T) {
	_, _, _, a, b := pair(t, patient)
	// Each would place every key on a pod that the other regards as draining.
	viewA, viewB := pods(0, 4), pods(0, 4)
	viewA[0].State, viewA[1].State, viewB[2].State, viewB[3].State = affinity.Draining, affinity.Draining, affinity.Draining, affinity.Draining
	a.Update(viewA)
	b.Update(viewB)
	for i := range 300 {
		var got [4]string
		var racers sync.WaitGroup
		for j := range got {
			racers.Go(func() { got[j] = podOf(t, []*affinity.Pool{a, b}[j%2], i) })
		}
		if racers.Wait(); got != [4]string{got[0], got[0], got[0], got[0]} {
			t.Fatalf("room %d: %v", i, got)
		}
	}
}

func TestAReplicaThatLagsLeavesThePinAlone(t *testing.T) {
	_, _, _, ahead, behind := pair(t, patient)
	behind.UpdateAt(10, pods(0, 1))
	ahead.UpdateAt(11, pods(1, 2))
	want, got := podOf(t, ahead, 1), make(chan string)
	go func() { got <- podOf(t, behind, 1) }()
	process.Eventually(t, "the request waits", func() bool { return behind.Stats().Waiting == 1 })
	if behind.UpdateAt(11, pods(0, 2)); <-got != want {
		t.Error("the session moved")
	}
	if behind.UpdateAt(12, pods(0, 1)); podOf(t, behind, 1) == want {
		t.Error("the session did not move once its pod had gone")
	}
}

func TestAMoveAndADropReachEveryReplica(t *testing.T) {
	_, _, _, a, b := pair(t, patient)
	a.Update(pods(0, 1))
	b.Update(pods(0, 2))
	podOf(t, a, 1)
	a.Update(pods(0, 2))
	closed := make(chan struct{})
	defer a.Hold(affinity.Request{Key: key(1)}, a.Members()[0], func() { close(closed) }).Release()

	podOf(t, b, 1)
	if err := b.MovePin(t.Context(), key(1), "default/web-1"); err != nil {
		t.Fatal(err)
	}
	if <-closed; podOf(t, a, 1) != "default/web-1" {
		t.Error("the first replica kept the old pod")
	}
	if err := b.DropPin(t.Context(), key(1)); err != nil {
		t.Fatal(err)
	}
	process.Eventually(t, "the drop arrives", func() bool { return a.Stats().Pins == 0 })
}

func TestANewKeyCostsOneCallAndAWarmOneNone(t *testing.T) {
	server, r, _, pool, _ := pair(t, patient)
	pool.Update(pods(0, 3))
	for i := range 5000 {
		podOf(t, pool, i%50)
	}
	calls := func() float64 {
		return testutil.ToFloat64(r.calls.WithLabelValues("put")) + testutil.ToFloat64(r.calls.WithLabelValues("get"))
	}
	if calls() != 50 {
		t.Errorf("%v calls for 50 keys", calls())
	}
	if r.pools.Flush(t.Context()); calls() != 51 {
		t.Errorf("the renewals took %v calls, want one batch", calls()-50)
	}
	if keys := server.CLI("keys", "*"); strings.Contains(keys, "secret") || !strings.Contains(keys, key(7).String()) {
		t.Errorf("want digests only: %s", keys)
	}
}

func TestKeysOfFormat1AreRead(t *testing.T) {
	server, lines := valkey.Start(t), goldenNotice(t)
	server.CLI("set", lines[0], lines[2], "px", lines[1])
	server.CLI("lpush", "limpet:1:pin:default/web:"+key(1).String(), "junk")
	pool := start(t, "valkey://"+server.Addr+"?"+patient).pools.Pool("default/web")
	if got, _ := pool.Lookup(goldenPin.Key); got.Pod != goldenPin.Pod {
		t.Errorf("got %+v", got)
	}
	if pool.Update(pods(0, 1)); podOf(t, pool, 1) == "" || server.CLI("type", "limpet:1:pin:default/web:"+key(1).String()) != "string" {
		t.Error("a foreign value under a pin's name was not replaced")
	}
}

func TestTrafficGoesOnThroughAnOutage(t *testing.T) {
	for name, outage := range map[string][2]func(*valkey.Server){
		"restarted empty": {(*valkey.Server).Kill, (*valkey.Server).Revive},
		"hung":            {func(s *valkey.Server) { s.Signal(syscall.SIGSTOP) }, func(s *valkey.Server) { s.Signal(syscall.SIGCONT) }},
	} {
		t.Run(name, func(t *testing.T) {
			server, r, _, pool, other := pair(t, "timeout=2s")
			pool.Update(pods(0, 3))
			was := make([]string, 100)
			for i := range was {
				if i == 50 {
					outage[0](server)
					pool.Update(pods(0, 9))
				}
				was[i] = podOf(t, pool, i)
			}
			if err := pool.DropPin(t.Context(), key(1)); r.Up() || !errors.Is(err, errAway) {
				t.Errorf("the store counts as up: %v", err)
			}
			if n := strings.Count(r.log.String(), "\n"); n != 1 {
				t.Errorf("want one log line: %s", r.log)
			}

			outage[1](server)
			process.Eventually(t, "the pins are written back", func() bool {
				r.pools.Flush(t.Context())
				return server.CLI("dbsize") == "101" && other.Stats().Pins == 100
			})
			other.Update(pods(0, 20))
			for i := range was {
				if got := podOf(t, other, i); got != was[i] {
					t.Errorf("key %d moved from %s to %s", i, was[i], got)
				}
			}
		})
	}
}
