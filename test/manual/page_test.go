//go:build lab && linux

package manual

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/coder/websocket"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/cluster"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

var screenshot = flag.Bool("screenshot", false, "rewrite docs/status.png")

// The examples use fixed addresses, so they get a network of their own.
func TestMain(m *testing.M) { cluster.Main(m) }

// startExamplePods runs the pods that the examples' local.yaml files list.
func startExamplePods(t *testing.T) {
	for i := range 4 {
		pod, err := echo.Start(fmt.Sprint("pod-", i), netip.AddrFrom4([4]byte{127, 0, 0, byte(10 + i)}), 8080, 8081)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(pod.Close)
	}
}

func TestTheExamplesCommandsRun(t *testing.T) {
	startExamplePods(t)
	for _, file := range glob(t, "examples/*/app.yaml") {
		var server *process.Process
		for line := range strings.Lines(read(t, file)) {
			command, _ := strings.CutPrefix(line, "#   ")
			if args, ok := strings.CutPrefix(command, "limpet serve "); ok {
				cmd := process.Command(t, process.Limpet(t), append([]string{"serve", "--state-dir", t.TempDir()}, strings.Fields(args)...)...)
				cmd.Dir = process.Root(t)
				server = process.StartCmd(t, cmd)
				server.WaitFor("msg=ready")
			} else if strings.HasPrefix(command, "curl ") {
				cmd := process.Command(t, "sh", "-c", strings.Replace(command, "curl", "curl -sS --noproxy '*'", 1))
				cmd.Dir = t.TempDir()
				if pods := strings.Fields(process.RunCmd(t, cmd)); !strings.HasPrefix(pods[0], "pod-") || pods[0] != pods[len(pods)-1] {
					t.Errorf("%s gave %v", command, pods)
				}
			}
		}
		if server != nil {
			server.Stop()
		}
	}
}

func TestStatusPage(t *testing.T) {
	startExamplePods(t)
	dir := t.TempDir()
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	local := read(t, glob(t, "examples/statefulset/local.yaml")[0])
	write("app.yaml", strings.Replace(read(t, glob(t, "examples/statefulset/app.yaml")[0]), "on-failure: wait:30s", "on-failure: wiat:30s", 1))
	write("local.yaml", local+"  - {addresses: [127.0.0.13], targetRef: {kind: Pod, name: meet-3}}\n")
	cmd := process.Command(t, process.Limpet(t), "serve", "-f", ".", "--state-dir", t.TempDir(), "--grace-period=0s")
	cmd.Dir = dir
	limpet := process.StartCmd(t, cmd)
	web, control := limpet.Listening("http"), limpet.Listening("control")
	join := func(rooms int) {
		for room := range rooms {
			request, _ := http.NewRequest(http.MethodGet, fmt.Sprintf("http://%s/rooms/%d", web, room), nil)
			request.Host = "meet.example.com"
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, response.Body)
			_ = response.Body.Close()
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), 3*process.Patience)
	defer cancel()
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(tools.Path(t, "chromium")),
		chromedp.NoSandbox, chromedp.Flag("no-proxy-server", true), chromedp.WSURLReadTimeout(process.Patience), chromedp.WindowSize(1100, 700))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	value := func(script string) string {
		t.Helper()
		text, err := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+script+")"))
		process.Check(t, err)
		return text
	}
	shows := func(id, text string) {
		t.Helper()
		process.Eventually(t, fmt.Sprintf("#%s shows %q", id, text), func() bool {
			return strings.Contains(value(fmt.Sprintf("document.getElementById(%q).textContent", id)), text)
		})
	}
	background := func(scheme string) string {
		_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		process.Check(t, err)
		return value("getComputedStyle(document.body).backgroundColor")
	}

	process.Check(t, chromedp.Do(ctx, chromedp.Navigate("http://"+control)))
	shows("findings", `the nearest is "wait:30s"`)
	join(240)
	shows("pools", "240 pins") // without a reload

	write("local.yaml", local+"---\napiVersion: v1\nkind: Pod\nmetadata: {name: meet-2, annotations: {limpet.dev/drain: 'true'}}\n")
	shows("pools", "draining")
	join(12)
	shows("moves", "the pod left")
	write("local.yaml", local+fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {name: meet-2, annotations: "+
		"{limpet.dev/drain: 'true', limpet.dev/held-since: %q, limpet.dev/held-until: %q}}\n", time.Now().Format(time.RFC3339), time.Now().Add(time.Hour).Format(time.RFC3339)))
	shows("held", "meet-2")
	shows("held", " min ")
	if hidden := value(`document.getElementById('held').parentElement.hidden`); hidden != "false" {
		t.Error("the held pods are hidden")
	}
	for room := range 30 {
		socket, _, err := websocket.Dial(ctx, fmt.Sprintf("ws://%s/rooms/%d", web, room%12), &websocket.DialOptions{Host: "meet.example.com"})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = socket.CloseNow() }()
	}
	process.Eventually(t, "the longest bar of each column is full", func() bool {
		return value(`['nth-child(3)', 'last-child'].every(c => [...document.querySelectorAll('.pool td:' + c + ' .bar')].some(b => b.style.width === '100%'))`) == "true"
	})

	process.Check(t, chromedp.Do(ctx, chromedp.KeyEvent(kb.Tab+kb.Tab+"7"+kb.Enter)))
	shows("answer", "the key is pinned to this pod")
	if dark, light := background("dark"), background("light"); dark == light {
		t.Errorf("both schemes are %s", dark)
	}
	if outside := value(`performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length`); outside != "0" {
		t.Errorf("%s outside resources", outside)
	}
	if *screenshot {
		picture, err := chromedp.Run(ctx, chromedp.FullScreenshot(100))
		process.Check(t, err)
		process.Check(t, os.WriteFile(filepath.Join(process.Root(t), "docs", "status.png"), picture, 0o644))
	}

	const markup = "<img id=injected src=x>"
	write("local.yaml", local+"  - {addresses: [127.0.0.13], targetRef: {kind: Pod, name: '"+markup+"'}}\n")
	write("hostile.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: hostile, annotations: {limpet.dev/affinity: '"+markup+"'}}\n")
	shows("findings", markup)
	shows("pools", markup)
	if value("document.getElementById('injected')") != "null" {
		t.Error("an object's name became markup")
	}

	limpet.Stop()
	shows("link", "does not answer")
}
