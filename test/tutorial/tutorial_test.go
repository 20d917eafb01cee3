//go:build lab

package tutorial

import (
	"context"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"limpet.dev/limpet/test/chart"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/kubelet"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

func TestMain(m *testing.M) { cluster.Main(m) }

// changes are the commands that must work at once. The others only look, and are repeated
// until Limpet has caught up, since a test types faster than a reader.
var changes = regexp.MustCompile(`^(helm|ko|kubectl (annotate|scale|rollout|wait)|limpet holds release) `)

func TestTutorial(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(process.Root(t), "docs", "tutorial.md"))
	process.Check(t, err)
	steps := parse(string(page))
	if prompts := strings.Count(string(page), "\n$ "); len(steps) == 0 || len(steps) != prompts {
		t.Fatalf("found %d steps for the page's %d commands", len(steps), prompts)
	}

	process.Limpet(t)
	app := filepath.Join(t.TempDir(), "meet")
	process.Run(t, "go", "build", "-o", app, filepath.Join(process.Root(t), "examples", "tutorial"))
	c := cluster.Start(t, cluster.Workloads)
	nodes := chart.StartNodes(t, c, map[string]chart.Image{
		"ko://limpet.dev/limpet/examples/tutorial": func(pod *corev1.Pod, ip netip.Addr) (*process.Process, bool) {
			addr := netip.AddrPortFrom(ip, 8080).String()
			cmd := process.Command(t, app, "-listen", addr)
			cmd.Env = append(cmd.Env, "POD_NAME="+pod.Name)
			p := process.StartCmd(t, cmd)
			p.WaitForPort(addr)
			return p, true
		},
	})
	defer nodes.Stop()
	forwarder := kubelet.Start(kubelet.PodIP(c.Client))
	t.Cleanup(forwarder.Close)
	process.Check(t, forwarder.Register(t.Context(), c.Client, cluster.NodeName))

	sh := newShell(t, c)
	for _, s := range steps {
		if strings.HasPrefix(s.command, "limpet forward ") { // the second terminal
			process.StartCmd(t, sh.command(t.Context(), "exec "+s.command)).WaitForPort("localhost:8000")
			continue
		}
		sh.run(s)
		if strings.Contains(s.command, "limpet.dev/hold=") {
			awaitWebhook(t, c)
		}
	}
}

// A shell is the reader's terminal, at the root of a clone.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// prelude has the stand-in for ko, which would need a container engine, and keeps variables from one command to the next.
const prelude = `ko() { case $1 in build) echo limpet ;; apply) kubectl "$@" ;; *) return 1 ;; esac; }
set -a -o pipefail; . ./variables; trap 'export -p >variables' EXIT
`

func newShell(t *testing.T, c *cluster.Cluster) *shell {
	dir, bin := t.TempDir(), t.TempDir()
	for _, name := range []string{"deploy", "examples"} {
		process.Check(t, os.Symlink(filepath.Join(process.Root(t), name), filepath.Join(dir, name)))
	}
	for name, path := range map[string]string{"limpet": process.Limpet(t), "helm": tools.Path(t, "helm"), "kubectl": tools.Path(t, "kubectl")} {
		process.Check(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	process.Check(t, os.WriteFile(filepath.Join(dir, "variables"), nil, 0o600))
	return &shell{t, dir, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "KUBECONFIG=" + c.Kubeconfig, "TZ=UTC"}}
}

func (sh *shell) command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-c", prelude+line)
	cmd.Dir, cmd.Env, cmd.WaitDelay = sh.dir, sh.env, time.Second
	return cmd
}

func (sh *shell) run(s step) {
	sh.t.Helper()
	ctx, cancel := context.WithTimeout(sh.t.Context(), process.Patience)
	defer cancel()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		output, err := sh.command(ctx, s.command).CombinedOutput()
		if err == nil && s.matches(string(output)) {
			sh.t.Logf("$ %s\n%s", s.command, output)
			return
		}
		if changes.MatchString(s.command) || time.Now().After(deadline) {
			sh.t.Fatalf("$ %s\n%s(error: %v)\nThe page shows:\n%s", s.command, output, err, s.shown)
		}
	}
}

// awaitWebhook is the page's "give the annotation a few seconds". It returns once the API
// server asks both replicas about the namespace.
func awaitWebhook(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	pods, err := c.Client.CoreV1().Pods(chart.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=hold"})
	process.Check(t, err)
	asked := regexp.MustCompile(`(?m)^limpet_hold_reviews_total\{answer="allowed"\} [1-9]`)
	for _, pod := range pods.Items {
		process.Eventually(t, "the API server to call "+pod.Name, func() bool {
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "none"}}
			if err := c.Client.CoreV1().Pods("default").EvictV1(t.Context(), eviction); !apierrors.IsNotFound(err) {
				t.Fatalf("evicting a pod that does not exist: %v", err)
			}
			response, err := http.Get("http://" + pod.Status.PodIP + ":9090/metrics")
			process.Check(t, err)
			defer response.Body.Close()
			metrics, err := io.ReadAll(response.Body)
			process.Check(t, err)
			return asked.Match(metrics)
		})
	}
}
