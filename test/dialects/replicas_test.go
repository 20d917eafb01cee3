//go:build lab

package dialects

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/chromedp/chromedp"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/test/process"
	"limpet.dev/limpet/test/tools"
)

// front spreads each request at random, and tells the replicas nothing of the client.
const front = `
defaults
  mode http
  timeout connect 2m
  timeout client 2m
  timeout server 2m
listen front
  bind fd@3
  balance random(1)
  http-response set-header Replica %%s
  server a %s
  server b %s
`

// A deployment is two replicas of Limpet behind HAProxy.
type deployment struct {
	t        *testing.T
	url, dir string
}

func deploy(t *testing.T, manifest string, pods []string) deployment {
	d := deployment{t: t, dir: t.TempDir()}
	d.setPods(pods)
	secret := d.write("secret", "both replicas have this secret")
	var replicas [2]*process.Process
	for i := range replicas {
		replicas[i] = process.Start(t, process.Limpet(t), "serve", "-f", filepath.Join("testdata", manifest), "-f", filepath.Join(d.dir, "pods.yaml"),
			"--http", "127.0.0.1:0", "--https", "off", "--admin", "off", "--control", "off", "--cookie-secret-file", secret)
	}
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	socket, err := l.File()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	haproxy := process.Command(t, "haproxy", "-db", "-n", "1000", "-f", d.write("haproxy.cfg", fmt.Sprintf(front, replicas[0].Listening("http"), replicas[1].Listening("http"))))
	haproxy.ExtraFiles = []*os.File{socket}
	process.StartCmd(t, haproxy)
	d.url = "http://" + l.Addr().String() + "/"
	return d
}

func (d deployment) write(name, content string) string {
	path := filepath.Join(d.dir, name)
	if err := os.WriteFile(path+".new", []byte(content), 0o600); err != nil {
		d.t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		d.t.Fatal(err)
	}
	return path
}

func (d deployment) setPods(addrs []string) {
	var slices string
	for i, addr := range addrs {
		slices += sliceOf("web", fmt.Sprint("web-", i), addr)
	}
	d.write("pods.yaml", slices)
}

func (d deployment) visit(client *http.Client) (pod, replica string) {
	resp, err := client.Get(d.url)
	if err != nil {
		d.t.Fatal(err)
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	equal(d.t, "status", resp.StatusCode, http.StatusOK)
	return resp.Header.Get(echo.Header), resp.Header.Get("Replica")
}

func echoPods(t *testing.T, n int) (addrs []string) {
	for i := range n {
		pod := httptest.NewServer(echo.Handler(fmt.Sprint("web-", i)))
		t.Cleanup(pod.Close)
		addrs = append(addrs, pod.Listener.Addr().String())
	}
	return addrs
}

func TestCookieHoldsAPodBehindAFrontProxy(t *testing.T) {
	for _, manifest := range []string{"nginx.yaml", "gke.yaml"} {
		t.Run(manifest, func(t *testing.T) {
			pods := echoPods(t, 6)
			d := deploy(t, manifest, pods[:3])
			homes, ways := map[*http.Client]string{}, map[[2]string]bool{}
			for range 100 {
				jar, _ := cookiejar.New(nil)
				client := &http.Client{Jar: jar}
				homes[client], _ = d.visit(client)
			}
			d.setPods(pods)
			scaled := map[string]bool{}
			process.Eventually(t, "both replicas use the new pods", func() bool {
				if pod, replica := d.visit(http.DefaultClient); pod > "web-2" {
					scaled[replica] = true
				}
				return len(scaled) == 2
			})
			for client, home := range homes {
				for range 10 {
					pod, replica := d.visit(client)
					equal(t, "pod", pod, home)
					ways[[2]string{replica, pod}] = true
				}
			}
			equal(t, "pairs of a replica and a pod", len(ways), 2*3)
		})
	}
}

func TestChromiumKeepsItsPod(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), process.Patience)
	defer cancel()
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(tools.Path(t, "chromium")),
		chromedp.NoSandbox, chromedp.Flag("no-proxy-server", true), chromedp.WSURLReadTimeout(process.Patience), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	for manifest, sticks := range map[string]bool{"nginx.yaml": true, "gke.yaml": true, "plain.yaml": false} {
		d := deploy(t, manifest, echoPods(t, 3))
		pods, replicas := map[string]bool{}, map[string]bool{}
		load := chromedp.Navigate(d.url)
		for i := 0; i < 15 || len(replicas) < 2; i++ {
			resp, err := chromedp.RunResponse(ctx, load)
			if err != nil {
				t.Fatal(err)
			}
			equal(t, "status", resp.Status, http.StatusOK)
			pods[fmt.Sprint(resp.Headers["x-pod"])], replicas[fmt.Sprint(resp.Headers["replica"])] = true, true
			load = chromedp.Reload()
		}
		if (len(pods) == 1) != sticks {
			t.Errorf("%s: reloads reached %v", manifest, pods)
		}
	}
}

func TestSocketIO(t *testing.T) {
	server := process.Start(t, "node", "testdata/server.js")
	var pods []string
	for i := range 3 {
		pods = append(pods, server.WaitFor(fmt.Sprintf(`web-%d (\S+)\n`, i))[1])
	}
	run := func(manifest string, sessions int) (counts map[string]int) {
		out := process.Run(t, "node", "testdata/client.js", deploy(t, manifest, pods).url, strconv.Itoa(sessions))
		if err := json.Unmarshal([]byte(out), &counts); err != nil {
			t.Fatal(err, out)
		}
		t.Log(manifest, counts)
		return counts
	}
	for manifest, sessions := range map[string]int{"nginx.yaml": 500, "gke.yaml": 100} {
		counts := run(manifest, sessions)
		equal(t, "sessions that upgraded", counts["web-0"]+counts["web-1"]+counts["web-2"], sessions)
		equal(t, "pods", len(counts), 3)
	}
	if counts := run("plain.yaml", 50); counts["failed"] == 0 {
		t.Error("no session fails without affinity")
	}
}
