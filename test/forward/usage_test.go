//go:build lab

package forward

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/creack/pty"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
)

// Each command line makes both programs print the same lines, and reach the same pod.
func testArguments(l lab) {
	l.AddNamespace("mongodb")
	const workload = `
---
{apiVersion: apps/v1, kind: %s, metadata: {name: mongodb, namespace: mongodb}, spec: {selector: {matchLabels: {app: mongodb}},
  template: {metadata: {labels: {app: mongodb}}, spec: {containers: [{name: c, image: i, ports: [{name: http, containerPort: 27017}]}]}}}}`
	l.Apply(`
{apiVersion: v1, kind: Service, metadata: {name: mongodb-headless, namespace: mongodb},
  spec: {clusterIP: None, selector: {app: mongodb}, ports: [{port: 27017}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: mongodb, namespace: mongodb}, spec: {selector: {app: mongodb},
  ports: [{name: db, port: 7017, targetPort: http}, {name: metrics, port: 7018, targetPort: 9216}, {name: dns, port: 53, protocol: UDP}]}}` +
		fmt.Sprintf(workload, "Deployment") + fmt.Sprintf(workload, "StatefulSet"))
	l.AddPod(cluster.PodSpec{Name: "mongodb-0", Namespace: "mongodb", Labels: map[string]string{"app": "mongodb"}, Ports: []uint16{27017, 9216}})

	anyPort := regexp.MustCompile(`:[3-6]\d{4} `)
	lines := func(f forwarder, count int) string {
		f.WaitFor(fmt.Sprintf(`(?s)(Forwarding from [^\n]*\n.*){%d}`, count))
		text := linesWith(f.Output(), "Forwarding from")
		for _, addr := range regexp.MustCompile(`from (\S+)`).FindAllStringSubmatch(text, -1) {
			l.expect("the pod at "+addr[1], l.ask(addr[1]), "mongodb-0")
		}
		f.Stop()
		return anyPort.ReplaceAllString(text, ":ANY ")
	}
	for _, c := range []struct {
		args  string
		lines int
	}{
		{"service/mongodb-headless 27017:27017", 2},
		{"svc/mongodb db 7019:7018 :metrics", 6},
		{"deployment/mongodb http --address 127.0.0.9,::1", 2},
		{"statefulset.apps/mongodb 9216 :http", 4},
		{"pod/mongodb-0 :27017 --address localhost,127.0.0.7", 3},
		{"mongodb-0 7020:http", 2},
	} {
		args := append(strings.Fields(c.args), "-n", "mongodb")
		got, want := lines(l.limpet(args...), c.lines), lines(l.kubectl(args...), c.lines)
		l.expect(c.args, sortLines(got), sortLines(want)) // kubectl takes its addresses from a map
	}
	l.expect("every TCP port, and a second target", lines(l.limpet("-n", "mongodb", "svc/mongodb", "pod/mongodb-0", "7021:http", "--address=127.0.0.1"), 3),
		"Forwarding from 127.0.0.1:7017 -> 27017\nForwarding from 127.0.0.1:7018 -> 9216\nForwarding from 127.0.0.1:7021 -> 27017\n")
}

func sortLines(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }

var (
	getServices = rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"get"}}
	getPods     = rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}}
	listPods    = rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}
	portForward = rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods/portforward"}, Verbs: []string{"create"}}
)

// account returns a user with these rights, once they hold. All come in one role, and include get on pods.
func (l lab) account(name string, rules ...rbacv1.PolicyRule) *rest.Config {
	config := l.Account(name, append(rules, getPods)...)
	client := kubernetes.NewForConfigOrDie(config)
	process.Eventually(l.t, "the rights of "+name, func() bool {
		_, err := client.CoreV1().Pods("default").Get(l.t.Context(), "none", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	return config
}

func testBadInput(l lab) {
	l.app("shop", 1)
	l.AddNamespace("empty")
	l.Apply(`
{apiVersion: v1, kind: Service, metadata: {name: resolver}, spec: {selector: {app: shop},
  ports: [{name: dns, port: 53, protocol: UDP}, {name: typo, port: 81, targetPort: htp}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: manual}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: db.example.com}}`)
	l.AddPod(cluster.PodSpec{Name: "done"})
	l.Kubectl("patch", "pod", "done", "--subresource=status", "-p", `{"status":{"phase":"`+string(corev1.PodSucceeded)+`"}}`)
	taken := port()
	listener, err := net.Listen("tcp", "127.0.0.1:"+taken)
	l.check(err)
	defer listener.Close()
	as := func(config *rest.Config) string { return " --kubeconfig " + l.WriteKubeconfig(config) }

	for args, want := range map[string]string{
		"svc/shopp 80":                     `there is no service/shopp in namespace default, which has shop, `,
		"shop 80":                          `there is no pod/shop in namespace default; there is service/shop`,
		"svc/shop 80 -n empty":             `there is no service/shop in namespace empty; there is a service/shop with -n default`,
		"svc/other 80 -n emptyy":           `there is no namespace emptyy; there are empty, default`,
		"svc/shop 81":                      `service/shop has no port 81; it has 80 \(web\)`,
		"pod/shop-0 :https":                `pod/shop-0 has no port https; it has 8080 \(http\)`,
		"svc/resolver :53":                 `port 53 of service/resolver is UDP, and Kubernetes forwards only TCP; it has 53/UDP \(dns\), 81 \(typo\)`,
		"svc/resolver :81":                 `port named htp, which none of its pods has; shop-0 has 8080 \(http\)`,
		"svc/shop " + taken + ":80":        `local port 127.0.0.1:` + taken + ` is in use; \d+ is free, so give \d+:80, or :80`,
		"svc/shop :80 --address 192.0.2.1": `cannot listen on 192.0.2.1:0: .* addresses: localhost`,
		"svc/manual 80":                    `service/manual has no selector`,
		"svc/alias 80":                     `another name for db.example.com`,
		"done 80":                          `pod/done has ended \(Succeeded\)`,
		"svc/shop :80 --context nope":      `the kubeconfig has no context "nope"; it has \w+`,
		"svc/shop :80 --token wrong":       `does not accept the credentials`,
		"svc/shop :80 --balance random":    `"random" is not sticky, round-robin or least-conn`,
		"svc/shop -s https://127.0.0.1:1":  `cannot reach the API server at 127.0.0.1:1: .*connection refused`,
		"svc/shop --each-pod --hosts-file=" + l.t.TempDir():                   `--hosts-file: .* is a directory`,
		"svc/shop :80" + as(l.account("reader", getServices, listPods)):       `cannot create resource "pods/portforward".*; forwarding needs`,
		"svc/shop :80" + as(l.account("unlisting", getServices, portForward)): `cannot list resource "pods".*; forwarding needs`,
	} {
		f := l.limpet(strings.Fields(args)...)
		if status := f.Wait(); status == 0 || !regexp.MustCompile(`^limpet: .*`+want+`.*\n$`).MatchString(f.Output()) {
			l.t.Errorf("%s: status %d and %q; want a failure and one line with %s", args, status, f.Output(), want)
		}
	}

	// A pod need not declare its ports, so only a connection shows that this one is wrong.
	f := l.limpet("pod/shop-0", ":9999")
	if pod, err := tryAsk(f.addr()); err == nil {
		l.t.Errorf("%s answered on a closed port", pod)
	}
	f.WaitFor(`port 9999 of default/shop-0: connection refused; the pod declares 8080 \(http\)`)
}

func testPlugin(l lab) {
	l.app("plugin", 1)
	dir := l.t.TempDir()
	l.check(os.Symlink(process.Limpet(l.t), filepath.Join(dir, "kubectl-limpet")))
	cmd := process.Command(l.t, "kubectl", "limpet", "forward", "svc/plugin", ":80")
	cmd.Env = append(os.Environ(), "PATH="+dir, "KUBECONFIG="+l.Kubeconfig)
	f := forwarder{process.StartCmd(l.t, cmd)}
	l.expect("the pod", l.ask(f.addr()), "plugin-0")
	f.WaitFor(`Handling connection for \d+ on default/plugin-0\n`)
	if status := f.Stop(); status != 0 || strings.Contains(f.Output(), "\x1b") {
		l.t.Errorf("status %d after %q; want 0 after plain lines", status, f.Output())
	}
}

func testTerminal(l lab) {
	l.app("screen", 2)
	local := port()
	cmd := process.Command(l.t, process.Limpet(l.t), "forward", "--kubeconfig", l.Kubeconfig, "svc/screen", local+":80", "--balance", "round-robin")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "TERM=xterm"), nil
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 100})
	l.check(err)
	defer terminal.Close()
	defer func() { _ = cmd.Process.Kill() }()

	var mu sync.Mutex
	var screen []byte
	go func() {
		for buf := make([]byte, 4096); ; {
			n, err := terminal.Read(buf)
			if err != nil {
				return
			}
			mu.Lock()
			screen = append(screen, buf[:n]...)
			mu.Unlock()
		}
	}()
	shows := func(pattern string) {
		process.Eventually(l.t, "the terminal to show "+pattern, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return regexp.MustCompile(pattern).Match(screen)
		})
	}
	shows(`POD +STATUS +OPEN +TOTAL +SENT +RECEIVED`)
	pod, err := askOn(l.dial("127.0.0.1:" + local))
	l.check(err)
	shows(`\x1b\[5A\x1b\[J[^\x1b]*default/` + pod + ` +ready +1 +1 +29 B +\d+ B`)
	_, err = io.WriteString(terminal, "\x03")
	l.check(err)
	l.check(cmd.Wait())
}
