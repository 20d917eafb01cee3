//go:build lab

package forward

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

func testDeletedPod(l lab) {
	pods := l.app("gone", 1)
	kubectl, limpet := l.kubectl("svc/gone", ":80"), l.limpet("svc/gone", ":80")
	l.expect("kubectl", l.ask(kubectl.addr()), "gone-0")
	l.expect("limpet", l.ask(limpet.addr()), "gone-0")
	next := l.AddPod(cluster.PodSpec{Name: "gone-1", Labels: map[string]string{"app": "gone"}, Unready: true})

	pods[0].Remove()
	if pod, err := tryAsk(kubectl.addr()); err == nil || kubectl.Wait() == 0 {
		l.t.Errorf("kubectl reached %q; it is known to end with its pod", pod)
	}
	answer := askLater(limpet.addr())
	limpet.WaitFor(`no ready pod: default/gone-1 is not ready; new connections wait`)
	next.SetReady(true)
	l.expect("the waiting connection", <-answer, "gone-1")
	limpet.WaitFor(`moved from default/gone-0 to default/gone-1, because default/gone-0 is gone`)

	// A pod that terminates keeps the forward for as long as it serves.
	l.AddPods("gone", 2, 3)
	next.Terminate()
	limpet.WaitFor(`default/gone-1 is terminating`)
	l.expect("while it terminates", l.ask(limpet.addr()), "gone-1")
	next.Crash()
	l.expect("once it has closed its port", l.ask(limpet.addr()), "gone-2")
}

// With kubectl's rights there is no watch, and no WebSocket either.
func testLeastRights(l lab) {
	pods := l.app("least", 2)
	f := l.limpet("svc/least", ":80", "--kubeconfig", l.WriteKubeconfig(l.account("least", getServices, listPods, portForward)))
	f.WaitFor(`may not watch pods`)
	first := l.ask(f.addr())
	named(pods, first).Remove()
	second := l.ask(f.addr())
	if second == first {
		l.t.Errorf("still on %s", first)
	}

	f = l.limpet(second, ":http", "--kubeconfig", l.WriteKubeconfig(l.account("one-pod", portForward)))
	l.expect("a pod by name, without list", l.ask(f.addr()), second)
	named(pods, second).Remove()
	answer := askLater(f.addr())
	f.WaitFor(`it has been deleted; new connections wait`)
	l.AddPod(cluster.PodSpec{Name: second})
	l.expect("the pod made anew", <-answer, second)
}

// A proxy before the API server lets only one kind of upgrade through.
func testTransports(l lab) {
	l.app("wire", 1)
	config := rest.CopyConfig(l.Config)
	config.NextProtos = []string{"http/1.1"}
	server, err := url.Parse(config.Host)
	l.check(err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport, err = rest.TransportFor(config)
	l.check(err)
	for _, blocked := range []string{"SPDY/3.1", "websocket"} {
		var tried atomic.Bool
		front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Upgrade") != blocked {
				proxy.ServeHTTP(w, r)
				return
			}
			tried.Store(true)
			http.Error(w, "no such upgrade", http.StatusBadRequest)
		}))
		f := l.limpet("svc/wire", ":80", "--kubeconfig", l.WriteKubeconfig(&rest.Config{Host: front.URL}))
		l.expect("without "+blocked, l.ask(f.addr()), "wire-0")
		if tried.Load() != (blocked == "SPDY/3.1") {
			l.t.Errorf("%s was tried: %v; SPDY comes first", blocked, tried.Load())
		}
		f.Stop()
		front.Close()
	}
}

// A tunnel outlives its credentials, so each case needs a pod that it has no tunnel to.
func testCredentials(l lab) {
	tokens, dir := filepath.Join(l.t.TempDir(), "token"), l.t.TempDir()
	plugin := filepath.Join(dir, "plugin")
	l.check(os.WriteFile(plugin, []byte(`printf '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s"}}' "$(cat "$1")"`), 0o644))
	for name, logIn := range map[string]func(*rest.Config) *clientcmdapi.AuthInfo{
		"token": func(config *rest.Config) *clientcmdapi.AuthInfo {
			return &clientcmdapi.AuthInfo{Token: config.BearerToken}
		},
		"exec": func(config *rest.Config) *clientcmdapi.AuthInfo {
			l.check(os.WriteFile(tokens, []byte(config.BearerToken), 0o600))
			return &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
				Command: "sh", Args: []string{plugin, tokens}, APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
			}}
		},
	} {
		pods, path := l.app(name, 1), filepath.Join(dir, name)
		write := func(account string) {
			config := l.account(account, getServices, listPods, portForward)
			file, err := clientcmd.LoadFromFile(l.WriteKubeconfig(config))
			l.check(err)
			file.AuthInfos[file.Contexts[file.CurrentContext].AuthInfo] = logIn(config)
			l.check(clientcmd.WriteToFile(*file, path))
		}
		write(name + "-first")
		f := l.limpet("svc/"+name, ":80", "--kubeconfig", path)
		l.expect(name+", at first", l.ask(f.addr()), name+"-0")

		l.Kubectl("delete", "serviceaccount", name+"-first")
		f.WaitFor(`does not accept the credentials`)
		pods[0].Remove()
		l.AddPods(name, 1, 2)
		answer := askLater(f.addr())
		write(name + "-second")
		l.expect(name+", after a new login", <-answer, name+"-1")
	}
}

func testNoReadyPod(l lab) {
	l.app("late", 0)
	f := l.limpet("svc/late", ":80", "--pod-running-timeout", "300ms")
	if f.Wait() == 0 {
		l.t.Error("no failure after --pod-running-timeout")
	}
	f.WaitFor(`limpet: service/late: no ready pod: none in namespace default has the labels app=late`)

	pod := l.AddPod(cluster.PodSpec{Name: "late-0", Labels: map[string]string{"app": "late"}, Unready: true})
	f = l.limpet("svc/late", ":80")
	f.WaitFor(`^service/late: no ready pod: default/late-0 is not ready; waiting up to 1m0s\n`)
	pod.SetReady(true)
	l.expect("once it is ready", l.ask(f.addr()), "late-0")
}

func testNewSelector(l lab) {
	l.app("blue", 1)
	l.AddPods("green", 0, 1)
	f := l.limpet("svc/blue", ":80")
	l.expect("before", l.ask(f.addr()), "blue-0")
	l.Kubectl("patch", "service", "blue", "-p", `{"spec":{"selector":{"app":"green"}}}`)
	f.WaitFor(`default/green-0 is ready`)
	l.expect("after", l.ask(f.addr()), "green-0")

	l.Kubectl("patch", "service", "blue", "-p", `{"spec":{"selector":{"app":"red"}}}`)
	f.WaitFor(`default/green-0 is gone`)
	l.dial(f.addr())
	l.expect("the labels that no pod has", f.WaitFor(`none in namespace default has the labels (\S+);`)[1], "app=red")
}

// The pod's second port sends without end, and its third resets.
func testRoughClients(l lab) {
	pod := l.AddPod(cluster.PodSpec{Name: "rough"})
	serve := func(port string, handle func(*net.TCPConn)) {
		listener, err := net.Listen("tcp", net.JoinHostPort(pod.IPs[0].String(), port))
		l.check(err)
		process.Serve(l.t, listener, handle)
	}
	backedUp := make(chan struct{})
	serve("9001", func(conn *net.TCPConn) {
		var once sync.Once
		for block, err := make([]byte, 1<<20), error(nil); err == nil || os.IsTimeout(err); {
			_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
			if _, err = conn.Write(block); os.IsTimeout(err) {
				once.Do(func() { close(backedUp) })
			}
		}
	})
	serve("9002", func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.SetLinger(0)
	})
	web, flood, resets := port(), port(), port()
	f := l.limpet("rough", web+":8080", flood+":9001", resets+":9002")
	f.pod()
	steady := l.dial("127.0.0.1:" + web)
	stillServes := func(after string) {
		got, err := askOn(steady)
		l.check(err)
		l.expect("an open connection after "+after, got, "rough")
		l.expect("a new connection after "+after, l.ask("127.0.0.1:"+web), "rough")
	}

	slow := l.dial("127.0.0.1:" + flood)
	<-backedUp
	stillServes("another stopped reading")
	_, err := io.CopyN(io.Discard, slow, 32<<20)
	l.check(err)
	l.check(slow.(*net.TCPConn).SetLinger(0))
	l.check(slow.Close())
	stillServes("a client's reset")
	if _, err := tryAsk("127.0.0.1:" + resets); !errors.Is(err, syscall.ECONNRESET) {
		l.t.Errorf("the pod's reset arrived as %v", err)
	}
	stillServes("a pod's reset")
}

func testLeaks(l lab) {
	l.app("leak", 3)
	opened := l.kubelet.Opened()
	f := l.limpet("svc/leak", ":80", "--balance", "round-robin")
	addr := f.addr()
	descriptors := func() int {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", f.Pid()))
		l.check(err)
		return len(open)
	}
	process.Eventually(l.t, "the tunnels for a first burst to be open", func() bool { return l.kubelet.Tunnels() == 24 })
	base := descriptors() - 24

	const connections, clients = 10_000, 8
	var load sync.WaitGroup
	for range clients {
		load.Go(func() {
			for range connections / clients {
				if _, err := tryAsk(addr); err != nil {
					l.t.Error(err)
					return
				}
			}
		})
	}
	load.Wait()
	process.Eventually(l.t, "every stream to end, and every descriptor but the idle tunnels' to close", func() bool {
		return l.kubelet.Streams() == 0 && descriptors() <= base+l.kubelet.Tunnels()
	})
	idle := l.kubelet.Tunnels()

	f.Signal(syscall.SIGQUIT)
	f.Wait()
	goroutines := len(regexp.MustCompile(`(?m)^created by (limpet|sync|context|time)`).FindAllString(f.Output(), -1))
	l.t.Logf("%d tunnels were opened; %d are idle, with %d goroutines", l.kubelet.Opened()-opened, idle, goroutines)
	if goroutines == 0 || goroutines > 2*idle+12 || idle > 3*64 {
		l.t.Errorf("%d goroutines are left for %d idle tunnels", goroutines, idle)
	}
}

func testOutages(l lab) {
	l.app("steady", 3)
	f := l.limpet("svc/steady", ":80", "--wait", "2m")
	pod, open := f.pod(), l.dial(f.addr())
	_, err := askOn(open)
	l.check(err)

	l.kubelet.Cut()
	if _, err := open.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		l.t.Errorf("a connection whose tunnel was cut ended with %v", err)
	}
	l.expect("after the tunnels were cut", l.ask(f.addr()), pod)

	l.StopAPIServer()
	answer := askLater(f.addr())
	f.WaitFor(`cannot reach default/` + pod)
	l.StartAPIServer()
	l.expect("through a restart of the API server", <-answer, pod)
	l.AddPods("steady", 3, 4)
	f.WaitFor(`default/steady-3 is ready`)
}
