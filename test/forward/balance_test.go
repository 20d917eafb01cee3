//go:build lab

package forward

import (
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func (l lab) tally(addr string, connections int) map[string]int {
	counts := map[string]int{}
	for range connections {
		counts[l.ask(addr)]++
	}
	return counts
}

func testSpread(l lab) {
	l.app("web", 3)
	if got := l.tally(l.kubectl("svc/web", ":80").addr(), 300); len(got) != 1 {
		l.t.Errorf("kubectl reached %v; it is known to keep to one pod", got)
	}
	l.expect("round-robin", fmt.Sprint(l.tally(l.limpet("svc/web", ":80", "--balance", "round-robin").addr(), 300)), "map[web-0:100 web-1:100 web-2:100]")
	sticky := l.limpet("svc/web", ":80")
	l.expect("sticky", fmt.Sprint(l.tally(sticky.addr(), 300)), "map["+sticky.pod()+":300]")
}

func testKey(l lab) {
	l.app("chat", 4)
	l.AddPod(cluster.PodSpec{Name: "chat-unready", Labels: map[string]string{"app": "chat"}, Unready: true})
	l.Kubectl("annotate", "pod", "chat-3", "limpet.dev/drain=true")
	l.Apply(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: chat, annotations: {limpet.dev/affinity: "query:room"}},
  spec: {ingressClassName: limpet, defaultBackend: {service: {name: chat, port: {number: 80}}}}}`)
	l.WaitForEndpoints("default", "chat", 4)

	gateway := process.Start(l.t, process.Limpet(l.t), "serve", "--kubeconfig", l.Kubeconfig, "--state-dir", l.t.TempDir(),
		"--http", "127.0.0.1:0", "--https", "off", "--admin", "off", "--control", "off").Listening("http")

	for room := range 8 {
		key := fmt.Sprint("room-", room)
		f := l.limpet("svc/chat", ":80", "--key", key)
		response, err := http.Head("http://" + gateway + "/?room=" + key)
		l.check(err)
		l.expect(key, l.ask(f.addr()), response.Header.Get(echo.Header))
		f.Stop()
	}
}

func testEachPod(l lab) {
	l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, selector: {app: db}, ports: [{port: 9042}]}}`)
	pods := l.AddPods("db", 0, 2, 9042)
	pods[1].SetReady(false) // as a member is before its set has been formed
	hosts := filepath.Join(l.t.TempDir(), "hosts")
	const before = "127.0.0.1 localhost\n# no end of line"
	l.check(os.WriteFile(hosts, []byte(before), 0o644))

	f := l.limpet("svc/db", "--each-pod", "--hosts-file", hosts)
	addrOf := func(f forwarder, pod string) string {
		ip := f.WaitFor(`(?m)^(127\S+) ` + pod + `\.db\.default\.svc\.cluster\.local `)[1]
		f.WaitFor(`(?m)^default/` + pod + ` +` + ip + `:9042$`)
		return ip + ":9042"
	}
	first := addrOf(f, "db-0")
	l.expect("db-0's address", l.ask(first), "db-0")
	l.expect("db-1's address", l.ask(addrOf(f, "db-1")), "db-1")

	l.AddPods("db", 2, 3, 9042)
	third := addrOf(f, "db-2")
	l.expect("after a scale-up", l.ask(third), "db-2")
	if want := strings.TrimSuffix(third, ":9042") + " db-2.db.default.svc.cluster.local "; !strings.Contains(l.read(hosts), want) {
		l.t.Errorf("the hosts file lacks %q:\n%s", want, l.read(hosts))
	}

	pods[0].Remove()
	answer := askLater(first)
	f.WaitFor(`db-0 is gone; new connections wait`)
	l.AddPods("db", 0, 1, 9042)
	l.expect("through a restart", <-answer, "db-0")

	f.Kill()
	// Under nohup a child would inherit an ignored SIGHUP, unless this process handles it.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	f = l.limpet("svc/db", "--each-pod", "--hosts-file", hosts)
	l.expect("the next run's address", addrOf(f, "db-2"), third)
	f.Signal(syscall.SIGHUP)
	f.Wait()
	l.expect("the hosts file afterwards", l.read(hosts), before)

	f = l.limpet("svc/db", "9100:9042", "--each-pod", "--address", "127.0.0.1")
	f.WaitFor(`default/db-2 +127.0.0.1:9102\n`)
	for i := range 3 {
		l.expect("consecutive ports", l.ask(fmt.Sprint("127.0.0.1:", 9100+i)), fmt.Sprint("db-", i))
	}
}

func testValkey(l lab) {
	l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: valkey}, spec: {selector: {app: valkey}, ports: [{port: 6379}]}}`)
	for i := range 2 {
		pod := l.AddPod(cluster.PodSpec{Name: fmt.Sprint("valkey-", i), Labels: map[string]string{"app": "valkey"}, Ports: []uint16{6379}, NoEcho: true})
		process.Start(l.t, "valkey-server", "--bind", pod.IPs[0].String(), "--protected-mode", "no", "--save", "", "--dir", l.t.TempDir()).
			WaitFor(`Ready to accept connections`)
	}
	l.limpet("svc/valkey").WaitFor(`Forwarding from 127.0.0.1:6379 -> 6379`)

	// Every command is a new connection, and finds what the last one wrote.
	value := strings.Repeat("limpet", 500_000)
	set := process.Command(l.t, "valkey-cli", "-x", "set", "large")
	set.Stdin = strings.NewReader(value)
	l.expect("set", process.RunCmd(l.t, set), "OK\n")
	if got := process.Run(l.t, "valkey-cli", "get", "large"); got != value+"\n" {
		l.t.Errorf("get returned %d bytes of %d", len(got), len(value))
	}
	process.Run(l.t, "valkey-benchmark", "-q", "-c", "20", "-n", "2000", "incr", "counter")
	l.expect("the counter", process.Run(l.t, "valkey-cli", "get", "counter"), "2000\n")
}
